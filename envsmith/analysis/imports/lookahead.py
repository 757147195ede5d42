"""Outline, on the other cores, the files that the walk is going to reach.

Parsing is most of a first check. The walk never waits for a helper process: it outlines whatever is
not ready itself, so a slow or dead helper changes no result.
"""

from __future__ import annotations

import select
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, cast

from envsmith.analysis.imports import outline, outliner
from envsmith.analysis.imports.finder import Finder, Location, prefetch
from envsmith.analysis.imports.values import Module
from envsmith.errors import BrokenError
from envsmith.util.parallel import usable_cores

# A helper takes as long to start as this many files take to outline.
_FILES_BEFORE_HELP = 50
# Each is often idle until the walk next looks at it, so even one spare core has room for three.
_HELPERS = 3
_BATCH_BYTES = 400_000
# Room for a whole batch, so that handing it over does not wait for the helper's turn on a core.
_PIPE_BYTES = 1 << 20
_Batch = list[tuple[Module, bytes]]


class Lookahead(ExitStack):
    """The helpers of one walk, and the files that wait for them."""

    def __init__(self, finder: Finder) -> None:
        super().__init__()
        self._finder = finder
        self._outlined = 0
        self._helpers: list[_Helper] = []
        # The walk goes depth first, so it needs last what was added first. Helpers start there.
        self._waiting: deque[Module] = deque()
        self._seen: set[str] = set()

    def reach(self, module: Module) -> None:
        """Call this as the walk comes to a module."""
        if _needs_outline(module.location):
            self._waiting += self._imported_by(module)
            self._outlined += 1
            if self._outlined == _FILES_BEFORE_HELP:
                self._start_helpers()
        for helper in self._helpers:
            if helper.is_free():
                for done, plain in helper.exchange(self._next_batch()):
                    # Whether a file is too deeply nested to parse is left to this process.
                    if plain and done.location:
                        done.location.keep_outline(plain)
                        self._waiting.extendleft(self._imported_by(done))

    def _start_helpers(self) -> None:
        # Windows cannot poll a pipe.
        if sys.executable and usable_cores() > 1 and hasattr(select, "poll"):
            with suppress(OSError):
                self._helpers += (self.enter_context(_Helper()) for _ in range(_HELPERS))

    def _imported_by(self, module: Module) -> Iterator[Module]:
        steps = module.outline.steps if module.outline else ()
        for name in reversed(list(_likely_imports(module, steps))):
            while name and name not in self._seen:
                self._seen.add(name)
                if (location := self._finder.find(name)) and _needs_outline(location):
                    prefetch(location.distribution, location.path)
                    yield Module(name, location)
                name = name.rpartition(".")[0]

    def _next_batch(self) -> _Batch:
        batch, size, left_to_the_walk = [], 0, len(self._waiting) // 2
        while len(self._waiting) > left_to_the_walk and size < _BATCH_BYTES:
            module = self._waiting.popleft()
            if (location := module.location) and _needs_outline(location):
                with suppress(BrokenError):  # The walk reports it, if it gets that far.
                    source = location.distribution.read(location.path)
                    batch.append((module, source))
                    size += len(source)
        return batch


def _needs_outline(location: Location | None) -> bool:
    return location is not None and location.kind == "source" and not location.has_outline


def _likely_imports(module: Module, steps: Iterable[outline.Step]) -> Iterator[str]:
    for step in steps:
        if step[0] == outline.IMPORT:
            yield step[2]
        elif step[0] == outline.FROM:
            source = module.absolute(step[2], step[3])
            yield source
            yield from (f"{source}.{name}" for name, _ in step[4])
        elif step[0] == outline.IF:
            yield from _likely_imports(module, step[3])
        elif step[0] == outline.TRY:
            yield from _likely_imports(module, step[2])


class _Helper(ExitStack):
    """A process that answers one batch at a time."""

    def __init__(self) -> None:
        super().__init__()
        command = [sys.executable, "-P", "-m", outliner.__name__]
        pipe, silent = subprocess.PIPE, subprocess.DEVNULL
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=silent, pipesize=_PIPE_BYTES
        )
        self.enter_context(suppress(BrokenPipeError))
        self.enter_context(process)
        self.callback(process.kill)
        self._into, self._out = cast(list[BinaryIO], [process.stdin, process.stdout])
        self._answers = select.poll()
        self._answers.register(self._out)
        # It starts by answering an empty batch. None while it is idle.
        self._asked: list[Module] | None = []
        self._is_alive = True

    def is_free(self) -> bool:
        return self._is_alive and (self._asked is None or bool(self._answers.poll(0)))

    def exchange(self, batch: _Batch) -> list[tuple[Module, Any]]:
        """Take its answers to the last batch, and give it the next."""
        self._is_alive = False  # After any interruption, answers might be for the wrong files.
        asked, self._asked = self._asked, [module for module, _ in batch] or None
        sources = [(module.name.partition(".")[0], data) for module, data in batch]
        try:
            answers = [] if asked is None else outliner.receive(self._out)
            if sources:
                outliner.send(self._into, sources)
        except (OSError, EOFError, ValueError):
            return []
        self._is_alive = True
        return list(zip(asked or (), answers, strict=True))
