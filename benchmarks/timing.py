"""Time commands, for the benchmarks of speed."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

ENVSMITH = (sys.executable, "-m", "envsmith")


@dataclass(frozen=True)
class Run:
    seconds: float
    # Of the largest single process.
    peak_mb: int
    log: str


def timed(*command: object, **variables: str) -> Run:
    # An installed Python program has its bytecode.
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    os.sync()  # Neither side should pay for the other's writes.
    started = time.monotonic()
    with subprocess.Popen(
        list(map(str, command)),
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        log = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log)
    return Run(time.monotonic() - started, usage.ru_maxrss * 1024 // 10**6, log)


def in_turns(title: str, rounds: int, work: Mapping[str, Callable[[], Run]]) -> None:
    """Print each one's median, and how it compares with the first one's."""
    runs: dict[str, list[Run]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, run in work.items():
            runs[name].append(run())
    print(title)
    reference = None
    for name, some in runs.items():
        seconds = [run.seconds for run in some]
        median = statistics.median(seconds)
        reference = reference or median
        is_slower = median >= reference
        ratio = (
            f"{median / reference:.2f} times as long"
            if is_slower
            else f"{reference / median:.2f} times sooner"
        )
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        peak = max(run.peak_mb for run in some)
        print(f"  {name}: {median:.2f} s ({spread}), {peak} MB; {ratio}", flush=True)
