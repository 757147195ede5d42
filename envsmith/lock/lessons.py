"""What one failed set says of other torch builds, so that they need not fail in turn."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from envsmith.findings import Finding
from envsmith.lock.ranking import Ranking
from envsmith.model.request import name_of, public
from envsmith.resolve.candidates import Candidate
from envsmith.resolve.failures import BrokenRule, FailedCheck, Failure, Unsolvable
from envsmith.resolve.named import NamedPackages

_ERRORS_OF_A_RELEASE = ("package-api-mismatch", "package-damaged", "undefined-symbol")
_CUDA_RUNTIME = re.compile(r"libcudart\.so\.(\d+)")
# Whether a candidate would fail in the same way.
_FailsAlike = Callable[[Candidate], bool]


@dataclass
class Lessons:
    """Remembers each failure with the requirements that met it. Adding to them cannot help."""

    named: NamedPackages
    ranking: Ranking
    _learnt: list[tuple[frozenset[Requirement], _FailsAlike]] = field(default_factory=list)

    def rules_out(self, requirements: Collection[Requirement], candidate: Candidate) -> bool:
        return any(
            failed.issubset(requirements) and fails_alike(candidate)
            for failed, fails_alike in self._learnt
        )

    def learn(
        self,
        requirements: Sequence[Requirement],
        optional: Collection[str],
        candidate: Candidate,
        failure: Failure,
    ) -> None:
        """`optional` names the packages among them that the named ones do not need."""
        changeable = self.named.follow_torch.union(optional)
        lesson: _FailsAlike | None = None
        if isinstance(failure, Unsolvable):
            lesson = self._from_conflict(requirements, candidate)
        elif isinstance(failure, BrokenRule):
            others = failure.rule.when.keys() - {"torch", "triton"}
            if changeable.isdisjoint(others | failure.in_the_way):
                lesson = _from_rule(failure, candidate)
        elif failure.error.cause == "cuda-library-missing":
            self._confirm_rules(failure, candidate)
            if changeable.isdisjoint(failure.error.packages[:1]):
                lesson = _from_missing_runtime(failure.error)
        elif changeable.isdisjoint({*failure.error.packages, *failure.in_the_way}):
            lesson = _always if failure.error.cause in _ERRORS_OF_A_RELEASE else None
        if lesson:
            # Only a conflict of bounds can be the doing of packages that it does not name.
            unrelated = () if isinstance(failure, Unsolvable) else optional
            related = frozenset(r for r in requirements if name_of(r) not in unrelated)
            self._learnt.append((related, lesson))

    def _from_conflict(
        self, requirements: Sequence[Requirement], failed: Candidate
    ) -> _FailsAlike | None:
        """Ask once for the next older torch that resolves, and pass over those in between."""
        target, older = failed.target, Requirement(f"torch<{failed.build.version}")
        # The other sources have releases of these that the main index lacks.
        follow_torch = self.named.follow_torch
        others = (r for r in requirements if name_of(r) not in follow_torch or not r.specifier)
        result = self.named.resolve(target, older, *others)
        if isinstance(result, Unsolvable):
            if isinstance(self.named.resolve(target, older), Unsolvable):
                return None
            return lambda c: c.target == target and c.build.version < failed.build.version
        torch = next(public(p.version) for p in result.packages if p.name == "torch")
        return lambda c: c.target == target and torch < c.build.version < failed.build.version

    def _confirm_rules(self, failure: FailedCheck, candidate: Candidate) -> None:
        """A requirement overrules a rule's warning, until the checks confirm the rule."""
        blamed = self.ranking.request.required_names.intersection(failure.error.packages)
        rules = [rule for name, rule in self.ranking.losses(candidate).items() if name in blamed]

        def has_the_same_rule(other: Candidate) -> bool:
            return any(rule in rules for rule in self.ranking.losses(other).values())

        self._learnt.append((frozenset(), has_the_same_rule))


def _always(_: Candidate) -> bool:
    return True


def _from_rule(broken: BrokenRule, failed: Candidate) -> _FailsAlike:
    def still_holds(other: Candidate) -> bool:
        versions = {**broken.stack.versions, **other.stack.versions}
        stack = replace(other.stack, versions=versions, nvcc=broken.stack.nvcc)
        # A newer torch may open a way round the rule.
        return other.build.version <= failed.build.version and broken.rule.holds(stack)

    return still_holds


def _from_missing_runtime(error: Finding) -> _FailsAlike | None:
    matches = map(_CUDA_RUNTIME.fullmatch, error.link.missing if error.link else ())
    majors = [int(match[1]) for match in matches if match]
    return (lambda other: other.build.cuda.major not in majors) if majors else None
