"""Run the checks on this machine and on simulated GPUs, and report them in that order."""

from __future__ import annotations

import gc
import glob
import importlib
import importlib.util
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Generator, Iterator

from .installed import installed_packages
from .outcome import Outcome, Problem, failed, skipped
from .plan import Check, Plan
from .process_setup import prepare_all_checks
from .trainers import trainer_built_on
from .worker import on_another_core, run_isolated

Event = Any  # A JSON object.


def supervise(plan: Plan) -> Iterator[Event]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    prepare_all_checks()
    # Imports make millions of objects that last, and the collector would keep going over them.
    gc.set_threshold(100_000)
    outcomes: dict[str, Outcome] = {}
    simulated: Iterator[Event] = iter(())
    with ExitStack() as stack:
        for check in plan.checks:
            is_left_out = check.optional and _missing_module(check)
            if is_left_out or (check.needs_gpu and not plan.on_gpu):
                continue
            torch_works = "torch" not in outcomes or "torch" in outcomes["torch"].facts
            outcome = yield from _run_check(check, plan, torch_works=torch_works)
            outcomes[check.name] = outcome
            if check.name == "driver" and outcome.facts.get("runs_torch"):
                plan = replace(plan, gpu_capabilities=outcome.facts["capabilities"])
            if check.name == "torch" and _can_simulate(outcomes):
                # Each check then starts with it loaded. With a driver, a fork might find CUDA on.
                importlib.import_module("torch")
                gc.freeze()
                simulated = stack.enter_context(on_another_core(_on_simulated_gpus(plan)))
        yield from simulated
    yield {"finished": True}


def _on_simulated_gpus(plan: Plan) -> Iterator[Event]:
    for name, capability in plan.gpus_to_simulate.items():
        simulated = replace(plan, gpu_capabilities=[capability], simulated=name)
        for check in plan.checks:
            if check.is_simulated and not (_missing_module(check) or _why_unused(check, plan)):
                yield from _run_check(check, simulated)


def _can_simulate(outcomes: dict[str, Outcome]) -> bool:
    return outcomes["driver"].status == "skipped" and outcomes["torch"].status == "passed"


def _why_unused(check: Check, plan: Plan) -> str | None:
    user = check.runs_a_trainer and trainer_built_on(str(check.package), plan)
    return f"{check.package} is here for {user}; --with {check.package} tests it" if user else None


def _missing_module(check: Check) -> str | None:
    if check.runs_a_trainer and check.package not in installed_packages():
        return check.package  # OpenStack has a module named swift too.
    for module in check.required_modules:
        if "." in module:  # flash-attn 2 has a copy of version 4's flash_attn.cute.
            return None if check.package in installed_packages() else module
        spec = importlib.util.find_spec(module)
        if spec is None:
            return module
        folders = map(glob.escape, spec.submodule_search_locations or ())
        if check.only_with and not any(glob.glob(f"{f}/{check.only_with}") for f in folders):
            return module
    return None


def _run_check(
    check: Check, plan: Plan, *, torch_works: bool = True
) -> Generator[Event, None, Outcome]:
    where = {"simulated": [plan.simulated, *plan.gpu_capabilities]} if plan.simulated else {}
    yield {"starting": check.name, **where}
    started = time.monotonic()
    if module := _missing_module(check):
        outcome = skipped(f"{module} is not installed")
    elif why := _why_unused(check, plan):
        outcome = skipped(why)
    elif check.name == "torch" and importlib.util.find_spec("torch") is None:
        outcome = failed(Problem("torch is not installed", "not-built", ["torch"]))
    elif check.needs_working_torch and not torch_works:
        outcome = skipped("torch cannot be imported")
    else:
        outcome = run_isolated(check, plan)
    seconds = round(time.monotonic() - started, 2)
    yield {"check": check.name, "seconds": seconds, "outcome": asdict(outcome), **where}
    return outcome
