"""What a Jupyter notebook's cells printed. Their code and prose are no evidence."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import ijson

from envsmith.util.files import stream_of

_START = re.compile(
    rb'\s*\{\s*("cells"\s*:|"nbformat|"metadata"\s*:\s*\{.*"kernelspec")', re.DOTALL
)
_OUTPUT = "cells.item.outputs.item."
_TEXTS = {_OUTPUT + key for key in ("text", "text.item", "data.text/plain", "data.text/plain.item")}


def is_notebook(head: bytes) -> bool:
    return _START.match(head) is not None


def outputs_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Raises ValueError at the place where the file stops being JSON."""
    error: dict[str, str] = {}
    try:
        for path, event, value in _Parser(chunks).events():
            key = path.removeprefix(_OUTPUT)
            if event == "string" and (path in _TEXTS or key == "traceback.item"):
                error["shown"] = value if key == "traceback.item" else ""
                yield value.removesuffix("\n").encode(errors="replace") + b"\n"
            elif event == "string" and key in ("ename", "evalue"):
                error[key] = value
            elif event == "end_map" and f"{path}." == _OUTPUT:
                if "ename" in error and error["ename"] not in error.get("shown", ""):
                    yield f"{error['ename']}: {error.get('evalue')}\n".encode(errors="replace")
                error = {}
    except ijson.JSONError as problem:
        raise ValueError("the notebook is not valid JSON") from problem


class _Parser:
    """ijson scans an unfinished string again at each read, so the reads double within one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._stream = stream_of(chunks)
        self._since_event = 0

    def events(self) -> Iterator[tuple[str, str, Any]]:
        for event in ijson.parse(self):
            self._since_event = 0
            yield event

    def read(self, size: int) -> bytes:
        """ijson reads nothing at first, to learn whether it gets bytes or text."""
        data = self._stream.read(size and max(size, self._since_event))
        self._since_event += len(data)
        return data
