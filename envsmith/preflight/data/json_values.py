"""JSON of any size, parsed as it is consumed. Only an item of a list is ever held whole."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import ijson
import numpy as np

from envsmith.preflight.data.batch import LONGEST_TEXT

Events = Iterator[tuple[str, Any]]
# The parser hands over all the events of a piece at once.
_PIECE = 1 << 16
_CLOSING_QUOTE = re.compile(rb'"(?<!\\")')


@dataclass(frozen=True)
class StreamedObject:
    """A JSON object still being parsed, whose members must be consumed in turn."""

    events: Events

    def items(self) -> Iterator[tuple[str, Any]]:
        for key in _keys(self.events):
            yield key, _streamed(*next(self.events), self.events)


def streamed_values(chunks: Iterable[bytes]) -> Iterator[Any]:
    """An object comes as a StreamedObject, and a list as an iterator."""
    events = _events(chunks)
    return (_streamed(event, value, events) for event, value in events)


def whole_values(chunks: Iterable[bytes]) -> Iterator[Any]:
    return _items(_events(chunks))


def _events(chunks: Iterable[bytes]) -> Events:
    return chain.from_iterable(_events_by_piece(chunks))


def _events_by_piece(chunks: Iterable[bytes]) -> Iterator[list[tuple[str, Any]]]:
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, use_float=True, multiple_values=True)
    pieces = (chunk[at : at + _PIECE] for chunk in chunks for at in range(0, len(chunk), _PIECE))
    try:
        for piece in pieces:
            parser.send(piece)
            if not events and len(piece) == _PIECE and not piece.isspace():
                # The parser scans an unfinished string from its start for each piece of it.
                parser.send(_rest_of_string(pieces))
            yield events
            events.clear()
        parser.close()
    except ijson.JSONError:
        yield events  # What stands before the damage is still checked.
        raise
    yield events


def _rest_of_string(pieces: Iterator[bytes]) -> bytearray:
    rest = bytearray()
    for piece in pieces:
        rest += piece
        if _CLOSING_QUOTE.search(rest, len(rest) - len(piece)):
            break
    return rest or bytearray(b" ")  # To the parser, no bytes are the end.


def _streamed(event: str, value: Any, events: Events) -> Any:
    if event == "start_map":
        return StreamedObject(events)
    return _items(events) if event == "start_array" else _whole(event, value, events)


def _keys(events: Events) -> Iterator[str]:
    for event, key in events:
        if event == "end_map":
            return
        yield key


def _items(events: Events) -> Iterator[Any]:
    for event, value in events:
        if event == "end_array":
            return
        yield value if event == "number" else _whole(event, value, events)


def _whole(event: str, value: Any, events: Events) -> Any:
    if event == "start_map":
        return {key: _whole(*next(events), events) for key in _keys(events)}
    if event == "start_array":
        return _list(events)
    return value[:LONGEST_TEXT] if event == "string" else value


def _list(events: Events) -> Any:
    """Whole numbers come as an array, in a fifth of the memory."""
    numbers = array("q")
    for event, value in events:
        if type(value) is int and value.bit_length() < 64:
            numbers.append(value)
        elif event == "end_array":
            break
        else:
            return [*numbers, _whole(event, value, events), *_items(events)]
    return np.frombuffer(numbers, np.int64)


def gathered(items: Iterable[Any]) -> Any:
    """Collect a streamed list, as an array if it holds only integers."""
    return _list(("number", item) for item in items)
