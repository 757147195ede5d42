"""How the library tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """A progress display that shows nothing. The command line's subclass draws on stderr."""

    def step(self, description: str) -> None:
        """A new piece of work begins."""

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Work measured in bytes. The function that this yields may be called from any thread."""
        yield lambda count: None


@dataclass(frozen=True)
class Labelled(Progress):
    """Progress with a label in front, for one of several jobs that run at once."""

    inner: Progress
    label: str

    def step(self, description: str) -> None:
        self.inner.step(f"{self.label}: {description}")

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        with self.inner.transfer(f"{self.label}: {description}", total) as advance:
            yield advance


def advancing(chunks: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk
