"""Find a set that breaks none of the matrix's rules, and whose files pass the checks.

A resolver takes bounds on single packages, and a rule says "not A with B". So the solver resolves,
looks for a broken rule or a failed check, and tries each bound that would avoid it, depth first.
`lock`, `check -r` and the search for a fix differ only in their Policy.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envsmith.analysis.checker import CheckReport
from envsmith.compat.measured_rules import MeasuredConflict
from envsmith.compat.rules import Conflict, Stack, cuda_tagged
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.model.request import cuda_in_tag, name_of, pinned_version, public
from envsmith.resolve.bounds import BoundFinder, is_in_a_binary, is_same_error
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.failures import BrokenRule, FailedCheck, Failure, Unsolvable
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.resolve.set_checker import SetChecker

_MOST_RESOLUTIONS = 80
_log = logging.getLogger(__name__)


class OnErrors(Enum):
    """What to answer where every set has an error."""

    FAIL = auto()
    LEAST_BROKEN = auto()
    # The same, for a caller that will try another torch: stop at an error that involves this one.
    LEAST_BROKEN_OF_THIS_TORCH = auto()


@dataclass(frozen=True)
class Policy:
    """Says which sets the caller accepts."""

    on_errors: OnErrors = OnErrors.FAIL
    # A rule's warning may be accepted only if it is about one of these packages. None allows any.
    accepts_warnings_about: Collection[str] | None = None
    # Whether to start with no bounds: slower, but a failure or a detour then names its rule.
    names_rules: bool = False
    # Measured failures to leave only for releases that train: the unseen ones nearby seldom do.
    mends: Collection[MeasuredConflict] = ()


@dataclass(frozen=True)
class Detour:
    """A bound that the solver added, and what it avoids."""

    bound: Requirement
    avoids: BrokenRule | FailedCheck


@dataclass(frozen=True)
class Solution:
    """A set of packages, how the solver came to it, and what the checks said of it."""

    packages: tuple[LockedPackage, ...]
    stack: Stack
    unknown_extras: tuple[tuple[str, str], ...]
    detours: tuple[Detour, ...] = ()
    report: CheckReport = field(default_factory=lambda: CheckReport(()))


class Solver:
    """Finds sets for one command. What it learns from one `solve` speeds up the next."""

    def __init__(self, catalog: Catalog, checks: SetChecker) -> None:
        self.catalog, self.checks = catalog, checks
        self.matrix, self.state = catalog.matrix, catalog.state
        self.bounds = BoundFinder(catalog)

    def solve(
        self, requirements: Sequence[Requirement], start: Stack, resolver: Resolver, policy: Policy
    ) -> Solution | Failure:
        """Find a set. `start` has the target, and torch if it is already chosen."""
        torch = start.versions.get("torch")
        _log.debug(
            "solving for %s beside torch %s", _listed(requirements), torch or "of any release"
        )
        return _Search(self, start, resolver, policy).run(requirements)

    def judge(self, resolved: Resolved, start: Stack, resolver: Resolver) -> Solution:
        """Check a set as it is, with no search."""
        stack = self.stack_of(resolved, start)
        report = self.checks.report(resolved.packages, stack, resolver.relaxation, whole=True)
        return Solution(resolved.packages, stack, resolved.unknown_extras, report=report)

    def stack_of(self, resolved: Resolved, start: Stack) -> Stack:
        packages = resolved.packages
        versions = {package.name: package.version for package in packages}
        torch = versions.get("torch")
        tagged = cuda_in_tag(torch.local) if torch else None
        return replace(
            start,
            cuda=tagged or start.cuda or self.matrix.cuda_of(torch),
            versions={name: public(version) for name, version in versions.items()},
            from_source=frozenset(p.name for p in packages if not p.artifact.is_wheel),
            elsewhere=frozenset(p.name for p in packages if p.artifact.source != "pypi"),
            cuda_tagged=cuda_tagged(versions),
            indirect=self.checks.checker.indirect(packages, self.checks.conditions),
        )


@dataclass(frozen=True)
class _Node:
    """A point in the search: what is asked for, and what was decided on the way there."""

    requirements: tuple[Requirement, ...]
    bounds: tuple[Requirement, ...] = ()
    accepted: tuple[Conflict, ...] = ()
    detours: tuple[Detour, ...] = ()

    @property
    def pinned(self) -> set[str]:
        return {name_of(r) for r in self.requirements if r.url or pinned_version(r)}

    def with_bound(self, bound: Requirement) -> _Node:
        return replace(self, bounds=(*self.bounds, bound))

    def with_detour(self, bound: Requirement, avoids: BrokenRule | FailedCheck) -> _Node:
        return replace(self.with_bound(bound), detours=(*self.detours, Detour(bound, avoids)))

    def excludes(self, bound: Requirement) -> bool:
        """Whether the bound contradicts this node, so that resolving would be pointless."""
        others = [r for r in (*self.requirements, *self.bounds) if name_of(r) == name_of(bound)]
        together = SpecifierSet([clause for r in (bound, *others) for clause in r.specifier])
        return any(other.url for other in others) or together.is_unsatisfiable()


_WithinRules = tuple[_Node, Solution]


class _Search:
    def __init__(self, solver: Solver, start: Stack, resolver: Resolver, policy: Policy) -> None:
        self._solver, self._matrix = solver, solver.matrix
        self._start, self._resolver, self._policy = start, resolver, policy
        self._keeps_errors = policy.on_errors != OnErrors.FAIL
        self._is_for_pip = solver.checks.conditions.is_installed_by_pip
        self._ignored = solver.checks.conditions.ignored
        self._in_the_way: set[str] = set()
        self._resolutions_left = _MOST_RESOLUTIONS

    def run(self, requirements: Sequence[Requirement]) -> Solution | Failure:
        torch = self._start.versions.get("torch")
        chosen = [Requirement(f"torch=={torch}")] if torch else []
        node = self._with_undeclared(_Node((*chosen, *requirements)), self._start)
        if not self._policy.names_rules:
            for bound, rule in self._bounds_known_beforehand(requirements):
                _log.debug("starting with %s, because %s", bound, rule.reason)
                if name_of(bound) in map(name_of, requirements) and node.excludes(bound):
                    return BrokenRule(rule, self._start)
                node = node.with_bound(bound)
        result = self._descend(node)
        if isinstance(result, BrokenRule | FailedCheck):
            return replace(result, in_the_way=frozenset(self._in_the_way))
        return result

    def _bounds_known_beforehand(
        self, requirements: Sequence[Requirement]
    ) -> Iterator[tuple[Requirement, Conflict]]:
        """Yield the bound of each rule that can be obeyed in only one way."""
        pins = {name_of(r): public(v) for r in requirements if (v := pinned_version(r))}
        known = replace(self._start, versions={**pins, **self._start.versions})
        for rule in self._matrix.conflicts:
            is_binding = rule.severity == "error" and not self._ignored.covers(
                rule.cause, rule.when
            )
            name = rule.deciding_package(known) if is_binding else None
            if name and name not in known.versions and len(rule.escapes_of(name)) == 1:
                yield rule.escapes_of(name)[0], rule

    def _with_undeclared(self, node: _Node, stack: Stack) -> _Node:
        """Add what packages import without declaring it, except for pins that pip installs."""
        present = {*map(name_of, node.requirements), *stack.versions}
        left_alone = node.pinned - {"torch"} if self._is_for_pip else set()
        needs = [
            Requirement(rule.needs)
            for rule in self._matrix.undeclared
            if rule.holds(stack) and rule.needs not in present
            if left_alone.isdisjoint(rule.when)
        ]
        return replace(node, requirements=(*node.requirements, *needs))

    def _detour(self, node: _Node, bound: Requirement, avoids: BrokenRule | FailedCheck) -> _Node:
        self._solver.catalog.progress.step(f"Trying {bound}, because {avoids.reason}")
        return node.with_detour(bound, avoids)

    def _descend(self, node: _Node) -> Solution | Failure:
        result = self._resolve(node)
        return self._pass_checks(*result) if isinstance(result, tuple) else result

    def _resolve(self, node: _Node) -> _WithinRules | BrokenRule | Unsolvable:
        """Find a set at or below this node that obeys the rules."""
        if self._resolutions_left == 0:
            return Unsolvable(f"no set obeyed the matrix's rules in {_MOST_RESOLUTIONS} tries")
        self._resolutions_left -= 1
        resolved = self._resolver.resolve(self._start.target, node.requirements, node.bounds)
        if isinstance(resolved, Unsolvable):
            self._in_the_way.update(filter(resolved.mentions, ["torch"]))
            return resolved
        stack = self._solver.stack_of(resolved, self._start)
        if self._is_for_pip:
            stack = self._matrix.as_pip_installs(stack)
        if name := _escaped_into_prerelease(stack, node):
            return Unsolvable(f"only a pre-release of {name} obeys the matrix's rules")
        if (completed := self._with_undeclared(node, stack)) != node:
            return self._resolve(completed)
        return self._obey_rules(node, Solution(resolved.packages, stack, resolved.unknown_extras))

    def _obey_rules(
        self, node: _Node, solution: Solution
    ) -> _WithinRules | BrokenRule | Unsolvable:
        unmended = (failure.unless_mended_in(solution.stack) for failure in self._policy.mends)
        rules = [
            rule
            for rule in (*self._matrix.conflicts_in(solution.stack), *filter(None, unmended))
            if rule.severity != "note" and rule not in node.accepted
            if not self._ignored.covers(rule.cause, rule.when)
        ]
        if not rules:
            return node, replace(solution, detours=node.detours)
        rule = min(rules, key=lambda rule: rule.severity != "error")
        broken, deeper = BrokenRule(rule, solution.stack), None
        for bound in rule.escapes():
            if node.excludes(bound):
                continue
            result = self._resolve(self._detour(node, bound, broken))
            if isinstance(result, tuple) and not self._costs_too_much(rule, solution, *result):
                return result
            if isinstance(result, BrokenRule):
                deeper = deeper or result
        if self._may_accept(rule, node):
            _log.debug("accepting this, which no bound avoids: %s", rule.reason)
            return self._obey_rules(replace(node, accepted=(*node.accepted, rule)), solution)
        return deeper or broken

    def _costs_too_much(self, rule: Conflict, old: Solution, node: _Node, new: Solution) -> bool:
        """A warning is no reason to take back a line of the user's file that it is not about."""
        others = set(map(name_of, node.requirements)) - rule.when.keys()
        before, after = old.stack.versions, new.stack.versions
        is_lower = (after[name] < before[name] for name in others & before.keys() & after.keys())
        return self._is_for_pip and rule.severity == "warning" and any(is_lower)

    def _may_accept(self, rule: Conflict, node: _Node) -> bool:
        about = rule.when.keys() - {"torch"}
        if rule.severity == "warning":
            allowed = self._policy.accepts_warnings_about
            # No package is worth leaving out for the sake of one of its features.
            if isinstance(rule, MeasuredConflict):
                return True
            return allowed is None or not about.isdisjoint(allowed)
        # The user is not to blame for what the solver's own bounds brought about.
        moved = set(map(name_of, node.bounds))
        return self._keeps_errors and moved.isdisjoint(about - node.pinned)

    def _report(self, solution: Solution, *, whole: bool = False) -> CheckReport:
        relaxation = self._resolver.relaxation
        return self._solver.checks.report(
            solution.packages, solution.stack, relaxation, whole=whole
        )

    def _pass_checks(self, node: _Node, solution: Solution) -> Solution | Failure:
        report = self._report(solution, whole=self._keeps_errors)
        solution, errors = replace(solution, report=report), report.errors
        if not errors:
            return solution
        self._in_the_way.update(errors[0].packages)
        self._solver.state.keep_if_closest(solution.stack.versions, errors)
        first = FailedCheck(errors[0])
        if self._reject_prebuilt_wheel(first.error, solution):
            result = self._descend(self._detour(node, Requirement(first.error.packages[0]), first))
            return result if isinstance(result, Solution) else first
        for error in errors if self._keeps_errors else errors[:1]:
            if needed := self._undeclared_in(error, solution):
                more = replace(node, requirements=(*node.requirements, needed))
                result = self._descend(self._detour(more, needed, FailedCheck(error)))
                if not isinstance(result, Unsolvable):
                    return result
        if not self._keeps_errors:
            return self._avoid(first.error, node, solution) or first
        has_other_torches = self._policy.on_errors == OnErrors.LEAST_BROKEN_OF_THIS_TORCH
        for error in sorted(errors, key=lambda error: "torch" not in error.packages):
            if better := self._avoid(error, node, solution):
                return better
            if has_other_torches and "torch" in error.packages:
                break
        return solution

    def _reject_prebuilt_wheel(self, error: Finding, solution: Solution) -> bool:
        """If a prebuilt wheel's binary caused the error, drop that wheel and return True."""
        blamed = [p for p in solution.packages if p.name in error.packages[:1]]
        if not (blamed and is_in_a_binary(error) and self._resolver.overlay.reject(blamed[0])):
            return False
        self._solver.state.rejected_wheels.append(error)
        return True

    def _undeclared_in(self, error: Finding, solution: Solution) -> Requirement | None:
        """The package to add for an import that the importer does not declare."""
        link, versions = error.link, solution.stack.versions
        if link is None or link.absent_module is None:
            return None
        known = self._matrix.package_of(link.absent_module)
        name = known or canonicalize_name(link.absent_module)
        sdist = self._matrix.sdists.get(name)
        if name in versions or (sdist and sdist.compiles):
            return None
        if known and not self._keeps_errors:
            return Requirement(name)
        if link.user is None:
            return None
        # If a dependency has since stopped bringing it, that is no fault of the user's pins.
        brought = self._resolver.came_with(link.user, versions[link.user], self._start.target)
        return Requirement(name) if name in brought else None

    def _avoid(self, error: Finding, node: _Node, solution: Solution) -> Solution | None:
        """Find a set without this error, by a bound on one of the packages that it names."""

        def persists(bound: Requirement) -> bool | None:
            if node.excludes(bound):
                return None
            self._solver.state.require_budget()
            self._solver.catalog.progress.step(f"Testing whether {bound} mends: {error.message}")
            result = self._resolve(node.with_bound(bound))
            if not isinstance(result, tuple):
                return None
            return any(is_same_error(error, other) for other in self._report(result[1]).errors)

        if error not in solution.report.measured:
            return None  # It is a rule's, whose own bounds have been tried.
        for bound in self._solver.bounds.avoiding(error, solution.stack, node.pinned, persists):
            result = self._descend(self._detour(node, bound, FailedCheck(error)))
            if isinstance(result, Solution) and _is_better(result, solution, error, bound):
                return result
        return None


def _listed(requirements: Sequence[Requirement]) -> str:
    return ", ".join(map(str, requirements))


def _is_better(new: Solution, old: Solution, error: Finding, bound: Requirement) -> bool:
    """Whether the error is gone, and the package that moved has no new one."""
    for other in new.report.errors:
        is_new = not any(is_same_error(other, known) for known in old.report.errors)
        if is_same_error(error, other) or (is_new and name_of(bound) in other.packages):
            return False
    return True


def _escaped_into_prerelease(stack: Stack, node: _Node) -> str | None:
    """Name a package that a bound pushed to a pre-release, which rules do not cover."""
    invited = {name_of(r) for r in node.requirements if r.url or r.specifier.prereleases}
    bounded = set(map(name_of, node.bounds)) - invited
    return next((n for n, v in stack.versions.items() if v.is_prerelease and n in bounded), None)
