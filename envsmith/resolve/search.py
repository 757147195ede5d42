"""Find a resolution that breaks none of the matrix's rules.

A resolver takes bounds on single packages, and a rule says "not A with B". So: resolve, find a
broken rule, and try each bound that would mend it, depth first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envsmith.lockfile import LockedPackage
from envsmith.matrix.model import Matrix
from envsmith.matrix.rules import Conflict, Stack
from envsmith.request import name_of, pinned_version
from envsmith.resolve.candidates import Candidate
from envsmith.resolve.uv_engine import Unsolvable, UvEngine

_MOST_RESOLUTIONS = 80


@dataclass(frozen=True)
class Solution:
    packages: tuple[LockedPackage, ...]
    stack: Stack
    unknown_extras: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Blocked:
    """The requirements resolve, but only into a set that breaks this rule."""

    conflict: Conflict
    stack: Stack


@dataclass(frozen=True)
class _Choices:
    requirements: tuple[Requirement, ...]
    bounds: tuple[Requirement, ...] = ()
    accepted_warnings: tuple[Conflict, ...] = ()


@dataclass
class Search:
    engine: UvEngine
    matrix: Matrix
    candidate: Candidate
    # A warning may be accepted only if it is about one of these packages. None allows any.
    insisted_on: Collection[str] | None = None
    _resolutions_left: int = field(default=_MOST_RESOLUTIONS, init=False)

    def solve(
        self, requirements: Sequence[Requirement], *, explain: bool = False
    ) -> Solution | Blocked | Unsolvable:
        """With `explain`, start from no bounds: slower, but a failure then names its rule."""
        self._resolutions_left = _MOST_RESOLUTIONS
        torch = Requirement(f"torch=={self.candidate.build.version}")
        needed = map(Requirement, self._undeclared(self.candidate.stack))
        choices = _Choices((torch, *needed, *requirements))
        for bound in () if explain else self._bounds_known_beforehand(requirements):
            if name_of(bound) in map(name_of, requirements) and self._contradicts(bound, choices):
                return Unsolvable(f"the matrix's rules need {bound}")
            choices = replace(choices, bounds=(*choices.bounds, bound))
        return self._descend(choices)

    def _bounds_known_beforehand(
        self, requirements: Sequence[Requirement]
    ) -> Iterator[Requirement]:
        """Errors that the target, torch and any exact pins leave exactly one way out of."""
        pins = {name_of(r): version for r in requirements if (version := pinned_version(r))}
        known = replace(self.candidate.stack, versions={**pins, **self.candidate.stack.versions})
        for conflict in self.matrix.conflicts:
            condition = conflict.condition
            if conflict.severity != "error" or condition.prebuilt or condition.from_source:
                continue
            name = condition.deciding_package(known)
            if name and name not in known.versions and len(conflict.escapes_of(name)) == 1:
                yield from conflict.escapes_of(name)

    def _undeclared(self, stack: Stack) -> list[str]:
        rules = (rule for rule in self.matrix.undeclared if rule.condition.holds(stack))
        return [rule.needs for rule in rules if rule.needs not in stack.versions]

    def _descend(self, choices: _Choices) -> Solution | Blocked | Unsolvable:
        if self._resolutions_left == 0:
            return Unsolvable(f"no set obeyed the matrix's rules in {_MOST_RESOLUTIONS} tries")
        self._resolutions_left -= 1
        resolved = self.engine.resolve(self.candidate.target, choices.requirements, choices.bounds)
        if isinstance(resolved, Unsolvable):
            return resolved
        packages = resolved.packages
        stack = replace(
            self.candidate.stack,
            versions={package.name: package.version for package in packages},
            from_source=frozenset(p.name for p in packages if not p.artifact.is_wheel),
        )
        if name := _escaped_into_prerelease(stack, choices):
            return Unsolvable(f"only a pre-release of {name} obeys the matrix's rules")
        if missing := self._undeclared(stack):
            requirements = (*choices.requirements, *map(Requirement, missing))
            return self._descend(replace(choices, requirements=requirements))
        return self._mend(choices, Solution(packages, stack, resolved.unknown_extras))

    def _mend(self, choices: _Choices, solution: Solution) -> Solution | Blocked | Unsolvable:
        broken = [
            conflict
            for conflict in self.matrix.conflicts_in(solution.stack)
            if conflict.severity != "note" and conflict not in choices.accepted_warnings
        ]
        if not broken:
            return solution
        conflict = min(broken, key=lambda rule: rule.severity != "error")
        deeper: Blocked | None = None
        for escape in conflict.escapes():
            if self._contradicts(escape, choices):
                continue
            result = self._descend(replace(choices, bounds=(*choices.bounds, escape)))
            if isinstance(result, Solution):
                return result
            if isinstance(result, Blocked):
                deeper = deeper or result
        about = conflict.condition.packages.keys() - {"torch"}
        may_accept = self.insisted_on is None or not about.isdisjoint(self.insisted_on)
        if conflict.severity == "warning" and may_accept:
            accepted = (*choices.accepted_warnings, conflict)
            return self._mend(replace(choices, accepted_warnings=accepted), solution)
        return deeper or Blocked(conflict, solution.stack)

    def _contradicts(self, escape: Requirement, choices: _Choices) -> bool:
        """Spare the resolver a bound that plainly cannot hold."""
        name = name_of(escape)
        versions = SpecifierSet(str(escape.specifier))
        for other in (*choices.requirements, *choices.bounds):
            if name_of(other) == name:
                versions &= other.specifier
        return versions.is_unsatisfiable()


def _escaped_into_prerelease(stack: Stack, choices: _Choices) -> str | None:
    """Rules are written about releases. A development build between two of them is no way out."""
    invited = {name_of(r) for r in choices.requirements if r.specifier.prereleases}
    bounded = {name_of(bound) for bound in choices.bounds} - invited
    return next((n for n, v in stack.versions.items() if v.is_prerelease and n in bounded), None)
