"""Choose the torch to lock: try each candidate in turn, until one takes the packages.

The named packages come first. They get the releases that uv would give if any torch takes those,
and go back only as far as they must.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from packaging.version import Version

from envsmith.errors import BrokenError, InterruptedSearch
from envsmith.lock import refusals
from envsmith.lock.choice import Choice, OtherPython, PassedOver
from envsmith.lock.existing import ExistingLock
from envsmith.lock.one_torch import OneTorch
from envsmith.lock.ranking import Ranking
from envsmith.model.request import name_of, public
from envsmith.model.target import Release, Target
from envsmith.resolve.candidates import Candidate, cuda_rank
from envsmith.resolve.failures import Failure, Unsolvable
from envsmith.resolve.named import Goal
from envsmith.resolve.resolver import Resolved
from envsmith.resolve.state import SearchTooLongError

_Attempt = Callable[[Candidate, Goal], Choice | Failure | None]
_log = logging.getLogger(__name__)


class TorchChooser:
    """Decides which torch to try next, and with which releases of the named packages."""

    def __init__(self, ranking: Ranking, one: OneTorch, existing: ExistingLock | None) -> None:
        self._ranking, self._one, self._existing = ranking, one, existing
        self._request, self._matrix = ranking.request, ranking.matrix
        self._named, self._catalog = one.named, one.named.catalog
        # The existing lock's torch, and whether a source that it lacked now answers.
        self._kept: Candidate | None = None
        self._has_a_source_back = False
        self._first_aim: Mapping[str, Version] = {}
        self._held_back: dict[str, Failure] = {}

    def choose(self, candidates: list[Candidate]) -> Choice | OtherPython:
        state = self._catalog.state
        if self._existing:
            self._kept = self._existing.candidate(candidates, self._request, self._matrix)
            lacked = self._existing.lock.unreachable
            self._catalog.try_again(lacked, candidates[0].build)
            self._has_a_source_back = any(s not in state.failed_sources for s in lacked)
            self._one.carries_pins_over = bool(self._kept) and not self._has_a_source_back
        try:
            choice = self._as_it_is() or self._search(candidates)
        except SearchTooLongError:
            raise BrokenError(*refusals.for_giving_up(state, self._request)) from None
        except KeyboardInterrupt:
            raise InterruptedSearch(*refusals.best_so_far(state, self._request)) from None
        if isinstance(choice, OtherPython):
            return choice
        return replace(
            choice,
            nearer_cuda=self._nearer_cuda(choice.candidate, candidates),
            limiting_driver=self._limiting_driver(choice.candidate, candidates[0]),
            failures=self._one.failures,
            first_aim=self._first_aim,
            held_back=self._held_back,
        )

    def _as_it_is(self) -> Choice | None:
        """The existing lock, if nothing about it has been changed and it still passes."""
        existing, kept = self._existing, self._kept
        if not (existing and kept and existing.is_settled):
            return None
        leading = (name for name in existing.lock.named if name not in self._named.follow_torch)
        floors = {name: public(existing.versions[name]) for name in leading}
        goal = Goal(floors, {}, frozenset(existing.versions), existing.lock.from_extras)
        ways = ((self._one.with_all_defaults, way) for way in self._ways_to_keep(kept, existing))
        choice = _first_that_works(ways, goal)
        return choice if isinstance(choice, Choice) else None

    def _search(self, candidates: list[Candidate]) -> Choice | OtherPython:
        if python := self._named.python_for_the_newest(candidates):
            return OtherPython(python)
        target, tried = (self._kept or candidates[0]).target, list[Candidate]()
        for group in self._ranking.by_suitability(candidates, self._kept):
            goal = self._named.goal(group, target)
            if isinstance(goal, Unsolvable):
                if other := self._if_no_torch_helps(candidates):
                    return other
                goal = Goal()
            elif goal.floors and self._kept:
                group = [_on_python(candidate, target.python) for candidate in group]
            if choice := self._newest_that_works(goal, group, target):
                return choice
            tried += sorted(group, key=lambda candidate: not goal.admits(candidate.build.version))
        if other := self._if_no_torch_helps(candidates):
            return other
        raise BrokenError(self._one.why_none_works(tried))

    def _newest_that_works(
        self, goal: Goal, candidates: list[Candidate], target: Target
    ) -> Choice | None:
        """Try the builds that the goal allows, then the others with the goal that they allow."""
        allowed = [c for c in candidates if goal.admits(c.build.version)] or candidates
        others = [candidate for candidate in candidates if candidate not in allowed]
        self._first_aim = self._first_aim or goal.floors
        _log.debug("aiming at %s", ", ".join(map(str, goal.requirements)) or "any releases")
        result = _first_that_works(self._attempts(allowed), goal)
        if isinstance(result, Choice):
            return result
        found = self._named.goal(others, target) if others else None
        next_goal = found if isinstance(found, Goal) else None
        # A package whose older releases are for the other builds goes no further back than those.
        older = next_goal.floors.items() if next_goal else ()
        lowest = {name: floor for name, floor in older if floor < goal.floors.get(name, floor)}
        while lowered := goal.lowered(lowest, result):
            if result:
                moved = (n for n, floor in goal.floors.items() if lowered.floors.get(n) != floor)
                self._held_back = dict.fromkeys(moved, result) | self._held_back
            goal, result = lowered, _first_that_works(self._attempts(allowed), lowered)
            if isinstance(result, Choice):
                return result
        if next_goal and (choice := self._newest_that_works(next_goal, others, target)):
            return choice
        if goal.floors:
            result = _first_that_works(self._attempts(allowed), replace(goal, floors={}))
        return result if isinstance(result, Choice) else None

    def _if_no_torch_helps(self, candidates: list[Candidate]) -> OtherPython | None:
        """A misspelt name fails beside every torch, so refuse it at once, or change the Python."""
        target = candidates[0].target
        required = (r for r in self._request.required_on(target) if name_of(r) != "torch")
        result = self._named.resolve(target, *required)
        if isinstance(result, Resolved):
            return None
        if any(map(result.mentions, ("torch", *self._matrix.follow_torch))):
            return None
        if python := self._named.python_that_resolves(candidates):
            return OtherPython(python)
        where = f"for Python {target.python}"
        raise BrokenError(refusals.for_unsolvable(result, self._request, where))

    def _attempts(self, candidates: list[Candidate]) -> Iterator[tuple[_Attempt, Candidate]]:
        existing, kept = self._existing, self._kept
        is_kept = kept and kept.build in (candidate.build for candidate in candidates)
        stays = is_kept and not self._has_a_source_back
        if existing and kept and stays and "torch" not in existing.upgrading:
            yield from (
                (self._one.with_all_defaults, c) for c in self._ways_to_keep(kept, existing)
            )
        for tier in self._ranking.tiers(candidates):
            # An older torch or a lower CUDA that takes the whole stack beats one that does not.
            for attempt in (self._one.with_all_defaults, self._one.with_what_fits):
                for _, group in groupby(tier, lambda c: cuda_rank(c, self._request, self._matrix)):
                    equals = list(group)
                    compiled = self._one.compiled(equals[0])
                    for pool in (self._one.finder.candidates(equals, compiled, kept), equals):
                        yield from ((attempt, candidate) for candidate in pool)

    def _ways_to_keep(self, kept: Candidate, existing: ExistingLock) -> Iterator[Candidate]:
        """Yield the locked torch, first with the lock's own wheels, which need no source."""
        compiled = self._one.compiled(kept)
        names = set(map(name_of, compiled))
        own = {name: links for name, links in kept.prebuilt.items() if name in names}
        if own.keys() == names or existing.is_settled:
            yield replace(kept, prebuilt=own)
        for name in names:
            self._catalog.ask_ahead(name, [kept.build])
        found = self._one.finder.wheels(kept, compiled, own)
        found = {name: links for name, links in found.items() if links}
        newly_required = self._request.required_names - existing.versions.keys()
        if (names - found.keys()).isdisjoint(newly_required):
            yield replace(kept, prebuilt=found)

    def _nearer_cuda(self, chosen: Candidate, candidates: list[Candidate]) -> PassedOver | None:
        """The best build for a higher CUDA, if it gave way because this one takes more."""
        ranking = self._ranking
        higher = (c for c in candidates if c.build.cuda > chosen.build.cuda)
        rivals = (c for c in higher if ranking.runs_here(c) >= ranking.runs_here(chosen))
        # One that was tried says more than one that its source may lack.
        best = max(rivals, key=lambda c: c.build.full_version in self._one.failures, default=None)
        if best is None or self._request.cuda is None:
            return None
        lost = (rule for n, rule in ranking.losses(best).items() if n not in ranking.losses(chosen))
        why = next(lost, None) or self._one.failures.get(best.build.full_version)
        return PassedOver(best.build, why) if why else None

    def _limiting_driver(self, chosen: Candidate, best: Candidate) -> Version | None:
        driver, runs_here = self._ranking.driver, self._ranking.runs_here
        is_limited = chosen != self._kept and runs_here(chosen) and not runs_here(best)
        return driver.version if driver and is_limited else None


def _first_that_works(
    attempts: Iterable[tuple[_Attempt, Candidate]], goal: Goal
) -> Choice | Failure | None:
    """Return the first choice, or else the most telling failure."""
    failures = []
    for attempt, candidate in attempts:
        result = attempt(candidate, goal)
        if isinstance(result, Choice):
            return result
        failures += [result] if result else []
    return min(failures, key=lambda failure: isinstance(failure, Unsolvable), default=None)


def _on_python(candidate: Candidate, python: Release) -> Candidate:
    has_it = python in candidate.build.pythons
    return (
        replace(candidate, target=replace(candidate.target, python=python)) if has_it else candidate
    )
