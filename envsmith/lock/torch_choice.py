"""Choose among the candidates: what the user names is required, the default stack is wanted."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.matrix import Matrix, TorchBuild
from envsmith.compat.rules import Conflict
from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.lock.cuda_toolkit import ToolkitChooser
from envsmith.lock.existing import Previous
from envsmith.lock.ranking import Ranking
from envsmith.model.request import Listing, Request, name_of, pinned_version, public
from envsmith.model.target import Release
from envsmith.resolve.candidates import Candidate, cuda_rank
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.overlay import UNSTATED_REQUIREMENTS, Overlay
from envsmith.resolve.prebuilt import PrebuiltFinder
from envsmith.resolve.problem import Resolver, Unsolvable
from envsmith.resolve.resolution import Resolution, Resolved
from envsmith.resolve.search import Blocked, Rejected, Search, Solution
from envsmith.resolve.verify import Inspector, SearchTooLongError

_FAULTS_OF_A_RELEASE = ("package-api-mismatch", "package-damaged", "undefined-symbol")


class OtherPythonError(Exception):
    """What is required resolves only for this Python, so the choice must start again."""

    def __init__(self, python: Release) -> None:
        self.python = python


@dataclass(frozen=True)
class PassedOver:
    build: TorchBuild
    reason: str


@dataclass(frozen=True)
class Choice:
    solution: Solution
    left_out: Mapping[str, str]
    # A build that is nearer to --cuda, and does not take the whole stack.
    nearer_cuda: PassedOver | None = None
    # This machine's driver, if the best torch would not have run on it.
    limiting_driver: Version | None = None

    @classmethod
    def of(cls, solution: Solution, not_asked_for: Mapping[str, str]) -> Choice:
        """Another package may have brought in one that was not asked for."""
        locked = solution.stack.versions
        return cls(solution, {n: why for n, why in not_asked_for.items() if n not in locked})


@dataclass
class Chooser:
    request: Request
    suppliers: Catalog
    resolver: Resolver
    inspector: Inspector
    toolkits: ToolkitChooser
    ranking: Ranking
    previous: Previous | None = None
    # Whether to start from the pins of a proved stack.
    is_seeded: bool = True
    # For each torch that was passed over, the fault that its stack's files showed.
    rejections: dict[Version, Finding] = field(default_factory=dict)
    _why_not_whole: dict[Version, str] = field(default_factory=dict)
    # The reasons of the rules that a requirement overruled, and that the checks then bore out.
    _borne_out: set[str] = field(default_factory=set)
    _kept: Candidate | None = None
    # No newer torch goes with what is required.
    _newest_torch: Version | None = None
    _has_tried_alone: bool = False
    _has_warned: bool = False
    _has_a_source_back: bool = False

    def __post_init__(self) -> None:
        self.matrix: Matrix = self.suppliers.matrix
        self._finder = PrebuiltFinder(self.request, self.suppliers)

    def choose(self, candidates: list[Candidate]) -> Choice:
        if self.previous:
            self._kept = self.previous.candidate(candidates, self.request, self.matrix)
            missed = self.previous.lock.unreachable
            self.suppliers.try_again(missed, candidates[0].build)
            self._has_a_source_back = not self.suppliers.down.keys() >= set(missed)
        try:
            for attempt, candidate in self._attempts(candidates):
                if self._is_possible(candidate):
                    if choice := attempt(candidate):
                        return replace(
                            choice,
                            nearer_cuda=self._nearer_cuda(candidate, candidates),
                            limiting_driver=self._limiting_driver(candidate, candidates[0]),
                        )
                    self._try_alone(candidate)
            raise BrokenError(self._explain(candidates))
        except SearchTooLongError:
            message = "every set that was tried has a fault in its files, and the search gave up"
            gave_up = finding("requirement-conflict", message, fix="Pin the package at fault.")
            raise BrokenError(*list(self.rejections.values())[:1], gave_up) from None

    def _attempts(
        self, candidates: list[Candidate]
    ) -> Iterator[tuple[Callable[[Candidate], Choice | None], Candidate]]:
        kept, upgrading = self._kept, self.previous.upgrading if self.previous else ()
        if kept and not self._has_a_source_back and "torch" not in upgrading:
            yield from ((self._with_all_wanted, way) for way in self._ways_to_keep(kept))
        for tier in self.ranking.tiers(candidates):
            # An older torch or a lower CUDA that takes the whole stack beats one that does not.
            for attempt in (self._with_all_wanted, self._with_what_fits):
                for _, group in groupby(tier, lambda c: cuda_rank(c, self.request, self.matrix)):
                    equals = list(group)
                    compiled = self._compiled(equals[0])
                    for pool in (self._finder.candidates(equals, compiled, kept), equals):
                        yield from ((attempt, candidate) for candidate in pool)

    def _nearer_cuda(self, chosen: Candidate, candidates: list[Candidate]) -> PassedOver | None:
        """The best build for a higher CUDA, if it gave way because this one takes more."""
        ranking = self.ranking
        higher = (c for c in candidates if c.build.cuda > chosen.build.cuda)
        rivals = (c for c in higher if ranking.runs_here(c) >= ranking.runs_here(chosen))
        # One that was tried says more than one that its source may lack.
        best = max(rivals, key=lambda c: c.build.full_version in self._why_not_whole, default=None)
        if best is None or self.request.cuda is None:
            return None
        lost = (why for n, why in ranking.losses(best).items() if n not in ranking.losses(chosen))
        reason = next(lost, None) or self._why_not_whole.get(best.build.full_version)
        return PassedOver(best.build, reason) if reason else None

    def _limiting_driver(self, chosen: Candidate, best: Candidate) -> Version | None:
        driver, runs_here = self.ranking.driver, self.ranking.runs_here
        is_limited = chosen != self._kept and runs_here(chosen) and not runs_here(best)
        return driver.version if driver and is_limited else None

    def _ways_to_keep(self, kept: Candidate) -> Iterator[Candidate]:
        """First with the lock's own wheels, for which no source need be asked."""
        assert self.previous
        compiled = self._compiled(kept)
        names = set(map(name_of, compiled))
        own = {name: links for name, links in kept.prebuilt.items() if name in names}
        if own.keys() == names or self.previous.is_settled:
            yield replace(kept, prebuilt=own)
        for name in names:
            self.suppliers.ask_ahead(name, [kept.build])
        found = self._finder.wheels(kept, compiled, own)
        found = {name: links for name, links in found.items() if links}
        newly_required = self.request.required_names - self.previous.versions.keys()
        if (names - found.keys()).isdisjoint(newly_required):
            yield replace(kept, prebuilt=found)

    def _is_possible(self, candidate: Candidate) -> bool:
        build = candidate.build
        if self._newest_torch and build.version > self._newest_torch:
            return False
        if self._borne_out and self._borne_out & {*self.ranking.losses(candidate).values()}:
            return False
        is_named = any(r.url and name_of(r) == "torch" for r in self._required(candidate))
        if build.variant is None or is_named or self._keeps_torch(candidate):
            return True
        return self.suppliers.has_torch(build, candidate.target)

    def _keeps_torch(self, candidate: Candidate) -> bool:
        if not self.previous or not self.previous.has(candidate.build):
            return False
        old, new = self.previous.lock.target, candidate.target
        return (old.python, old.machine) == (new.python, new.machine) and old.glibc <= new.glibc

    def _search(self, candidate: Candidate, insisted_on: Collection[str] | None = None) -> Search:
        previous = self.previous
        supply = Overlay(
            self.suppliers,
            candidate.build.variant,
            candidate.prebuilt,
            previous.links if previous and self._keeps_torch(candidate) else {},
            is_as_locked=bool(previous and previous.is_settled),
            faults=self._finder.faults,
        )
        # Left alone, the resolver would take the last release with a wheel, however old.
        named = self.request.required_on(candidate.target)
        supply.take_as_source(self.suppliers.newest_as_source(named), candidate.target)
        engine = replace(self._engine(supply), preferred=self._preferred(candidate))
        start = replace(candidate.stack, elsewhere=supply.followers)
        if self.request.toolkit:
            toolkit = self.toolkits.choose(candidate.build.cuda, candidate.target.machine)
            start = replace(start, nvcc=toolkit.release)
        return Search(engine, self.matrix, start, self.inspector, insisted_on)

    def _engine(self, supply: Overlay) -> Resolution:
        listing = self.request.listing or Listing(())
        own = (*self.request.requirements, *listing.constraints)
        floors = (
            floor
            for floor in self.matrix.defaults.lower_bounds
            if not any(name_of(r) == name_of(floor) and _is_below(r, floor) for r in own)
        )
        return Resolution(
            supply, self.resolver, replace(listing, constraints=(*listing.constraints, *floors))
        )

    def _preferred(self, candidate: Candidate) -> dict[str, Version]:
        previous, pins = self.previous, dict[str, Version]()
        proof = self.matrix.nearest_tested(
            candidate.build, candidate.target, self.request.required_names
        )
        if proof and self.is_seeded:
            pins |= proof.versions
        if previous:
            is_same = public(previous.lock.versions["torch"]) == candidate.build.version
            # Pins that suited a stopgap torch would hold the real one's stack back.
            if is_same or (self._kept and not self._has_a_source_back):
                pins |= previous.versions
        upgrading = previous.upgrading if previous else ()
        return {name: pin for name, pin in pins.items() if name not in upgrading}

    def _required(self, candidate: Candidate) -> list[Requirement]:
        tools = [name for name in self.matrix.defaults.tools if name not in self.request.without]
        for sdist in self.matrix.sdists.values() if self.request.deepspeed_ops else ():
            tools += [sdist.name, *sdist.ops.requires] if sdist.ops else []
        return [*self.request.required_on(candidate.target), *map(Requirement, tools)]

    def _defaults(self, candidate: Candidate) -> list[Requirement]:
        required = set(map(name_of, self._required(candidate)))
        defaults = () if self.request.listing else self.matrix.defaults.optional_packages
        return [requirement for requirement in defaults if name_of(requirement) not in required]

    def _compiled(self, candidate: Candidate) -> list[Requirement]:
        """The requirements for which a prebuilt wheel is worth looking for."""
        wanted = (r for r in self._defaults(candidate) if not self._why_barred(r, candidate))
        required = self._required(candidate)
        names = self.matrix.prebuilt.keys() - {name_of(r) for r in required if r.url}
        return [r for r in (*required, *wanted) if name_of(r) in names]

    def _wanted(self, candidate: Candidate) -> tuple[list[Requirement], dict[str, str]]:
        """The defaults worth trying, and the reasons for leaving out the rest."""
        wanted, left_out = [], {}
        for requirement in self._defaults(candidate):
            name = name_of(requirement)
            if reason := self._why_barred(requirement, candidate):
                left_out[name] = reason
            elif name in self.matrix.prebuilt and name not in candidate.prebuilt:
                left_out[name] = self._finder.why_none(name)
            else:
                wanted.append(requirement)
        return wanted, left_out

    def _why_barred(self, requirement: Requirement, candidate: Candidate) -> str | None:
        name, previous = name_of(requirement), self.previous
        if name in self.request.without:
            return f"left out by --without {name}"
        if previous and previous.is_settled and name in previous.lock.left_out:
            return previous.lock.left_out[name]
        if name == "triton" and candidate.build.triton is None:
            return f"no release of it goes with torch {candidate.build.version}"
        return self.ranking.losses(candidate).get(name)

    def _announce(self, candidate: Candidate) -> None:
        """A lock's findings come at its end, and its checks may download a whole torch first."""
        progress, driver = self.suppliers.progress, self.ranking.driver
        progress.step(f"Resolving around {candidate.build}")
        need = driver and driver.unmet_need(candidate.stack, self.matrix)
        if driver and need and not self._has_warned and candidate != self._kept:
            self._has_warned, found = True, driver.warning("Its stack", need)
            progress.step(f"{found.message}. {found.fix}")

    def _with_all_wanted(self, candidate: Candidate) -> Choice | None:
        self._announce(candidate)
        wanted, left_out = self._wanted(candidate)
        required = self._required(candidate)
        result = self._search(candidate, set(map(name_of, required))).solve([*required, *wanted])
        if isinstance(result, Solution):
            return Choice.of(result, left_out)
        why = "the packages' requirements conflict"
        if isinstance(result, Rejected):
            self.rejections[candidate.build.full_version], why = result.fault, result.fault.message
            _require_a_way_out(result.fault, wanted)
            if result.fault.cause == "cuda-library-missing":
                losses = self.ranking.losses(candidate)
                blamed = losses.keys() & self.request.required_names & {*result.fault.packages}
                self._borne_out |= {losses[name] for name in blamed}
        self._why_not_whole[candidate.build.full_version] = why
        return None

    def _with_what_fits(self, candidate: Candidate) -> Choice | None:
        wanted, left_out = self._wanted(candidate)
        prebuilt = [r for r in wanted if name_of(r) in candidate.prebuilt]
        requirements = [*self._required(candidate), *prebuilt]
        solution = self._search(candidate).solve(requirements)
        if not isinstance(solution, Solution):
            return None
        search = self._search(candidate, solution.stack.versions)
        for requirement in (r for r in wanted if r not in prebuilt):
            result = search.solve([*requirements, requirement])
            if isinstance(result, Solution):
                solution, requirements = result, [*requirements, requirement]
            else:
                name = name_of(requirement)
                why = result.fault.message if isinstance(result, Rejected) else None
                left_out[name] = why or f"no release of it fits the rest; --with {name} shows why"
        return Choice.of(solution, left_out)

    def _try_alone(self, candidate: Candidate) -> None:
        """A misspelt name fails beside every torch, and an old pin beside every new one.

        So ask once what the required packages allow, and do not try them all.
        """
        if self._has_tried_alone:
            return
        self._has_tried_alone = True
        engine, target = self._engine(Overlay(self.suppliers)), candidate.target
        required = self._required(candidate)
        required = [r for r in required if name_of(r) != "torch" and not _is_local(r)]
        result = engine.resolve(target, required)
        if isinstance(result, Unsolvable):
            if not any(map(result.mentions, ("torch", *self.matrix.follow_torch))):
                self._look_for_another_python(candidate, required)
                raise BrokenError(self._unsolvable(result, f"for Python {target.python}"))
        elif torch := next((p.version for p in result.packages if p.name == "torch"), None):
            newer = Requirement(f"torch>{torch.public}")
            is_too_new = isinstance(engine.resolve(target, [newer, *required]), Unsolvable)
            if is_too_new and isinstance(engine.resolve(target, [newer]), Resolved):
                self._newest_torch = torch

    def _look_for_another_python(self, candidate: Candidate, required: list[Requirement]) -> None:
        """Old pins have no wheels for the usual Python, and new ones may refuse it."""
        if self.request.python or self.request.resolver:
            return
        usual = candidate.target.python
        for step in (-1, 1, -2, -3, 2):
            python = Release(3, usual.minor + step)
            target = replace(candidate.target, python=python)
            if self.request.allows_python(python):
                result = self._engine(Overlay(self.suppliers)).resolve(target, required)
                if isinstance(result, Resolved):
                    raise OtherPythonError(python)

    def _explain(self, candidates: Iterable[Candidate]) -> Finding:
        """A broken rule says more than a resolver's conflict, so look for one first."""
        candidates = list(candidates)
        first: Finding | None = None
        for candidate in list(filter(self._is_possible, candidates)) or candidates[:1]:
            result = self._search(candidate).solve(self._required(candidate), explain=True)
            if isinstance(result, Rejected):
                return result.fault
            if isinstance(result, Blocked):
                return result.conflict.describe(
                    result.stack, _way_out(result.conflict, self.request)
                )
            if isinstance(result, Unsolvable):
                first = first or self._unsolvable(result, f"beside {candidate.build}")
        return first or finding("requirement-conflict", "no set obeys the matrix's rules")

    def _unsolvable(self, result: Unsolvable, where: str) -> Finding:
        evidence = result.explanation.splitlines()
        # uv also lists those that merely have some ancient release with no wheel.
        refused = (n for n in result.without_wheels if f"the source of {n} " in result.explanation)
        if name := next(refused, None):
            message, fix = f"{name} has no wheel {where}, and its source cannot be built", None
            if re.search(rf"the source of {name} \S+ {UNSTATED_REQUIREMENTS}", result.explanation):
                message = f"only the setup.py of {name} knows what it requires, and it was not run"
                fix = f"If you trust its code to run on this machine, pass --run-setup {name}."
            return finding(
                "source-build-needed", message, fix=fix, packages=[name], evidence=evidence
            )
        required = self.request.requirements
        blamed = [r for r in required if result.mentions(name_of(r))] or required
        return finding(
            "requirement-conflict",
            f"{', '.join(map(str, blamed)) or 'torch'} cannot be resolved {where}",
            packages=dict.fromkeys(map(name_of, blamed)),
            evidence=evidence,
        )


def _is_below(requirement: Requirement, floor: Requirement) -> bool:
    return bool(requirement.url) or (requirement.specifier & floor.specifier).is_unsatisfiable()


def _is_local(requirement: Requirement) -> bool:
    pin = pinned_version(requirement)
    return bool(pin and pin.local)


def _require_a_way_out(fault: Finding, wanted: list[Requirement]) -> None:
    """Neither another torch nor a smaller stack mends a fault among the user's own packages."""
    movable = {"torch", "triton", *map(name_of, wanted)}
    if fault.cause in _FAULTS_OF_A_RELEASE and movable.isdisjoint(fault.packages):
        raise BrokenError(fault)


def _way_out(conflict: Conflict, request: Request) -> str:
    """Only a range that the user wrote can be loosened; the search has tried every other way."""
    narrowed = {name_of(r) for r in request.requirements if r.specifier}
    escapes = [str(escape) for escape in conflict.escapes() if name_of(escape) in narrowed]
    if escapes:
        return f"Allow {' or '.join(escapes)}, or change the target."
    return "No other release fits either. Try another --cuda, or drop a --with."
