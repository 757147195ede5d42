"""Run one check in a process of its own, so that a crash or a hang is a finding."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import itertools
import json
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

from . import simulation
from .failures import LOG, describe_exit, end_of_log, exit_status, gap_or_problem, not_simulated
from .outcome import Outcome, Problem, outcome_for, passed, skipped
from .plan import Check, Plan
from .process_setup import prepare_for

_TRITON_FOUND_NO_GPU = "0 active drivers"
_POLL_SECONDS = 0.02
_RESULT = "result.json"


def run_isolated(check: Check, plan: Plan) -> Outcome:
    folder = Path(tempfile.mkdtemp(prefix=f"{check.name}-", dir=Path.cwd()))
    (folder / LOG).touch()
    child = os.fork()
    if child == 0:
        try:
            _work(check, plan, folder)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        # Interpreter shutdown can hang on a library's threads, and tests nothing.
        os._exit(0)
    try:
        status = _wait(child, plan.time_limit)
    finally:
        # No wait follows: a process stuck inside a GPU driver may never die.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
    if status == 0 and (folder / _RESULT).exists():
        return Outcome.from_dict(json.loads((folder / _RESULT).read_text()))
    if status is None:
        ending, cause = f"did not finish in {plan.time_limit:g} s", "check-timed-out"
    else:
        ending, cause = describe_exit(status), None
    problem = Problem(f"the {check.name} check {ending}", cause, evidence=end_of_log(folder / LOG))
    # Compiled code that is handed the CPU's memory for a GPU's may well crash.
    return outcome_for(not_simulated(problem.message, problem) if plan.simulated else problem)


@contextlib.contextmanager
def on_another_core(events: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """Start on the events in a fork at once. With one core, that would only use up time limits."""
    if len(os.sched_getaffinity(0)) < 2:
        yield events
        return
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(reader)
            with open(writer, "w", buffering=1) as pipe:
                for event in itertools.chain(events, [None]):
                    pipe.write(f"{json.dumps(event)}\n")
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)

    def received() -> Iterator[Any]:
        with open(reader) as pipe:
            for event in map(json.loads, pipe):
                if event is None:
                    return
                yield event
        raise SystemExit("the process that ran the simulated checks stopped")

    try:
        yield received()
    finally:
        os.kill(child, signal.SIGTERM)  # It then kills the check that it is running.
        os.waitpid(child, 0)


def _wait(child: int, seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return exit_status(status)
        time.sleep(_POLL_SECONDS)
    return None


def _work(check: Check, plan: Plan, folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    log = os.open(LOG, os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # Shortly before the supervisor gives up, say where the check is stuck.
    faulthandler.dump_traceback_later(plan.time_limit * 0.95)
    prepare_for(check, plan)
    (folder / _RESULT).write_text(outcome_of(check, plan).to_json())


def outcome_of(check: Check, plan: Plan) -> Outcome:
    try:
        if plan.simulated:
            simulation.simulate(plan.simulated, plan.gpu_capabilities[0])
        outcome = _run(check, plan)
    except (Exception, SystemExit) as error:
        outcome = outcome_for(gap_or_problem(error, plan))
    if check.is_simulated and not plan.on_gpu and _TRITON_FOUND_NO_GPU in outcome.reason:
        outcome = skipped("a package starts Triton, which needs a GPU")
    if not plan.simulated:
        return outcome
    return replace(outcome, facts={**outcome.facts, "replaced": simulation.replacements()})


def _run(check: Check, plan: Plan) -> Outcome:
    if check.entry_point is None:
        for module in ("torch", *check.uses):  # A compiled module needs torch's libraries loaded.
            importlib.import_module(module)
        return passed(f"imported {', '.join(check.uses)}")
    module, function = check.entry_point.split(":")
    outcome: Outcome = getattr(importlib.import_module(f".{module}", __package__), function)(plan)
    return outcome
