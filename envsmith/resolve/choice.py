"""Choose among the candidates: what the user names is required, the default stack is wanted."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.errors import BrokenError
from envsmith.findings import Finding, finding
from envsmith.matrix.model import Matrix
from envsmith.matrix.rules import Conflict
from envsmith.progress import Progress
from envsmith.request import Request, name_of
from envsmith.resolve.candidates import Candidate, cuda_rank
from envsmith.resolve.inspection import Inspector, SearchTooLongError
from envsmith.resolve.search import Blocked, Rejected, Search, Solution
from envsmith.resolve.uv_engine import Unsolvable, UvEngine

_FAULTS_OF_A_RELEASE = ("package-api-mismatch", "package-damaged", "undefined-symbol")


@dataclass(frozen=True)
class Choice:
    solution: Solution
    left_out: Mapping[str, str]

    @classmethod
    def of(cls, solution: Solution, not_asked_for: Mapping[str, str]) -> Choice:
        """Another package may have brought in one that was not asked for."""
        locked = solution.stack.versions
        return cls(solution, {n: why for n, why in not_asked_for.items() if n not in locked})


@dataclass(frozen=True)
class Chooser:
    request: Request
    matrix: Matrix
    engine: UvEngine
    inspector: Inspector
    progress: Progress
    # For each torch that was passed over, the fault that its stack's files showed.
    rejections: dict[Version, Finding] = field(default_factory=dict)

    def choose(self, candidates: list[Candidate]) -> Choice:
        try:
            return self._choose(candidates)
        except SearchTooLongError:
            message = "every set that was tried has a fault in its files, and the search gave up"
            gave_up = finding("requirement-conflict", message, fix="Pin the package at fault.")
            raise BrokenError(*list(self.rejections.values())[:1], gave_up) from None

    def _search(self, candidate: Candidate, insisted_on: Collection[str] | None = None) -> Search:
        return Search(self.engine, self.matrix, candidate.stack, self.inspector, insisted_on)

    def _choose(self, candidates: list[Candidate]) -> Choice:
        for _, group in groupby(candidates, lambda c: cuda_rank(c, self.request, self.matrix)):
            equals = list(group)
            # An older torch that takes the whole stack beats a newer one that does not.
            for attempt in (self._with_all_wanted, self._with_what_fits):
                for candidate in equals:
                    if choice := attempt(candidate):
                        return choice
                    if candidate is candidates[0] and attempt == self._with_all_wanted:
                        self._require_solvable_alone(candidate)
        raise BrokenError(self._explain(candidates))

    def _required(self, candidate: Candidate) -> list[Requirement]:
        tools = [name for name in self.matrix.defaults.tools if name not in self.request.without]
        return [*self.request.required_on(candidate.target), *map(Requirement, tools)]

    def _wanted(self, candidate: Candidate) -> tuple[list[Requirement], dict[str, str]]:
        """The defaults worth trying, and the reasons for leaving out the rest."""
        wanted, left_out = [], {}
        for requirement in self.matrix.defaults.wanted:
            name = name_of(requirement)
            if name in map(name_of, self._required(candidate)):
                continue
            if reason := self._why_not(requirement, candidate):
                left_out[name] = reason
            else:
                wanted.append(requirement)
        return wanted, left_out

    def _why_not(self, requirement: Requirement, candidate: Candidate) -> str | None:
        name = name_of(requirement)
        if name in self.request.without:
            return f"left out by --without {name}"
        if name == "triton" and candidate.build.triton is None:
            return f"no release of it goes with torch {candidate.build.version}"
        for conflict in self.matrix.conflicts:
            if _rules_out(conflict, requirement, candidate):
                return conflict.reason
        if name in self.matrix.sdists and self.matrix.sdists[name].compiles:
            return (
                "PyPI has only its source, which takes hours to compile; "
                f"--with {name} locks that source"
            )
        return None

    def _with_all_wanted(self, candidate: Candidate) -> Choice | None:
        self.progress.step(f"Resolving around {candidate.build}")
        wanted, left_out = self._wanted(candidate)
        required = self._required(candidate)
        result = self._search(candidate, set(map(name_of, required))).solve([*required, *wanted])
        if isinstance(result, Rejected):
            self.rejections[candidate.build.version] = result.fault
            _require_a_way_out(result.fault, wanted)
        return Choice.of(result, left_out) if isinstance(result, Solution) else None

    def _with_what_fits(self, candidate: Candidate) -> Choice | None:
        requirements = self._required(candidate)
        solution = self._search(candidate).solve(requirements)
        if not isinstance(solution, Solution):
            return None
        search = self._search(candidate, solution.stack.versions)
        wanted, left_out = self._wanted(candidate)
        for requirement in wanted:
            result = search.solve([*requirements, requirement])
            if isinstance(result, Solution):
                solution, requirements = result, [*requirements, requirement]
            else:
                name = name_of(requirement)
                why = result.fault.message if isinstance(result, Rejected) else None
                left_out[name] = why or f"no release of it fits the rest; --with {name} shows why"
        return Choice.of(solution, left_out)

    def _require_solvable_alone(self, candidate: Candidate) -> None:
        """A misspelt name fails beside every torch, so do not try them all."""
        result = self.engine.resolve(candidate.target, self._required(candidate))
        if isinstance(result, Unsolvable):
            raise BrokenError(self._unsolvable(result, f"for Python {candidate.target.python}"))

    def _explain(self, candidates: list[Candidate]) -> Finding:
        """A broken rule says more than a resolver's conflict, so look for one first."""
        first: Finding | None = None
        for candidate in candidates:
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
        if result.without_wheels:
            name = result.without_wheels[0]
            message = f"{name} has no wheel {where}, and locking its source would run its code"
            return finding("source-build-needed", message, packages=[name], evidence=evidence)
        return finding(
            "requirement-conflict",
            f"{', '.join(map(str, self.request.required)) or 'torch'} cannot be resolved {where}",
            packages=sorted(self.request.required_names),
            evidence=evidence,
        )


def _require_a_way_out(fault: Finding, wanted: list[Requirement]) -> None:
    """Neither another torch nor a smaller stack mends a fault among the user's own packages."""
    movable = {"torch", "triton", *map(name_of, wanted)}
    if fault.cause in _FAULTS_OF_A_RELEASE and movable.isdisjoint(fault.packages):
        raise BrokenError(fault)


def _rules_out(conflict: Conflict, requirement: Requirement, candidate: Candidate) -> bool:
    """Whether the target alone makes every acceptable version of a package break a rule."""
    name, condition = name_of(requirement), conflict.condition
    return (
        conflict.severity != "note"
        and not condition.prebuilt
        and condition.deciding_package(candidate.stack) == name
        and name not in candidate.stack.versions
        and all(
            (escape.specifier & requirement.specifier).is_unsatisfiable()
            for escape in conflict.escapes_of(name)
        )
    )


def _way_out(conflict: Conflict, request: Request) -> str:
    """Only a range that the user wrote can be loosened; the search has tried every other way."""
    narrowed = {name_of(requirement) for requirement in request.required if requirement.specifier}
    escapes = [str(escape) for escape in conflict.escapes() if name_of(escape) in narrowed]
    if escapes:
        return f"Allow {' or '.join(escapes)}, or change the target."
    return "No other release fits either. Try another --cuda, or drop a --with."
