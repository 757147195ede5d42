"""Find a resolution that breaks none of the matrix's rules, and whose files pass the checks.

A resolver takes bounds on single packages, and a rule says "not A with B". So: resolve, find a
broken rule or a fault, and try each bound that would mend it, depth first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.analysis.checker import CheckReport
from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Conflict, Stack, cuda_tagged
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.model.request import cuda_in_tag, name_of, pinned_version, public
from envsmith.resolve.problem import Unsolvable
from envsmith.resolve.resolution import Resolution, Resolved
from envsmith.resolve.verify import Inspector, is_same_fault

_MOST_RESOLUTIONS = 80


@dataclass(frozen=True)
class Detour:
    """A bound that the search added, and the fault that it gets away from."""

    bound: Requirement
    fault: Finding
    is_from_rule: bool


@dataclass(frozen=True)
class Solution:
    packages: tuple[LockedPackage, ...]
    stack: Stack
    unknown_extras: tuple[tuple[str, str], ...]
    detours: tuple[Detour, ...] = ()
    report: CheckReport = field(default_factory=lambda: CheckReport(()))


@dataclass(frozen=True)
class Blocked:
    """The requirements resolve, but only into a set that breaks this rule."""

    conflict: Conflict
    stack: Stack


@dataclass(frozen=True)
class Rejected:
    """The requirements resolve, but only into sets whose files show a fault, such as this one."""

    fault: Finding


Outcome = Solution | Blocked | Rejected | Unsolvable


@dataclass(frozen=True)
class _Choices:
    requirements: tuple[Requirement, ...]
    bounds: tuple[Requirement, ...] = ()
    accepted: tuple[Conflict, ...] = ()
    detours: tuple[Detour, ...] = ()

    def around(self, bound: Requirement, fault: Finding, *, is_from_rule: bool) -> _Choices:
        detours = (*self.detours, Detour(bound, fault, is_from_rule))
        return replace(self, bounds=(*self.bounds, bound), detours=detours)


@dataclass
class Search:
    engine: Resolution
    matrix: Matrix
    # What is known before resolving: the target, and torch if it has been chosen.
    start: Stack
    inspector: Inspector
    # A warning may be accepted only if it is about one of these packages. None allows any.
    insisted_on: Collection[str] | None = None
    # Whether to give the least broken set where the requirements leave no sound one.
    is_tolerant: bool = False
    # Whether to add what a pinned package imports without declaring it.
    completes_pins: bool = True
    # Whether to leave a set as it is once a fault of its torch proves past mending.
    has_other_torches: bool = False
    _resolutions_left: int = field(default=_MOST_RESOLUTIONS, init=False)
    _resolved: dict[object, Resolved | Unsolvable] = field(default_factory=dict, init=False)

    def solve(self, requirements: Sequence[Requirement], *, explain: bool = False) -> Outcome:
        """With `explain`, start from no bounds: slower, but a failure then names its rule."""
        self._resolutions_left = _MOST_RESOLUTIONS
        torch = self.start.versions.get("torch")
        choices = _Choices((*([Requirement(f"torch=={torch}")] if torch else ()), *requirements))
        choices = self._completed(choices, self.start)
        for bound in () if explain else self._bounds_known_beforehand(requirements):
            if name_of(bound) in map(name_of, requirements) and self._contradicts(bound, choices):
                return Unsolvable(f"the matrix's rules need {bound}")
            choices = replace(choices, bounds=(*choices.bounds, bound))
        return self._descend(choices)

    def _bounds_known_beforehand(
        self, requirements: Sequence[Requirement]
    ) -> Iterator[Requirement]:
        """Errors that the target, torch and any exact pins leave exactly one way out of."""
        pins = {name_of(r): public(v) for r in requirements if (v := pinned_version(r))}
        known = replace(self.start, versions={**pins, **self.start.versions})
        for conflict in self.matrix.conflicts:
            if conflict.severity != "error":
                continue
            name = conflict.deciding_package(known)
            if name and name not in known.versions and len(conflict.escapes_of(name)) == 1:
                yield from conflict.escapes_of(name)

    def _completed(self, choices: _Choices, stack: Stack) -> _Choices:
        named = set(map(name_of, choices.requirements))
        pinned = set() if self.completes_pins else _fixed(choices) - {"torch"}
        needs = [
            rule.needs
            for rule in self.matrix.undeclared
            if rule.holds(stack) and pinned.isdisjoint(rule.when)
            if rule.needs not in stack.versions and rule.needs not in named
        ]
        return replace(choices, requirements=(*choices.requirements, *map(Requirement, needs)))

    def _descend(self, choices: _Choices) -> Outcome:
        result = self._obeying_rules(choices)
        return self._passing_checks(*result) if isinstance(result, tuple) else result

    def _obeying_rules(self, choices: _Choices) -> tuple[_Choices, Solution] | Blocked | Unsolvable:
        if self._resolutions_left == 0:
            return Unsolvable(f"no set obeyed the matrix's rules in {_MOST_RESOLUTIONS} tries")
        self._resolutions_left -= 1
        # A bound that was probed is then taken, and one resolution can take seconds.
        key = (choices.requirements, choices.bounds, len(self.engine.supply.withdrawn))
        if key not in self._resolved:
            self._resolved[key] = self.engine.resolve(self.start.target, *key[:2])
        resolved = self._resolved[key]
        if isinstance(resolved, Unsolvable):
            return resolved
        packages = resolved.packages
        stack = stack_of(packages, self.start, self.matrix)
        if self.inspector.conditions.is_installed_by_pip:
            stack = self.matrix.as_pip_installs(stack)
        if name := _escaped_into_prerelease(stack, choices):
            return Unsolvable(f"only a pre-release of {name} obeys the matrix's rules")
        if (completed := self._completed(choices, stack)) != choices:
            return self._obeying_rules(completed)
        return self._mend(choices, Solution(packages, stack, resolved.unknown_extras))

    def _mend(
        self, choices: _Choices, solution: Solution
    ) -> tuple[_Choices, Solution] | Blocked | Unsolvable:
        broken = [
            conflict
            for conflict in self.matrix.conflicts_in(solution.stack)
            if conflict.severity != "note" and conflict not in choices.accepted
        ]
        if not broken:
            return choices, replace(solution, detours=choices.detours)
        conflict = min(broken, key=lambda rule: rule.severity != "error")
        fault = conflict.describe(solution.stack)
        deeper: Blocked | None = None
        for escape in conflict.escapes():
            if self._contradicts(escape, choices):
                continue
            result = self._obeying_rules(choices.around(escape, fault, is_from_rule=True))
            if isinstance(result, tuple):
                return result
            if isinstance(result, Blocked):
                deeper = deeper or result
        if self._may_accept(conflict, choices):
            return self._mend(replace(choices, accepted=(*choices.accepted, conflict)), solution)
        return deeper or Blocked(conflict, solution.stack)

    def _may_accept(self, conflict: Conflict, choices: _Choices) -> bool:
        about = conflict.when.keys() - {"torch"}
        if conflict.severity == "warning":
            return self.insisted_on is None or not about.isdisjoint(self.insisted_on)
        # What the search's own bounds brought about is not the user's fault.
        moved = {name_of(bound) for bound in choices.bounds}
        return self.is_tolerant and moved.isdisjoint(about - _fixed(choices))

    def _passing_checks(self, choices: _Choices, solution: Solution) -> Outcome:
        def errors_under(bound: Requirement) -> list[Finding] | None:
            if self._contradicts(bound, choices):
                return None
            self.inspector.require_time()
            result = self._obeying_rules(replace(choices, bounds=(*choices.bounds, bound)))
            if not isinstance(result, tuple):
                return None
            return self.inspector.report(result[1].packages, result[1].stack).errors

        report = self.inspector.report(solution.packages, solution.stack, whole=self.is_tolerant)
        solution, errors = replace(solution, report=report), report.errors
        if (
            errors
            and _is_in_a_binary(errors[0])
            and self.engine.supply.reject(errors[0], solution.packages)
        ):
            another = Requirement(errors[0].packages[0])
            result = self._descend(choices.around(another, errors[0], is_from_rule=False))
            return result if isinstance(result, Solution) else Rejected(errors[0])
        torch_first = sorted(errors, key=lambda fault: "torch" not in fault.packages)
        for fault in torch_first if self.is_tolerant else errors[:1]:
            escapes = self.inspector.escapes(fault, solution.stack, _fixed(choices), errors_under)
            # The rules have been through their own faults.
            for bound in escapes if fault in report.measured else ():
                result = self._descend(choices.around(bound, fault, is_from_rule=False))
                if isinstance(result, Solution) and _mends(
                    bound, fault, errors, result.report.errors
                ):
                    return result
            if self.has_other_torches and "torch" in fault.packages:
                break
        return solution if self.is_tolerant or not errors else Rejected(errors[0])

    def _contradicts(self, escape: Requirement, choices: _Choices) -> bool:
        """Spare the resolver a bound that plainly cannot hold."""
        name = name_of(escape)
        versions = SpecifierSet(str(escape.specifier))
        for other in (*choices.requirements, *choices.bounds):
            if name_of(other) == name:
                if other.url:
                    return True
                versions &= other.specifier
        return versions.is_unsatisfiable()


def stack_of(packages: Sequence[LockedPackage], start: Stack, matrix: Matrix) -> Stack:
    torch = next((package.version for package in packages if package.name == "torch"), None)
    return replace(
        start,
        cuda=(cuda_in_tag(torch.local) if torch else None) or start.cuda or matrix.cuda_of(torch),
        versions={package.name: public(package.version) for package in packages},
        from_source=frozenset(p.name for p in packages if not p.artifact.is_wheel),
        elsewhere=frozenset(p.name for p in packages if p.artifact.source != "pypi"),
        cuda_tagged=cuda_tagged({package.name: package.version for package in packages}),
    )


def _is_in_a_binary(fault: Finding) -> bool:
    return (
        fault.file is not None and fault.cause != "package-api-mismatch"
    ) or fault.cause == "package-damaged"


def _fixed(choices: _Choices) -> set[str]:
    return {name_of(r) for r in choices.requirements if r.url or pinned_version(r)}


def _mends(bound: Requirement, fault: Finding, before: list[Finding], after: list[Finding]) -> bool:
    """One fault can hide another, so only new ones of the package that moved count against it."""
    new = (error for error in after if not any(is_same_fault(error, old) for old in before))
    is_gone = not any(is_same_fault(fault, error) for error in after)
    return is_gone and not any(name_of(bound) in error.packages for error in new)


def _escaped_into_prerelease(stack: Stack, choices: _Choices) -> str | None:
    """Rules are written about releases. A development build between two of them is no way out."""
    invited = {name_of(r) for r in choices.requirements if r.url or r.specifier.prereleases}
    bounded = {name_of(bound) for bound in choices.bounds} - invited
    return next((n for n, v in stack.versions.items() if v.is_prerelease and n in bounded), None)
