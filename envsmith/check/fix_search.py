"""The smallest change to a user's pins that passes: the fewest pins, moved the fewest releases."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.check.pins import CompletedPins, PinSolver
from envsmith.compat.measured_rules import MeasuredConflict
from envsmith.compat.rules import Stack
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.model.request import name_of, public, with_versions
from envsmith.resolve.solver import Policy, Solution
from envsmith.resolve.state import SearchTooLongError

_MOST_PINS_IN_TURN = 3
_MOST_CHECKS = 1000
_ANY_VERSION = ""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fix:
    """The result of the search for a fix."""

    # The packages to move or add. Empty if no change was seen to pass.
    packages: Sequence[LockedPackage]
    ran_out_of_time: bool
    # The packages whose CUDA code has no wheel after the change.
    compiled: Sequence[str] = ()

    @property
    def why_none(self) -> str:
        return "the time for it ran out (--fix-time)" if self.ran_out_of_time else "none was found"

    def in_words(self, old: Mapping[str, Version]) -> str:
        def step(name: str, new: Version) -> str:
            if name not in old:
                return f"{name}=={new} as well"
            return f"{name}=={new} in place of {'this build' if new == old[name] else old[name]}"

        *others, last = (step(package.name, public(package.version)) for package in self.packages)
        return " and ".join(filter(None, [", ".join(others), last]))

    @property
    def caution(self) -> str:
        names = " and ".join(self.compiled)
        return names and f" {names} must then be compiled, which may take hours."


class FixSearch:
    """Tries other releases of the pinned packages that the errors name."""

    # Whether to move any number of other packages sooner than torch.
    spares_torch = False

    def __init__(
        self,
        pins: PinSolver,
        requirements: Sequence[Requirement],
        broken: CompletedPins,
        errors: Sequence[Finding],
    ) -> None:
        self._pins, self._requirements, self._errors = pins, requirements, errors
        self._broken, self._resolver = broken.solution, broken.resolver
        self._old, self._releases = broken.solution.stack.versions, pins.solver.catalog.releases
        failing = {error.packages[0] for error in errors if error.packages}
        # What the failing packages import without declaring it.
        self._additions = [
            rule.needs
            for rule in pins.solver.matrix.undeclared
            if rule.holds(broken.solution.stack) and rule.needs not in self._old
            if not failing.isdisjoint(rule.when)
        ]
        conflicts = pins.solver.matrix.conflicts_in(broken.solution.stack)
        measured = (rule for rule in conflicts if isinstance(rule, MeasuredConflict))
        reported = {error.message for error in errors}
        self._policy = Policy(mends=[rule for rule in measured if rule.reason in reported])
        self._bounded = {name_of(r) for r in requirements if r.specifier or r.url}
        self._fix = Fix((), ran_out_of_time=False)

    def best_within(self, seconds: float) -> Fix:
        self._pins.solver.state.allow(_MOST_CHECKS, seconds)
        try:
            self.run()
        except SearchTooLongError:
            return replace(self._fix, ran_out_of_time=True)
        return self._fix

    @property
    def best(self) -> dict[str, Version]:
        return _versions(self._fix.packages)

    def run(self) -> None:
        bounded = self._bounded
        blamed = [name for error in self._errors for name in error.packages if name != "torch"]
        # torch brings gigabytes of other changes with it, so it is moved last.
        names = [name for name in dict.fromkeys([*blamed, "torch"]) if name in bounded]
        if self._additions and self._try({}):
            return
        for choices in self._rounds(names):
            for chosen in filter(self._reaches_every_error, choices):
                if len(chosen) == 1:
                    self._move_one(chosen[0])
                elif self._try_freeing(chosen):
                    return
            if self.best:
                return
        # The resolver keeps each pin that still fits.
        kept = {p.name: p.version for p in self._broken.packages if p.name in bounded - set(names)}
        self._resolver = replace(self._resolver, preferred={**self._resolver.preferred, **kept})
        if not self._try_freeing(list(bounded - {"torch"})):
            self._try_freeing(list(bounded))

    def _rounds(self, names: Sequence[str]) -> Iterator[Iterable[Sequence[str]]]:
        """Yield the groups of pins to free, in rounds of equal cost."""
        sizes = range(1, _MOST_PINS_IN_TURN + 1)
        if not (self.spares_torch and "torch" in names):
            yield from (combinations(names, size) for size in sizes)
            return
        others = [name for name in names if name != "torch"]
        yield from (combinations(others, size) for size in sizes)
        if len(others) > _MOST_PINS_IN_TURN:
            yield [others]
        for size in sizes:
            yield ((*chosen, "torch") for chosen in combinations(others, size - 1))

    def _reaches_every_error(self, names: Sequence[str]) -> bool:
        listed = set(map(name_of, self._requirements))
        return all(
            # An unlisted package, such as Triton, may be held by torch.
            set(names) & set(error.packages) or ("torch" in names and set(error.packages) - listed)
            for error in self._errors
        )

    def _distance(self, change: Mapping[str, Version]) -> tuple[int, int]:
        """How many packages move, and by how many releases in all."""
        steps = 0
        for name in change.keys() & self._old.keys():
            releases = self._releases(name)
            steps += abs(
                bisect_left(releases, change[name]) - bisect_left(releases, self._old[name])
            )
        return len(change), steps

    def _move_one(self, name: str) -> None:
        if name == "torch":
            if not self.best:
                self._try({name: _ANY_VERSION})
            return
        old, releases = self._old[name], self._releases(name)
        above, below = [v for v in releases if v > old], [v for v in releases[::-1] if v < old]
        # The next release on either side is the likeliest, and cannot be bettered.
        for reach in (1, len(releases)):
            for side in (above, below):
                limit = min(reach, self._distance(self.best)[1] - 1) if self.best else reach
                within = side[:limit]
                if within and self._try({name: f">={min(within)},<={max(within)}"}):
                    self._shrink_upgrades()

    def _try_freeing(self, names: Sequence[str]) -> bool:
        passes = self._try(dict.fromkeys(names, _ANY_VERSION))
        if passes:
            self._shrink_upgrades()
        return passes

    def _shrink_upgrades(self) -> None:
        """Bisect each upgrade for the lowest release that still passes."""
        for name in list(self.best):
            old, new = self._old.get(name), self.best.get(name)
            if old is None or new is None or name == "torch" or name not in self._bounded:
                continue
            others = {n: f"=={v}" for n, v in self.best.items() if n in self._bounded - {name}}
            between = [v for v in self._releases(name) if old < v < new]
            while between:
                middle = len(between) // 2
                passes = self._try({**others, name: f"=={between[middle]}"})
                between = between[:middle] if passes else between[middle + 1 :]

    def _try(self, ranges: Mapping[str, str]) -> bool:
        """Whether the requirements pass with these in place of the user's versions."""
        _log.debug("trying as a fix: %s", ", ".join(map("".join, ranges.items())) or "no change")
        requirements = [
            with_versions(r, ranges[name_of(r)]) if name_of(r) in ranges else r
            for r in self._requirements
        ]
        solver, whole = self._pins.solver, [*requirements, *map(Requirement, self._additions)]
        for start in self._starts(requirements, is_torch_free=ranges.get("torch") == _ANY_VERSION):
            solver.state.require_budget()
            result = solver.solve(whole, start, self._resolver, self._policy)
            if isinstance(result, Solution):
                packages = self._change_in(result, ranges)
                change = _versions(packages)
                if change and (not self.best or self._distance(change) < self._distance(self.best)):
                    self._fix = Fix(packages, False, self._compiled_in(result, packages))
                return bool(change)
        return False

    def _change_in(self, solution: Solution, ranges: Mapping[str, str]) -> list[LockedPackage]:
        """An installer moves the unlisted packages by itself."""
        new = {package.name: package for package in solution.packages}
        tried = (new[name] for name in dict.fromkeys([*ranges, *self._additions]) if name in new)
        return [p for p in tried if public(p.version) != self._old.get(p.name)]

    def _compiled_in(self, solution: Solution, change: Sequence[LockedPackage]) -> list[str]:
        return sorted(solution.stack.from_source & self._pins.solver.matrix.prebuilt.keys())

    def _starts(self, requirements: list[Requirement], *, is_torch_free: bool) -> Iterator[Stack]:
        torch, overlay = self._old.get("torch"), self._resolver.overlay
        if is_torch_free and torch:
            others = (s for s in self._pins.torches(overlay) if s.versions["torch"] != torch)
            yield from sorted(others, key=lambda s: self._distance({"torch": s.versions["torch"]}))
        else:
            yield next(self._pins.starts(requirements, torch, overlay))


def _versions(packages: Sequence[LockedPackage]) -> dict[str, Version]:
    return {package.name: public(package.version) for package in packages}
