"""The record of every run, which lets the measuring stop and go on."""

from __future__ import annotations

import json
import re
import threading
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from envsmith.smoke.probe.outcome import Outcome

from .grid import FAILS, TRAINS
from .pairs import Pair, Versions

UNCLEAR, FORBIDDEN = "unclear", "forbidden"
_LONGEST_ERROR = 240
_OF_THIS_MACHINE = re.compile(r" \(/[^)]*\)|(?<![\w:/])/(?:[\w.+-]+/)+| at 0x[0-9a-f]+|\x1b\[\d+m")


@dataclass(frozen=True)
class Run:
    """How one check ended for one pair of releases."""

    pair: str
    versions: Versions
    check: str
    # TRAINS, FAILS, UNCLEAR (nothing can be said of the pair) or FORBIDDEN (and so not run).
    result: str
    error: str = ""
    torch: str = ""
    # More than one if it was tried again with other releases of third packages.
    jobs: int = 1
    # Whether it then failed in the same way, which shows that the pair is at fault.
    is_confirmed: bool = False
    # The error that it had before it trained.
    cured: str = ""

    @property
    def ending(self) -> str:
        return f"{self.result}: {self.error}" if self.error else self.result


_DEFAULTS = {field.name: field.default for field in fields(Run)}


def run_of(pair: Pair, versions: Versions, check: str, outcome: Outcome, torch: str) -> Run:
    if outcome.status == "passed":
        return Run(pair.name, versions, check, TRAINS, torch=torch)
    error = _OF_THIS_MACHINE.sub("", outcome.reason)
    # Errors that differ only in naming their own release are one error.
    for name, version in zip(pair.packages, versions, strict=True):
        if version.count(".") > 1:
            error = re.sub(rf"(?<![\d.]){re.escape(version)}(?!\.?\d)", f"<{name}>", error)
    is_failure = outcome.status == "failed" or any(
        problem.severity == "warning" for problem in outcome.problems
    )
    result = FAILS if is_failure else UNCLEAR
    return Run(pair.name, versions, check, result, error[:_LONGEST_ERROR].strip(), torch)


class Runs:
    """A file with a line for each run. Of two lines for one cell, the later counts."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._runs: dict[tuple[str, str], dict[Versions, Run]] = {}
        for line in path.read_text().splitlines() if path.exists() else []:
            row = json.loads(line)
            self._keep(Run(**{**row, "versions": tuple(row["versions"])}))

    def _keep(self, run: Run) -> None:
        self._runs.setdefault((run.pair, run.check), {})[run.versions] = run

    def add(self, run: Run) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(
                json.dumps({k: v for k, v in asdict(run).items() if v != _DEFAULTS.get(k)}) + "\n"
            )
            self._keep(run)

    def of(self, pair: Pair, check: str) -> list[Run]:
        with self._lock:
            return list(self._runs.get((pair.name, check), {}).values())
