"""Run a pair of releases, and decide whether a failure is theirs or a third package's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from envsmith.smoke.probe.outcome import Outcome

from .grid import FAILS, TRAINS
from .pairs import Pair, Versions
from .runner import Runner
from .runs import FORBIDDEN, UNCLEAR, Run, Runs, run_of
from .store import MOST_MOVES, Pins, Store, UnsolvableError

_ERRORS_OF_AN_INTERFACE = ("AttributeError", "ImportError", "KeyError", "NameError", "TypeError")
# After this many cells, an error that no third package has ever cured is not tried again.
_ENOUGH_CONFIRMATIONS = 3
_LACKS_A_NAME = re.compile(r"(?:cannot import name .* from|No module named) '(\w+)")
# This counts as the pair's failure, since `check` sees whether a set has that package.
_LACKS_A_PACKAGE = re.compile(r"No module named '\w+'")


@dataclass(frozen=True)
class Judge:
    """Gives one run for each check, however many jobs it takes to be sure."""

    store: Store
    runner: Runner
    runs: Runs

    def measure(self, pair: Pair, versions: Versions, checks: Collection[str]) -> list[Run]:
        try:
            pins = self.store.pins_for(pair, versions)
        except UnsolvableError:
            return [Run(pair.name, versions, check, FORBIDDEN, jobs=0) for check in checks]
        outcomes = self.runner.run(pair, checks, pins)
        return [self._judged(pair, versions, check, outcomes[check], pins) for check in checks]

    def _judged(
        self, pair: Pair, versions: Versions, check: str, outcome: Outcome, pins: Pins
    ) -> Run:
        """Try other releases of each suspect, until the error goes or none is left."""
        earlier = self.runs.of(pair, check)
        confirmed = Counter(run.error for run in earlier if run.is_confirmed)
        cured = {run.cured for run in earlier}
        first = run = run_of(pair, versions, check, outcome, pins["torch"])
        moves: Counter[str] = Counter()
        jobs = 1
        while run.result == FAILS:
            blamed = [name for problem in outcome.problems for name in problem.packages]
            third = {*blamed} - {*pair.packages, *pair.parts}
            is_between = bool(blamed) and not third
            is_known = confirmed[run.error] >= _ENOUGH_CONFIRMATIONS and run.error not in cured
            if _lacks_a_name_of(pair.parts, run):
                return replace(run, result=UNCLEAR, jobs=jobs)
            if is_known or (is_between and _is_plain(pair, run, blamed[0])):
                break
            others = self._with_others(pair, versions, pins, third or {"torch"}, moves)
            if others is None:
                run = run if is_between or run.is_confirmed else replace(run, result=UNCLEAR)
                break
            retried = self.runner.run(pair, [check], others)[check]
            again, jobs = run_of(pair, versions, check, retried, others["torch"]), jobs + 1
            if again.ending == run.ending:
                # An error that came only with a moved package is that package's.
                run = replace(run, is_confirmed=run.error == first.error)
            elif again.result == TRAINS:
                run = replace(again, cured=first.error)
            elif others["torch"] != pins["torch"]:
                # The newer package may well fail on an older torch, which settles nothing.
                is_theirs = is_between and run.error.startswith(_ERRORS_OF_AN_INTERFACE)
                run = replace(run, result=FAILS if is_theirs else UNCLEAR, is_confirmed=False)
                break
            else:
                run, outcome = again, retried
            pins = others
        return replace(run, jobs=jobs)

    def _with_others(
        self, pair: Pair, versions: Versions, pins: Pins, suspects: set[str], moves: Counter[str]
    ) -> Pins | None:
        """Count another move of the suspects, and return the pins if one of them changes."""
        while all(moves[name] < MOST_MOVES for name in suspects):
            moves.update(suspects)
            others = self.store.pins_for(pair, versions, moves)
            if any(others.get(name) != pins.get(name) for name in suspects):
                return others
        return None


def _is_plain(pair: Pair, run: Run, raiser: str) -> bool:
    """The newer of the two is already among the libraries of its own day."""
    lacks_something = _lacks_a_name_of(pair.packages, run) or _LACKS_A_PACKAGE.search(run.error)
    return bool(lacks_something) or raiser == pair.newer_of(run.versions)


def _lacks_a_name_of(packages: Collection[str], run: Run) -> bool:
    supplier = _LACKS_A_NAME.search(run.error)
    return supplier is not None and supplier[1].replace("_", "-") in packages
