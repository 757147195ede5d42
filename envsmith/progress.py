"""How the library tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. The command line passes a subclass that draws on stderr."""

    def step(self, description: str) -> None:
        """A new piece of work begins."""

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Work measured in bytes. The function that this yields may be called from any thread."""
        yield lambda count: None
