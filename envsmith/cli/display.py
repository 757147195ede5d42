"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from envsmith.cli.output import echo, printable
from envsmith.util.progress import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bars


class StderrProgress(Progress):
    """Shows a command's steps and transfers on stderr."""

    def __init__(self) -> None:
        # Transfers overlap, and a terminal has room for one live display.
        self._bars: Bars | None = None
        self._guard = threading.RLock()

    def step(self, description: str) -> None:
        description = printable(description)
        with self._guard:
            if self._bars:
                self._bars.console.print(description, style="dim", markup=False, highlight=False)
            else:
                echo(click.style(description, dim=True), err=True)

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        from rich import filesize  # Slow to import, and many commands draw no bar.

        self.step(f"{description} ({filesize.decimal(total)})" if total else description)
        if not sys.stderr.isatty():
            yield lambda count: None
            return
        with self._guard:
            bars = self._bars = self._bars or _started_bars()
            task = bars.add_task(description.split()[0], total=total)
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._guard:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


def _started_bars() -> Bars:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
