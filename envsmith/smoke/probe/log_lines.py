"""A run's results as lines that survive a terminal, a clipboard and a log collector.

Each is short and numbered, and has no spaces, so it can be found again whatever stands before it
and wherever it was wrapped.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from typing import Any

MARK = "[envsmith:"
_WIDTH = 56
_PIECE = re.compile(r"\[envsmith:(\d{1,4})/(\d{1,4}):([A-Za-z0-9+/=]+)\]")
_COLOURS_AND_SPACES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\s")
_LARGEST = 16 << 20


def encode(results: dict[str, Any]) -> list[str]:
    text = base64.b64encode(zlib.compress(json.dumps(results).encode(), 9)).decode()
    pieces = [text[start : start + _WIDTH] for start in range(0, len(text), _WIDTH)]
    return [f"{MARK}{number}/{len(pieces)}:{piece}]" for number, piece in enumerate(pieces, 1)]


def decode(log: str) -> Any:
    """The results of the log's last run. Raises ValueError, which says what is wrong with it."""
    pieces: dict[int, str] = {}
    total = 0
    for number, count, piece in _PIECE.findall(_COLOURS_AND_SPACES.sub("", log)):
        is_another_run = int(count) != total or pieces.get(int(number), piece) != piece
        if is_another_run or int(number) == 1:
            pieces, total = {}, int(count)
        pieces[int(number)] = piece
    if not pieces:
        raise ValueError(f"it has none of the lines that start with {MARK}")
    numbers = range(1, total + 1)
    if missing := [number for number in numbers if number not in pieces]:
        raise ValueError(
            f"it lacks {len(missing)} of the result's lines, from {missing[0]}/{total}"
        )
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(
            base64.b64decode("".join(map(pieces.__getitem__, numbers))), _LARGEST
        )
        if unpacker.eof:
            return json.loads(data)
    except (ValueError, zlib.error):
        pass
    raise ValueError("the result's lines were changed")
