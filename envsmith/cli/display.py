"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from envsmith.progress import Progress


class StderrProgress(Progress):
    def step(self, description: str) -> None:
        click.secho(description, dim=True, err=True)

    @contextmanager
    def transfer(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        from rich import filesize  # Slow to import, and many commands draw no bar.
        from rich import progress as bars
        from rich.console import Console

        console = Console(stderr=True)
        self.step(f"{description} ({filesize.decimal(total)})" if total else description)
        with bars.Progress(
            bars.BarColumn(),
            bars.DownloadColumn(),
            bars.TransferSpeedColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda count: bar.advance(task, count)
