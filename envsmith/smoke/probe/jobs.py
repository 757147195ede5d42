"""Run a training job and follow it into each Python process that it starts.

The job's first process is a fork of this one. The others load a `sitecustomize` that calls `join`.
Each has the simulated GPU and the guard on the network, and adds what it sees to one journal.
"""

from __future__ import annotations

import atexit
import faulthandler
import json
import os
import sys
from dataclasses import asdict, dataclass
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, Callable

from . import simulation
from .failures import exit_status, gap_or_problem
from .outcome import Problem
from .plan import Plan
from .process_setup import refuse_network
from .steps import Step, watch_steps

_PLAN, _JOURNAL = "plan.json", "journal.jsonl"
_SITECUSTOMIZE = """\
import sys
sys.path.insert(0, {parent!r})
from {package}.jobs import join
del sys.path[0]
join({folder!r})
"""


@dataclass(frozen=True)
class JobRecord:
    """What the processes of a job that has ended were seen to do."""

    # Of the first process. A signal is negative.
    status: int
    steps: list[Step]
    # In order of time, so a worker's error comes before its launcher's.
    errors: list[Problem]
    # Whether a process that had loaded torch ended without a word, as after a crash.
    lost_a_process: bool
    replaced: list[str]
    # What the simulation could not do. A job that ended well has worked around these.
    gaps: list[str]


def run_job(start: Callable[[], object], plan: Plan) -> JobRecord:
    """`start` may train, start other programs, replace its process, or exit."""
    folder = Path("job").absolute()
    folder.mkdir()
    (folder / _PLAN).write_text(plan.to_json())
    (folder / _JOURNAL).touch()
    parent = str(Path(__file__).absolute().parent.parent)
    hook = _SITECUSTOMIZE.format(parent=parent, package=__package__, folder=str(folder))
    (folder / "sitecustomize.py").write_text(hook)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            status = _first_process(start, _Journal(folder, plan))
        finally:
            os._exit(status)
    return _read_journal(folder, exit_status(os.waitpid(child, 0)[1]))


def join(folder: str) -> None:
    """Make a process that is starting a part of the job."""
    journal = _Journal(Path(folder), Plan.from_json(Path(folder, _PLAN).read_text()))
    faulthandler.enable()
    sys.addaudithook(refuse_network)
    # Python keeps an uncaught error there, even if a package has replaced sys.excepthook.
    atexit.register(lambda: journal.end(getattr(sys, "last_value", None)))
    execute = SourceFileLoader.exec_module

    def exec_module(loader: Any, module: Any) -> None:
        execute(loader, module)
        if module.__name__ == "torch":  # A process that never imports it stays quick.
            if journal.plan.simulated:
                simulation.simulate(journal.plan.simulated, journal.plan.gpu_capabilities[0])
            journal.begin()

    SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


@dataclass(frozen=True)
class _Journal:
    folder: Path
    plan: Plan

    def begin(self) -> None:
        self._add(began=True)
        watch_steps(lambda step: self._add(step=asdict(step)))

    def end(self, error: BaseException | None) -> None:
        problem = asdict(gap_or_problem(error, self.plan)) if error else None
        self._add(ended=True, error=problem, gaps=simulation.gaps_met())

    def _add(self, **entry: Any) -> None:
        line = json.dumps({"process": os.getpid(), "replaced": simulation.replacements(), **entry})
        with (self.folder / _JOURNAL).open("ab", buffering=0) as journal:
            journal.write(f"{line}\n".encode())


def _first_process(start: Callable[[], object], journal: _Journal) -> int:
    search_path = [str(journal.folder), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    journal.begin()
    status = 0
    try:
        start()
    except SystemExit as ending:
        if ending.code:
            sys.stderr.write(f"exit: {ending.code}\n")
            status = ending.code if isinstance(ending.code, int) else 1
    except BaseException as error:
        journal.end(error)
        return 1
    journal.end(None)
    return status


def _read_journal(folder: Path, status: int) -> JobRecord:
    entries = [json.loads(line) for line in (folder / _JOURNAL).read_text().splitlines()]
    began, ended = ({e["process"] for e in entries if key in e} for key in ("began", "ended"))
    return JobRecord(
        status,
        [Step(**entry["step"]) for entry in entries if "step" in entry],
        [Problem(**entry["error"]) for entry in entries if entry.get("error")],
        bool(began - ended),
        list(dict.fromkeys(sentence for entry in entries for sentence in entry["replaced"])),
        list(dict.fromkeys(gap for entry in entries for gap in entry.get("gaps", ()))),
    )
