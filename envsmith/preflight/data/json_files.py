"""JSON Lines, and JSON with lists of rows or objects of columns at any depth."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import ijson
import numpy as np

from envsmith.preflight.data.batch import Advance, Batch, UnreadableError
from envsmith.preflight.data.columns import (
    BARE_COLUMN,
    is_ids,
    is_ids_or_labels,
    names_if_no_ids,
    unread_id_columns,
)
from envsmith.preflight.data.json_values import (
    StreamedObject,
    gathered,
    streamed_values,
    whole_values,
)
from envsmith.preflight.data.rows import Row, batches_of
from envsmith.util.files import CHUNK_SIZE, read_chunks, stream_of
from envsmith.util.large_text import DAMAGE, as_utf8
from envsmith.util.progress import advancing

# A shorter line is parsed in one call, which is faster than streaming it.
_LONG_LINE = 8 << 20
_MOST_NAMED = 30
_LISTS = (list, np.ndarray, Iterator)
_OBJECTS = (dict, StreamedObject)


def json_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    with path.open("rb") as file:
        stream = stream_of(as_utf8(advancing(read_chunks(file), advance)))
        yield from batches_of(_until_damage(_lines(cast(BufferedReader, stream))))


def _until_damage(rows: Iterable[Row | Batch]) -> Iterator[Row | Batch]:
    try:
        yield from rows
    except (ijson.JSONError, UnicodeDecodeError, RecursionError, *DAMAGE) as error:
        raise UnreadableError(f"it is damaged: {str(error).strip().splitlines()[0]}") from error


def _lines(stream: BufferedReader) -> Iterator[Row | Batch]:
    """A line among others is a row. A first line that is alone, or unfinished, is a document."""
    pieces = enumerate(iter(lambda: stream.readline(_LONG_LINE), b""), 1)
    lines = ((number, line) for number, line in pieces if not line.isspace())
    for index, (number, line) in enumerate(lines):
        is_long = len(line) == _LONG_LINE and not line.endswith(b"\n")
        value = None if is_long else _parsed(line)
        if value is not None:
            is_alone = index == 0 and not stream.peek().strip()
            yield from _document(value) if is_alone else [_row(value)]
        elif index == 0:
            for document in streamed_values(chain([line], read_chunks(stream))):
                yield from _document(document)
        elif is_long:
            yield from map(_row, whole_values(chain([line], _rest_of_line(stream))))
        else:
            raise UnreadableError(f"line {number} is not JSON")


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _rest_of_line(stream: BufferedReader) -> Iterator[bytes]:
    while piece := stream.readline(CHUNK_SIZE):
        yield piece
        if piece.endswith(b"\n"):
            return


def _row(value: Any) -> Row:
    return value if isinstance(value, dict) else {BARE_COLUMN: value}


def _document(value: Any) -> Iterator[Row | Batch]:
    if isinstance(value, _OBJECTS):
        return _Object("").read(value)
    return map(_row, value if isinstance(value, _LISTS) else [value])


@dataclass
class _Object:
    """It may be one row, or hold columns, lists of rows and more objects, such as splits."""

    part: str
    # What is not known to be a column until all is read.
    fields: dict[str, Any] = field(default_factory=dict)
    has_columns: bool = False
    has_parts: bool = False
    # Beside ids, rows with none are a field such as `messages`. Elsewhere they are unread data.
    without_ids: dict[str, str] = field(default_factory=dict)

    def read(self, value: dict[str, Any] | StreamedObject) -> Iterator[Row | Batch]:
        for key, member in value.items():
            if isinstance(member, _OBJECTS):
                yield from self._inner(_Object(self._part(key)).read(member))
            elif isinstance(member, _LISTS):
                yield from self._list(key, iter(member))
            elif len(self.fields) < _MOST_NAMED or is_ids_or_labels(key):
                self.fields[key] = member
        yield from self._own()

    def _part(self, key: str) -> str:
        return f"{self.part}.{key[:40]}".lstrip(".")

    def _list(self, key: str, items: Iterator[Any]) -> Iterator[Row | Batch]:
        head = list(islice(items, 1))
        items = chain(head, items)
        if head and isinstance(head[0], dict):
            yield from self._inner(batches_of(_until_damage(map(_row, items)), self._part(key)))
        elif not is_ids_or_labels(key):
            # One item with something in it shows what kind of list this is.
            filled = (i for i in items if (len(i) if isinstance(i, Sized) else i is not None))
            self.fields[key] = list(deque(filled, maxlen=1))
        elif head and (head[0] is None or isinstance(head[0], _LISTS)):
            self.has_columns = True
            yield from batches_of(_until_damage({key: item} for item in items), self.part)
        else:
            self.fields[key] = gathered(items)

    def _inner(self, found: Iterable[Row | Batch]) -> Iterator[Row | Batch]:
        self.has_parts = True
        for one in found:
            if isinstance(one, Batch) and one.without_ids:
                if len(self.without_ids) < _MOST_NAMED:
                    self.without_ids.setdefault(one.part, one.without_ids)
                one = replace(one, without_ids=None)
            yield one

    def _own(self) -> Iterator[Row | Batch]:
        wanted = [key for key in self.fields if is_ids_or_labels(key)]
        if self.has_columns:
            # So a list of numbers is a column too, with one number a row.
            for key in wanted:
                if isinstance(column := self.fields[key], _LISTS):
                    yield from batches_of(({key: item} for item in column), self.part)
            yield Batch([], 0, unchecked=tuple(unread_id_columns(self.fields)), part=self.part)
            return
        if wanted:
            yield self.fields
        else:
            # What stands beside the parts, such as a version, describes them.
            lists = {k: v for k, v in self.fields.items() if isinstance(v, list) and v}
            names = lists if self.has_parts else self.fields
            unchecked = tuple(unread_id_columns(self.fields))
            lacking = names_if_no_ids(names) if names else None
            yield Batch([], 0, unchecked=unchecked, without_ids=lacking, part=self.part)
        if not any(is_ids(key) and isinstance(self.fields[key], _LISTS) for key in wanted):
            yield from (
                Batch([], 0, without_ids=names, part=part)
                for part, names in self.without_ids.items()
            )
