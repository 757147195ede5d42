"""The smallest change to a user's pins that passes: the fewest pins, moved the fewest releases."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.check.pins import PinSet
from envsmith.compat.rules import Stack
from envsmith.findings import Finding
from envsmith.model.request import name_of, with_versions
from envsmith.resolve.search import Solution
from envsmith.resolve.verify import SearchTooLongError

_MOST_PINS_IN_TURN = 3


@dataclass
class Mender:
    pins: PinSet
    requirements: Sequence[Requirement]
    broken: Solution
    errors: Sequence[Finding]
    # The best change so far that was seen to pass, as the new version of each package.
    best: dict[str, Version] | None = field(default=None, init=False)
    is_cut_short: bool = field(default=True, init=False)

    def mend(self) -> None:
        with suppress(SearchTooLongError):
            self._mend()
            self.is_cut_short = False

    def _mend(self) -> None:
        listed = {name_of(r) for r in self.requirements if r.specifier or r.url}
        blamed = list(dict.fromkeys(n for error in self.errors for n in error.packages))
        # torch brings gigabytes of other changes with it, so it is moved last.
        names = sorted((n for n in (*blamed, "torch") if n in listed), key=lambda n: n == "torch")
        names = list(dict.fromkeys(names))
        if self._additions() and self._try({}):
            return
        for size in range(1, min(len(names), _MOST_PINS_IN_TURN) + 1):
            for chosen in filter(self._reaches_every_error, combinations(names, size)):
                if size == 1:
                    self._move_one(chosen[0])
                elif self._try(dict.fromkeys(chosen, "")):
                    self._draw_back()
                    return
            if self.best is not None:
                return
        # The resolver keeps each pin that still fits.
        kept = {p.name: p.version for p in self.broken.packages if p.name in listed - set(names)}
        self.pins = replace(self.pins, engine=replace(self.pins.engine, preferred=kept))
        for freed in (listed - {"torch"}, listed):
            if self._try(dict.fromkeys(freed, "")):
                self._draw_back()
                return

    def _reaches_every_error(self, names: Sequence[str]) -> bool:
        listed = set(map(name_of, self.requirements))
        return all(
            # An unlisted package, such as Triton, may be held by torch.
            set(names) & set(error.packages) or ("torch" in names and set(error.packages) - listed)
            for error in self.errors
        )

    def _additions(self) -> list[str]:
        stack = self.broken.stack
        failing = {error.packages[0] for error in self.errors if error.packages}
        return [
            rule.needs
            for rule in self.pins.matrix.undeclared
            if rule.holds(stack) and rule.needs not in stack.versions
            if not failing.isdisjoint(rule.when)
        ]

    def _distance(self, change: Mapping[str, Version]) -> tuple[int, int]:
        steps = 0
        for name, new in change.items():
            if old := self.broken.stack.versions.get(name):
                releases = self.pins.inspector.releases(name)
                steps += abs(bisect_left(releases, new) - bisect_left(releases, old))
        return len(change), steps

    def _move_one(self, name: str) -> None:
        if name == "torch":
            if self.best is None:
                self._try({name: ""})
            return
        old, releases = self.broken.stack.versions[name], self.pins.inspector.releases(name)
        above, below = [v for v in releases if v > old], [v for v in releases[::-1] if v < old]
        # The next release on either side is the likeliest, and cannot be bettered.
        for reach in (1, len(releases)):
            for side in (above, below):
                within = side[
                    : min(reach, self._distance(self.best)[1] - 1) if self.best else reach
                ]
                if within and self._try({name: f">={min(within)},<={max(within)}"}):
                    self._draw_back()

    def _draw_back(self) -> None:
        """The resolver gives the newest release that passes. A nearer one may pass too."""
        for name in list(self.best or ()):
            assert self.best
            old, new = self.broken.stack.versions.get(name), self.best.get(name)
            if old is None or new is None or name == "torch":
                continue
            others = {n: f"=={version}" for n, version in self.best.items() if n != name}
            between = [v for v in self.pins.inspector.releases(name) if old < v < new]
            while between:
                middle = len(between) // 2
                passes = self._try({**others, name: f"=={between[middle]}"})
                between = between[:middle] if passes else between[middle + 1 :]

    def _try(self, ranges: Mapping[str, str]) -> bool:
        """Whether the requirements pass with these in place of the user's versions."""
        requirements = [
            with_versions(r, ranges[name_of(r)]) if name_of(r) in ranges else r
            for r in self.requirements
        ]
        additions = self._additions()
        for start in self._starts(requirements, is_free=ranges.get("torch") == ""):
            self.pins.inspector.require_time()
            search = self.pins.search(start, self.pins.engine, is_tolerant=False)
            result = search.solve([*requirements, *map(Requirement, additions)])
            if isinstance(result, Solution):
                old, new = self.broken.stack.versions, result.stack.versions
                change = {
                    n: new[n] for n in (*ranges, *additions) if n in new and new[n] != old.get(n)
                }
                if change and (
                    self.best is None or self._distance(change) < self._distance(self.best)
                ):
                    self.best = change
                return bool(change)
        return False

    def _starts(self, requirements: list[Requirement], *, is_free: bool) -> Iterator[Stack]:
        torch = self.broken.stack.versions.get("torch")
        if is_free and torch:
            others = (s for s in self.pins.torches() if s.versions["torch"] != torch)
            yield from sorted(others, key=lambda s: self._distance({"torch": s.versions["torch"]}))
        else:
            yield next(self.pins.starts(requirements, torch))
