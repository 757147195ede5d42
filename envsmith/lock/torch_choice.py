"""Choose the torch to lock: solve beside each candidate in turn, until one takes the packages.

What the user names is required, at the release that uv would give if any torch takes that. The
default packages are optional, and one may be left out.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.matrix import TorchBuild
from envsmith.compat.rules import Conflict, Stack
from envsmith.errors import BrokenError, InterruptedSearch
from envsmith.findings import Finding, finding
from envsmith.lock import refusals
from envsmith.lock.existing import ExistingLock
from envsmith.lock.lessons import Lessons
from envsmith.lock.named import Goal, NamedPackages
from envsmith.lock.ranking import PrebuiltFinder, Ranking
from envsmith.lock.source_builds import ToolkitChooser
from envsmith.model.request import Request, name_of, public
from envsmith.model.target import Release, Target
from envsmith.resolve.candidates import Candidate, cuda_rank
from envsmith.resolve.failures import BrokenRule, FailedCheck, Failure, Unsolvable
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.resolve.solver import Policy, Solution, Solver
from envsmith.resolve.state import SearchTooLongError
from envsmith.util.parallel import once

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OtherPython:
    """The required packages resolve only for this Python, so the choice must start again."""

    python: Release


@dataclass(frozen=True)
class PassedOver:
    """A torch that was not chosen, and the rule or failure that counted against it."""

    build: TorchBuild
    why: Conflict | Failure


@dataclass(frozen=True)
class Choice:
    """The set to lock, and what the lock's notes must say of the way to it."""

    build: TorchBuild
    solution: Solution
    # The default packages that it lacks, with the reasons.
    left_out: Mapping[str, str]
    # A build that is nearer to --cuda, and does not take the whole stack.
    nearer_cuda: PassedOver | None = None
    # This machine's driver, if the best torch would not have run on it.
    limiting_driver: Version | None = None
    # Why each torch that was tried did not take the whole stack.
    failures: Mapping[Version, Failure] = field(default_factory=dict)
    goal: Goal = field(default_factory=Goal)
    # What made each named package give up the release that uv would give.
    held_back: Mapping[str, Failure] = field(default_factory=dict)

    @classmethod
    def of(
        cls, candidate: Candidate, solution: Solution, not_asked_for: Mapping[str, str]
    ) -> Choice:
        """Make a choice. A package that another one brought in does not count as left out."""
        locked = solution.stack.versions
        return cls(
            candidate.build,
            solution,
            {n: why for n, why in not_asked_for.items() if n not in locked},
        )


_Attempt = Callable[[Candidate], Choice | Failure | None]


