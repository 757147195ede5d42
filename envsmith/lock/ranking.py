"""What counts for more than a candidate's own rank: whether it runs here, and what it loses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.requirements import Requirement

from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Conflict
from envsmith.compat.this_machine import LikelyDriver
from envsmith.model.request import Request, name_of
from envsmith.model.target import Target
from envsmith.resolve.candidates import Candidate, cuda_rank


@dataclass(frozen=True)
class Ranking:
    """It sorts the torch builds into tiers."""

    request: Request
    matrix: Matrix
    driver: LikelyDriver | None = None

    def tiers(self, candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
        """Best first, each in the order given."""
        ordered = sorted(candidates, key=self.standing, reverse=True)
        return (list(tier) for _, tier in groupby(ordered, self.standing))

    def standing(self, candidate: Candidate) -> tuple[object, ...]:
        """Higher is better. With --cuda every candidate is of its major, and any will do."""
        cuda = () if self.request.cuda else cuda_rank(candidate, self.request, self.matrix)
        return self.runs_here(candidate), cuda, -len(self.losses(candidate))

    def runs_here(self, candidate: Candidate) -> bool:
        """True as well if the target is not this machine."""
        driver = self.driver
        return not (driver and driver.is_here and driver.unmet_need(candidate.stack, self.matrix))

    def losses(self, candidate: Candidate) -> dict[str, Conflict]:
        """The packages that the rules alone keep from this torch, each with its rule."""
        stack = candidate.stack
        return {
            name: rule
            for name, requirement, rule in reversed(self._excluding)
            if name not in stack.versions and rule.deciding_package(stack) == name
            if self._is_in_force(requirement, candidate.target)
        }

    def _is_in_force(self, requirement: Requirement, target: Target) -> bool:
        """The user's own requirement takes the place of a default, where its marker holds."""
        own = [r for r in self.request.requirements if name_of(r) == name_of(requirement)]
        in_force = list(filter(target.admits, own))
        return requirement in in_force if in_force else requirement not in own

    @cached_property
    def _excluding(self) -> list[tuple[str, Requirement, Conflict]]:
        request, rules = self.request, self.matrix.conflicts
        defaults = () if request.listing else self.matrix.defaults.optional_packages
        pairs = [(r, rule) for r in defaults if name_of(r) not in request.without for rule in rules]
        # A requirement may overrule any other warning, but the checks would find this one too.
        missing = [rule for rule in rules if rule.cause == "cuda-library-missing"]
        pairs += [(r, rule) for r in request.requirements for rule in missing]
        return [(name_of(r), r, rule) for r, rule in pairs if _leaves_no_version(rule, r)]


def _leaves_no_version(rule: Conflict, requirement: Requirement) -> bool:
    name = name_of(requirement)
    return (
        rule.severity != "note"
        and name in rule.when
        and all(
            (escape.specifier & requirement.specifier).is_unsatisfiable()
            for escape in rule.escapes_of(name)
        )
    )
