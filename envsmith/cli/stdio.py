"""Standard streams that always take what is written, so that printing never stops the work."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO


class Outlet(io.RawIOBase):
    """A stream that, after a write fails, drops the rest and keeps the reason."""

    def __init__(self, stream: TextIO) -> None:
        self._owner = stream  # It would close the file if it were collected.
        self._file = getattr(stream.buffer, "raw", stream.buffer)
        self._error: OSError | None = None

    @property
    def failure(self) -> OSError | None:
        """A reader that leaves early, as `head` does, has lost nothing that it wanted."""
        return None if isinstance(self._error, BrokenPipeError) else self._error

    def write(self, data: Any) -> int:
        if self._error is None:
            try:
                return self._file.write(data) or 0
            except OSError as error:
                self._error = error
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def as_text(self) -> TextIO:
        # A log may hold any character, and Windows gives a pipe its legacy code page.
        return io.TextIOWrapper(
            io.BufferedWriter(self), self._owner.encoding, "backslashreplace", line_buffering=True
        )


def guard_streams() -> Outlet:
    """Replace this process's streams, and return what is under its stdout."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # It was closed. In this order each takes its own number, before another file can.
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    stdout, stderr = Outlet(sys.stdout), Outlet(sys.stderr)
    sys.stdout, sys.stderr = stdout.as_text(), stderr.as_text()
    return stdout
