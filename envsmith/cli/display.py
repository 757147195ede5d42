"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import filesize
from rich import progress as bars
from rich.console import Console

from envsmith.progress import Progress


class StderrProgress(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def step(self, description: str) -> None:
        self._console.print(description, style="dim")

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        self.step(f"{description} ({filesize.decimal(total)})" if total else description)
        with bars.Progress(
            bars.BarColumn(),
            bars.DownloadColumn(),
            bars.TransferSpeedColumn(),
            bars.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda count: bar.advance(task, count)
