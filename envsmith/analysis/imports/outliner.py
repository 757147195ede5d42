"""A helper process of lookahead.py, which answers each list of sources with their outlines."""

from __future__ import annotations

import gc
import marshal
import os
import sys
from typing import Any, BinaryIO

from envsmith.analysis.imports.outline import plain_outline
from envsmith.util.python_source import decode


def send(pipe: BinaryIO, message: list[Any]) -> None:
    data = marshal.dumps(message)
    pipe.write(len(data).to_bytes(8) + data)
    pipe.flush()


def receive(pipe: BinaryIO) -> list[Any]:
    """Raises EOFError once the other process has ended."""
    return list(marshal.loads(pipe.read(int.from_bytes(pipe.read(8)))))


if __name__ == "__main__":
    gc.disable()
    os.nice(10)  # The walk is what the user waits for.
    sources: list[Any] = []
    while True:
        send(sys.stdout.buffer, [plain_outline(decode(data), top) for top, data in sources])
        sources = receive(sys.stdin.buffer)
