"""The exported probe's output: a verdict for a person, and the results for `smoke --from-log`."""

from __future__ import annotations

import sys
from typing import Any, Iterable

from . import log_lines
from .image import image_here
from .installed import installed_packages
from .outcome import Outcome
from .plan import Plan
from .summary import name_on, passed_on_cpu, why_gpu_is_untested, why_nothing_was_trained

LOG_FORMAT = 1
_EVIDENCE_LINES = 8


def print_results(plan: Plan, events: Iterable[dict[str, Any]], lock: dict[str, Any] | None) -> int:
    """Return the exit status. `lock` has the lock's digest and packages, if there is a lock."""
    image = image_here()
    finished, outcomes = [], {}
    for event in events:
        if "check" in event:
            name = name_on(event["check"], event.get("simulated", [None])[0])
            outcome = outcomes[name] = Outcome.from_dict(event["outcome"])
            finished.append(event)
            _say(f"{name:36}  {outcome.status:7}  {outcome.reason}")
    results = {"format": LOG_FORMAT, "lock_digest": lock and lock["digest"], "events": finished}
    _say("", *log_lines.encode({**results, "checks_release": plan.checks_release, **image}), "")

    problems = {p.message: p for outcome in outcomes.values() for p in outcome.problems}
    for problem in problems.values():
        packages = f" ({', '.join(problem.packages)})" if problem.packages else ""
        evidence = problem.evidence[-_EVIDENCE_LINES:] if problem.severity == "error" else []
        _say(f"{problem.severity}: {problem.message}{packages}", *(f"  | {e}" for e in evidence))
    failures = [name for name, outcome in outcomes.items() if outcome.status == "failed"]
    absent = [name for name in (lock or {}).get("packages", []) if name not in installed_packages()]
    if absent:
        _say(f"error: locked but not installed: {', '.join(absent)}")
        failures.insert(0, "packages")
    if why := why_nothing_was_trained(outcomes):
        _say(f"Nothing was trained: {why}.")
    _say("For causes, fixes and a report, give this output to `envsmith smoke --from-log FILE`.")
    _say(f"FAILED ({', '.join(failures)})." if failures else _passed(finished, outcomes))
    return 1 if failures else 0


def _passed(events: list[dict[str, Any]], outcomes: dict[str, Outcome]) -> str:
    gap = why_gpu_is_untested(outcomes)
    if gap is None:
        return f"Passed on {', '.join(dict.fromkeys(outcomes['driver'].facts['names']))}."
    simulated = [(e, e["outcome"]["status"]) for e in events if "simulated" in e]
    gpus = dict.fromkeys(e["simulated"][0] for e, status in simulated if status == "passed")
    return passed_on_cpu(gap, gpus, (e["check"] for e, status in simulated if status == "skipped"))


def _say(*lines: str) -> None:
    for line in lines:  # Text from packages must not be able to drive the terminal.
        sys.stdout.write("".join(c if c.isprintable() else " " for c in line) + "\n")
    sys.stdout.flush()