class TorchChooser:
    """Tries the torch builds in order, and remembers why each one failed."""

    def __init__(
        self,
        ranking: Ranking,
        solver: Solver,
        resolver: Resolver,
        toolkits: ToolkitChooser,
        existing: ExistingLock | None,
        *,
        starts_from_tested_pins: bool,
    ) -> None:
        """`resolver` has an empty overlay. Each candidate gets a copy with its own."""
        self._request, self._matrix, self._catalog = ranking.request, solver.matrix, solver.catalog
        self._ranking, self._solver, self._toolkits = ranking, solver, toolkits
        self._resolver = _with_default_lower_bounds(resolver, self._request)
        self._existing, self._starts_from_tested_pins = existing, starts_from_tested_pins
        self._finder = PrebuiltFinder(self._request, self._catalog)
        # The existing lock's torch, and whether a source that it lacked now answers.
        self._kept: Candidate | None = None
        self._has_a_source_back = False
        # Why each torch did not take the whole stack.
        self._failures: dict[Version, Failure] = {}
        self._has_warned = False
        kept_pins = existing.versions if existing else {}
        self.named = NamedPackages(self._request, replace(self._resolver, preferred=kept_pins))
        self._lessons = Lessons(self.named, ranking)
        # The releases that are aimed at, and the lower bounds that are still in force.
        self._goal, self._floors = Goal(), dict[str, Version]()
        self._held_back: dict[str, Failure] = {}

    def choose(self, candidates: list[Candidate]) -> Choice | OtherPython:
        if self._existing:
            self._kept = self._existing.candidate(candidates, self._request, self._matrix)
            lacked = self._existing.lock.unreachable
            self._catalog.try_again(lacked, candidates[0].build)
            self._has_a_source_back = any(
                s not in self._solver.state.failed_sources for s in lacked
            )
        try:
            choice = self._as_it_is() or self._search(candidates)
        except SearchTooLongError:
            raise BrokenError(*refusals.for_giving_up(self._solver.state, self._request)) from None
        except KeyboardInterrupt:
            found = refusals.best_so_far(self._solver.state, self._request)
            raise InterruptedSearch(*found) from None
        if isinstance(choice, OtherPython):
            return choice
        stack = choice.solution.stack
        chosen = next(c for c in candidates if c.build == choice.build)
        return replace(
            choice,
            nearer_cuda=self._nearer_cuda(replace(chosen, target=stack.target), candidates),
            limiting_driver=self._limiting_driver(
                replace(chosen, target=stack.target), candidates[0]
            ),
            failures=self._failures,
            goal=self._goal,
            held_back=self._held_back,
        )

    def _as_it_is(self) -> Choice | None:
        """The existing lock, if nothing about it has been changed and it still passes."""
        existing, kept = self._existing, self._kept
        if not (existing and kept and existing.is_settled):
            return None
        leading = set(existing.lock.named) - self.named.follow_torch
        self._floors = {name: public(existing.versions[name]) for name in sorted(leading)}
        self._goal = Goal(self._floors, packages=frozenset(existing.versions))
        ways = ((self._with_all_defaults, way) for way in self._ways_to_keep(kept, existing))
        choice = self._first_that_works(ways)
        return choice if isinstance(choice, Choice) else None

    def _search(self, candidates: list[Candidate]) -> Choice | OtherPython:
        if python := self.named.python_for_the_newest(candidates):
            return OtherPython(python)
        target = (self._kept or candidates[0]).target
        goal = self.named.goal(candidates, target)
        if isinstance(goal, Unsolvable):
            if other := self._if_no_torch_helps(candidates):
                return other
            goal = Goal()
        elif goal.floors and self._kept:
            candidates = [_on_python(candidate, target.python) for candidate in candidates]
        if choice := self._newest_that_works(goal, candidates, target):
            return choice
        if not goal.packages and (other := self._if_no_torch_helps(candidates)):
            return other
        raise BrokenError(
            self._why_none_works([c for c in candidates if goal.admits(c.build)] or candidates)
        )

    def _newest_that_works(
        self, goal: Goal, candidates: list[Candidate], target: Target
    ) -> Choice | None:
        """Try the builds that the goal allows, and let packages go back only as they must."""
        allowed = [candidate for candidate in candidates if goal.admits(candidate.build)]
        others = [candidate for candidate in candidates if candidate not in allowed]
        _log.debug("aiming at %s, beside %d torch builds", _listed(goal.floors), len(allowed))
        if not allowed:  # Only a build from another source is allowed, or none.
            goal, allowed, others = Goal(), others, []
        next_best = once(lambda: self.named.goal(others, target) if others else Unsolvable())
        floors = dict(goal.floors)
        while True:
            self._goal, self._floors = goal, floors
            result = self._first_that_works(self._attempts(allowed))
            if isinstance(result, Choice):
                return result
            # No package goes further back beside these builds than it would beside the others.
            lowest = after.floors if isinstance(after := next_best(), Goal) else {}
            movable = [n for n, floor in floors.items() if n not in lowest or lowest[n] < floor]
            if not movable:
                break
            blamed = [name for name in movable if result and result.mentions(name)] or movable
            if result:
                self._held_back = dict.fromkeys(blamed, result) | self._held_back
            floors = {n: v for n, v in floors.items() if n not in blamed}
            floors |= {name: lowest[name] for name in blamed if name in lowest}
        if isinstance(after, Goal) and (choice := self._newest_that_works(after, others, target)):
            return choice
        self._goal, self._floors = goal, {}
        result = self._first_that_works(self._attempts(allowed)) if floors else None
        return result if isinstance(result, Choice) else None

    def _first_that_works(
        self, attempts: Iterable[tuple[_Attempt, Candidate]]
    ) -> Choice | Failure | None:
        """Return the first choice, or else the most telling failure."""
        failures = []
        for attempt, candidate in attempts:
            result = attempt(candidate) if self._is_on_a_source(candidate) else None
            if isinstance(result, Choice):
                return result
            failures += [result] if result else []
        return min(failures, key=lambda failure: isinstance(failure, Unsolvable), default=None)

    def _attempts(self, candidates: list[Candidate]) -> Iterator[tuple[_Attempt, Candidate]]:
        existing, kept = self._existing, self._kept
        is_kept = kept and kept.build in (candidate.build for candidate in candidates)
        stays = is_kept and not self._has_a_source_back
        if existing and kept and stays and "torch" not in existing.upgrading:
            yield from ((self._with_all_defaults, c) for c in self._ways_to_keep(kept, existing))
        for tier in self._ranking.tiers(candidates):
            # An older torch or a lower CUDA that takes the whole stack beats one that does not.
            for attempt in (self._with_all_defaults, self._with_what_fits):
                for _, group in groupby(tier, lambda c: cuda_rank(c, self._request, self._matrix)):
                    equals = list(group)
                    compiled = self._compiled(equals[0])
                    for pool in (self._finder.candidates(equals, compiled, kept), equals):
                        yield from ((attempt, candidate) for candidate in pool)

    def _nearer_cuda(self, chosen: Candidate, candidates: list[Candidate]) -> PassedOver | None:
        """The best build for a higher CUDA, if it gave way because this one takes more."""
        ranking = self._ranking
        higher = (c for c in candidates if c.build.cuda > chosen.build.cuda)
        rivals = (c for c in higher if ranking.runs_here(c) >= ranking.runs_here(chosen))
        # One that was tried says more than one that its source may lack.
        best = max(rivals, key=lambda c: c.build.full_version in self._failures, default=None)
        if best is None or self._request.cuda is None:
            return None
        lost = (rule for n, rule in ranking.losses(best).items() if n not in ranking.losses(chosen))
        why = next(lost, None) or self._failures.get(best.build.full_version)
        return PassedOver(best.build, why) if why else None

    def _limiting_driver(self, chosen: Candidate, best: Candidate) -> Version | None:
        driver, runs_here = self._ranking.driver, self._ranking.runs_here
        is_limited = chosen != self._kept and runs_here(chosen) and not runs_here(best)
        return driver.version if driver and is_limited else None

    def _ways_to_keep(self, kept: Candidate, existing: ExistingLock) -> Iterator[Candidate]:
        """Yield the locked torch, first with the lock's own wheels, which need no source."""
        compiled = self._compiled(kept)
        names = set(map(name_of, compiled))
        own = {name: links for name, links in kept.prebuilt.items() if name in names}
        if own.keys() == names or existing.is_settled:
            yield replace(kept, prebuilt=own)
        for name in names:
            self._catalog.ask_ahead(name, [kept.build])
        found = self._finder.wheels(kept, compiled, own)
        found = {name: links for name, links in found.items() if links}
        newly_required = self._request.required_names - existing.versions.keys()
        if (names - found.keys()).isdisjoint(newly_required):
            yield replace(kept, prebuilt=found)

    def _is_on_a_source(self, candidate: Candidate) -> bool:
        build = candidate.build
        is_named = any(r.url and name_of(r) == "torch" for r in self._required(candidate))
        is_kept = self._existing and self._existing.has_torch_of(candidate)
        if build.variant is None or is_named or is_kept:
            return True
        return self._catalog.has_torch(build, candidate.target)

    def _beside(self, candidate: Candidate) -> tuple[Stack, Resolver]:
        """Return the starting stack and the resolver for one torch."""
        existing, target = self._existing, candidate.target
        overlay = Overlay(
            self._catalog,
            candidate.build.variant,
            candidate.prebuilt,
            existing.links if existing and existing.has_torch_of(candidate) else {},
            is_as_locked=bool(existing and existing.is_settled),
        )
        start = replace(candidate.stack, elsewhere=overlay.from_pytorch)
        if self._request.toolkit:
            toolkit = self._toolkits.choose(candidate.build.cuda, target.machine)
            start = replace(start, nvcc=toolkit.release)
        return start, replace(self._resolver, overlay=overlay, preferred=self._preferred(candidate))

    def _preferred(self, candidate: Candidate) -> dict[str, Version]:
        existing, pins = self._existing, dict[str, Version]()
        names = self._request.required_names
        tested = self._matrix.nearest_tested(candidate.build, candidate.target, names)
        if tested and self._starts_from_tested_pins:
            pins |= tested.versions
        if existing is None:
            return pins
        is_same = public(existing.lock.versions["torch"]) == candidate.build.version
        # Pins that suited a stopgap torch would hold the real one's stack back.
        if is_same or (self._kept and not self._has_a_source_back):
            pins |= existing.versions
        return {name: pin for name, pin in pins.items() if name not in existing.upgrading}

    def _required(self, candidate: Candidate) -> list[Requirement]:
        tools = [name for name in self._matrix.defaults.tools if name not in self._request.without]
        for sdist in self._matrix.sdists.values():
            if sdist.ops and self._request.deepspeed_ops:
                tools += [sdist.name, *sdist.ops.requires]
        floors = (f"{name}>={version}" for name, version in self._floors.items())
        return [*self._request.required_on(candidate.target), *map(Requirement, (*floors, *tools))]

    def _defaults(self, candidate: Candidate) -> list[Requirement]:
        required = set(map(name_of, self._required(candidate)))
        defaults = () if self._request.listing else self._matrix.defaults.optional_packages
        return [requirement for requirement in defaults if name_of(requirement) not in required]

    def _compiled(self, candidate: Candidate) -> list[Requirement]:
        """The requirements for which a prebuilt wheel is worth looking for."""
        defaults = (r for r in self._defaults(candidate) if not self._why_left_out(r, candidate))
        required = self._required(candidate)
        names = self._matrix.prebuilt.keys() - {name_of(r) for r in required if r.url}
        return [r for r in (*required, *defaults) if name_of(r) in names]

    def _defaults_to_try(self, candidate: Candidate) -> tuple[list[Requirement], dict[str, str]]:
        """Return the default packages worth trying, and why each other one is left out."""
        worth_trying, left_out = [], {}
        for requirement in self._defaults(candidate):
            name = name_of(requirement)
            if reason := self._why_left_out(requirement, candidate):
                left_out[name] = reason
            elif name in self._matrix.prebuilt and name not in candidate.prebuilt:
                left_out[name] = self._finder.why_none(name)
            else:
                worth_trying.append(requirement)
        return worth_trying, left_out

    def _why_left_out(self, requirement: Requirement, candidate: Candidate) -> str | None:
        name, existing = name_of(requirement), self._existing
        if name in self._request.without:
            return f"left out by --without {name}"
        if existing and existing.is_settled and name in existing.lock.left_out:
            return existing.lock.left_out[name]
        if name == "triton" and candidate.build.triton is None:
            return f"no release of it goes with torch {candidate.build.version}"
        rule = self._ranking.losses(candidate).get(name)
        return rule.reason if rule else None

    def _announce(self, candidate: Candidate) -> None:
        """Say which torch is tried, and warn of an old driver before anything is downloaded."""
        progress, driver = self._catalog.progress, self._ranking.driver
        progress.step(f"Resolving around {candidate.build}")
        need = driver and driver.unmet_need(candidate.stack, self._matrix)
        if driver and need and not self._has_warned and candidate != self._kept:
            self._has_warned = True
            warning = driver.warning("Its stack", need)
            progress.step(f"{warning.message}. {warning.fix}")

    def _solve(
        self, candidate: Candidate, defaults: Sequence[Requirement], policy: Policy
    ) -> Solution | Failure | None:
        """Solve for the required packages and these, unless that is known to fail."""
        requirements = [*self._required(candidate), *defaults]
        if self._lessons.rules_out(requirements, candidate):
            _log.debug("passing over %s, which would fail like an earlier one", candidate.build)
            return None
        # A newer release is not worth a torch beside which a rule expects it to fail.
        if lost := [r for n, r in self._ranking.losses(candidate).items() if n in self._floors]:
            return BrokenRule(lost[0], candidate.stack)
        self._announce(candidate)
        result = self._solver.solve(requirements, *self._beside(candidate), policy)
        if not isinstance(result, Solution):
            self._catalog.progress.step(f"Rejected {candidate.build}: {result.reason}")
            optional = set(map(name_of, defaults)) - self._goal.packages
            self._lessons.learn(requirements, optional, candidate, result)
        return result

    def _with_all_defaults(self, candidate: Candidate) -> Choice | Failure | None:
        defaults, left_out = self._defaults_to_try(candidate)
        needed = {*map(name_of, self._required(candidate)), *self._goal.packages}
        result = self._solve(candidate, defaults, Policy(accepts_warnings_about=needed))
        if isinstance(result, Solution):
            return Choice.of(candidate, result, left_out)
        if result:
            self._failures[candidate.build.full_version] = result
        return result

    def _with_what_fits(self, candidate: Candidate) -> Choice | Failure | None:
        defaults, left_out = self._defaults_to_try(candidate)
        prebuilt = [r for r in defaults if name_of(r) in candidate.prebuilt]
        solution = self._solve(candidate, prebuilt, Policy())
        if not isinstance(solution, Solution):
            return solution
        requirements = [*self._required(candidate), *prebuilt]
        start, resolver = self._beside(candidate)
        policy = Policy(accepts_warnings_about=solution.stack.versions)
        for requirement in (r for r in defaults if r not in prebuilt):
            name = name_of(requirement)
            try:
                result = self._solver.solve([*requirements, requirement], start, resolver, policy)
            except SearchTooLongError:
                left_out[name] = f"the search ran out before it; --with {name} puts it first"
                continue
            if isinstance(result, Solution):
                solution, requirements = result, [*requirements, requirement]
            elif isinstance(result, FailedCheck):
                left_out[name] = result.error.message
            else:
                left_out[name] = f"no release of it fits the rest; --with {name} shows why"
        return Choice.of(candidate, solution, left_out)

    def _if_no_torch_helps(self, candidates: list[Candidate]) -> OtherPython | None:
        """A misspelt name fails beside every torch, so refuse it at once, or change the Python."""
        target = candidates[0].target
        required = (r for r in self._request.required_on(target) if name_of(r) != "torch")
        result = self.named.resolve(target, *required)
        if isinstance(result, Resolved):
            return None
        if any(map(result.mentions, ("torch", *self._matrix.follow_torch))):
            return None
        if python := self.named.python_that_resolves(candidates):
            return OtherPython(python)
        where = f"for Python {target.python}"
        raise BrokenError(refusals.for_unsolvable(result, self._request, where))

    def _why_none_works(self, candidates: list[Candidate]) -> Finding:
        """Explain the failure. A broken rule says more than a conflict, so it is preferred."""
        first: Finding | None = None
        self._floors = {}
        available = list(filter(self._is_on_a_source, candidates)) or candidates[:1]
        for candidate in available:
            required = self._required(candidate)
            if first and self._lessons.rules_out(required, candidate):
                continue
            result = self._solver.solve(
                required, *self._beside(candidate), Policy(names_rules=True)
            )
            if isinstance(result, FailedCheck):
                return refusals.for_error(result.error)
            if isinstance(result, BrokenRule):
                return refusals.for_rule(result, self._request)
            if isinstance(result, Unsolvable) and first is None:
                first = refusals.for_unsolvable(result, self._request, f"beside {candidate.build}")
        return first or finding("requirement-conflict", "no set obeys the matrix's rules")


def _with_default_lower_bounds(resolver: Resolver, request: Request) -> Resolver:
    """Add the matrix's lower bounds, unless the user asks for an older release."""
    listing = resolver.listing
    own = (*request.requirements, *listing.constraints)

    def is_overruled(bound: Requirement) -> bool:
        named = (r for r in own if name_of(r) == name_of(bound))
        return any(r.url or (r.specifier & bound.specifier).is_unsatisfiable() for r in named)

    bounds = [
        b for b in resolver.overlay.catalog.matrix.defaults.lower_bounds if not is_overruled(b)
    ]
    return replace(resolver, listing=replace(listing, constraints=(*listing.constraints, *bounds)))


def _on_python(candidate: Candidate, python: Release) -> Candidate:
    has_it = python in candidate.build.pythons
    return (
        replace(candidate, target=replace(candidate.target, python=python)) if has_it else candidate
    )


def _listed(versions: Mapping[str, Version]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items()) or "any releases"
