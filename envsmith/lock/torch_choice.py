"""Choose the torch to lock: solve beside each candidate in turn, until one takes the packages.

What the user names is required. The default packages are optional, and one may be left out.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.matrix import TorchBuild
from envsmith.compat.rules import Conflict, Stack
from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.lock import refusals
from envsmith.lock.existing import ExistingLock
from envsmith.lock.ranking import PrebuiltFinder, Ranking
from envsmith.lock.source_builds import ToolkitChooser
from envsmith.model.request import Request, name_of, pinned_version, public
from envsmith.model.target import Release
from envsmith.resolve.candidates import Candidate, cuda_rank
from envsmith.resolve.failures import BrokenRule, FailedCheck, Failure, Unsolvable
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.resolve.solver import Policy, Solution, Solver
from envsmith.resolve.state import SearchTooLongError

_ERRORS_OF_A_RELEASE = ("package-api-mismatch", "package-damaged", "undefined-symbol")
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

    solution: Solution
    # The default packages that it lacks, with the reasons.
    left_out: Mapping[str, str]
    # A build that is nearer to --cuda, and does not take the whole stack.
    nearer_cuda: PassedOver | None = None
    # This machine's driver, if the best torch would not have run on it.
    limiting_driver: Version | None = None
    # For each torch whose stack failed the checks, the error.
    rejected: Mapping[Version, Finding] = field(default_factory=dict)

    @classmethod
    def of(cls, solution: Solution, not_asked_for: Mapping[str, str]) -> Choice:
        """Make a choice. A package that another one brought in does not count as left out."""
        locked = solution.stack.versions
        return cls(solution, {n: why for n, why in not_asked_for.items() if n not in locked})


_Attempt = Callable[[Candidate], Choice | None]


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
        self._rejected: dict[Version, Finding] = {}
        # Rules that a requirement overruled, and that the checks then confirmed.
        self._confirmed_rules: list[Conflict] = []
        # No newer torch goes with what is required.
        self._newest_torch: Version | None = None
        self._has_warned = False

    def choose(self, candidates: list[Candidate]) -> Choice | OtherPython:
        if self._existing:
            self._kept = self._existing.candidate(candidates, self._request, self._matrix)
            lacked = self._existing.lock.unreachable
            self._catalog.try_again(lacked, candidates[0].build)
            self._has_a_source_back = any(
                s not in self._solver.state.failed_sources for s in lacked
            )
        try:
            return self._first_that_works(candidates)
        except SearchTooLongError:
            message = "every set that was tried has an error in its files, and the search gave up"
            gave_up = finding("requirement-conflict", message, fix="Pin the package that fails.")
            raise BrokenError(*list(self._rejected.values())[:1], gave_up) from None

    def _first_that_works(self, candidates: list[Candidate]) -> Choice | OtherPython:
        is_first = True
        for attempt, candidate in self._attempts(candidates):
            if not self._is_possible(candidate):
                _log.debug("passing over %s, which cannot work", candidate.build)
                continue
            if choice := attempt(candidate):
                return replace(
                    choice,
                    nearer_cuda=self._nearer_cuda(candidate, candidates),
                    limiting_driver=self._limiting_driver(candidate, candidates[0]),
                    rejected=self._rejected,
                )
            if is_first and (other := self._try_without_torch(candidate)):
                return other
            is_first = False
        raise BrokenError(self._why_none_works(candidates))

    def _attempts(self, candidates: list[Candidate]) -> Iterator[tuple[_Attempt, Candidate]]:
        existing, kept = self._existing, self._kept
        if existing and kept and not self._has_a_source_back and "torch" not in existing.upgrading:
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

    def _is_possible(self, candidate: Candidate) -> bool:
        build = candidate.build
        if self._newest_torch and build.version > self._newest_torch:
            return False
        if any(rule in self._ranking.losses(candidate).values() for rule in self._confirmed_rules):
            return False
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
        # Left alone, the resolver would take the last release with a wheel, however old.
        overlay.add_sdists(
            self._catalog.newest_as_source(self._request.required_on(target)), target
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
        return [*self._request.required_on(candidate.target), *map(Requirement, tools)]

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

    def _with_all_defaults(self, candidate: Candidate) -> Choice | None:
        self._announce(candidate)
        defaults, left_out = self._defaults_to_try(candidate)
        required = self._required(candidate)
        policy = Policy(accepts_warnings_about=set(map(name_of, required)))
        result = self._solver.solve([*required, *defaults], *self._beside(candidate), policy)
        if isinstance(result, Solution):
            return Choice.of(result, left_out)
        self._failures[candidate.build.full_version] = result
        if isinstance(result, FailedCheck):
            error = self._rejected[candidate.build.full_version] = result.error
            # Neither another torch nor a smaller stack helps the user's own packages.
            movable = {"torch", "triton", *map(name_of, defaults)}
            if error.cause in _ERRORS_OF_A_RELEASE and movable.isdisjoint(error.packages):
                raise BrokenError(error)
            if error.cause == "cuda-library-missing":
                blamed = self._request.required_names.intersection(error.packages)
                losses = self._ranking.losses(candidate).items()
                self._confirmed_rules += [rule for name, rule in losses if name in blamed]
        return None

    def _with_what_fits(self, candidate: Candidate) -> Choice | None:
        defaults, left_out = self._defaults_to_try(candidate)
        prebuilt = [r for r in defaults if name_of(r) in candidate.prebuilt]
        requirements = [*self._required(candidate), *prebuilt]
        solution = self._solver.solve(requirements, *self._beside(candidate), Policy())
        if not isinstance(solution, Solution):
            return None
        start, resolver = self._beside(candidate)
        policy = Policy(accepts_warnings_about=solution.stack.versions)
        for requirement in (r for r in defaults if r not in prebuilt):
            name = name_of(requirement)
            result = self._solver.solve([*requirements, requirement], start, resolver, policy)
            if isinstance(result, Solution):
                solution, requirements = result, [*requirements, requirement]
            elif isinstance(result, FailedCheck):
                left_out[name] = result.error.message
            else:
                left_out[name] = f"no release of it fits the rest; --with {name} shows why"
        return Choice.of(solution, left_out)

    def _try_without_torch(self, candidate: Candidate) -> OtherPython | None:
        """A misspelt name fails beside every torch, and an old pin beside every new one.

        So ask once what the required packages allow, and do not try them all.
        """
        resolver, target = self._plain_resolver(), candidate.target
        required = [r for r in self._required(candidate) if not _is_tied_to_one_torch(r)]
        result = resolver.resolve(target, required)
        if isinstance(result, Unsolvable):
            if any(map(result.mentions, ("torch", *self._matrix.follow_torch))):
                return None
            if other := self._another_python(candidate, required):
                return other
            where = f"for Python {target.python}"
            raise BrokenError(refusals.for_unsolvable(result, self._request, where))
        if torch := next((p.version for p in result.packages if p.name == "torch"), None):
            newer = Requirement(f"torch>{torch.public}")
            is_too_new = isinstance(resolver.resolve(target, [newer, *required]), Unsolvable)
            if is_too_new and isinstance(resolver.resolve(target, [newer]), Resolved):
                _log.debug("the required packages allow no torch after %s", torch)
                self._newest_torch = torch
        return None

    def _plain_resolver(self) -> Resolver:
        return replace(self._resolver, overlay=Overlay(self._catalog))

    def _another_python(
        self, candidate: Candidate, required: list[Requirement]
    ) -> OtherPython | None:
        """Look for a Python for which the required packages resolve."""
        if self._request.python or self._request.resolver:
            return None
        others = (Release(3, candidate.target.python.minor + step) for step in (-1, 1, -2, -3, 2))
        for python in filter(self._request.allows_python, others):
            target = replace(candidate.target, python=python)
            if isinstance(self._plain_resolver().resolve(target, required), Resolved):
                return OtherPython(python)
        return None

    def _why_none_works(self, candidates: list[Candidate]) -> Finding:
        """Explain the failure. A broken rule says more than a conflict, so it is preferred."""
        first: Finding | None = None
        for candidate in list(filter(self._is_possible, candidates)) or candidates[:1]:
            required = self._required(candidate)
            result = self._solver.solve(
                required, *self._beside(candidate), Policy(names_rules=True)
            )
            if isinstance(result, FailedCheck):
                return result.error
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


def _is_tied_to_one_torch(requirement: Requirement) -> bool:
    pin = pinned_version(requirement)
    return name_of(requirement) == "torch" or bool(pin and pin.local)
