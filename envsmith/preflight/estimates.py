"""An estimate of memory, as a sum whose terms can be shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, TypeVar

T = TypeVar("T")
GIB = 1 << 30
_MOST_CHANGES = 5


@dataclass(frozen=True)
class Term:
    """One part of an estimate, with the formula that gives it."""

    name: str
    bytes: float
    working: str


@dataclass(frozen=True)
class Estimate:
    """An amount of memory, as the sum of its terms."""

    terms: tuple[Term, ...]

    @property
    def total(self) -> float:
        return sum(term.bytes for term in self.terms)

    def working(self) -> list[str]:
        return [f"{term.name}: {gib(term.bytes)} = {term.working}" for term in self.terms]

    def to_json(self) -> dict[str, Any]:
        terms = [{**vars(term), "bytes": round(term.bytes)} for term in self.terms]
        return {"bytes": round(self.total), "terms": terms}


def estimate_of(*terms: Term) -> Estimate:
    return Estimate(tuple(term for term in terms if term.bytes))


def mildest_changes(
    start: T,
    settings: Sequence[Mapping[str, Callable[[T], T]]],
    need: Callable[[T], float],
    room: float,
) -> tuple[str, float] | None:
    """Name the mildest changes with which a job fits, and its need.

    A setting has the changes of which only one can be made. List both mildest first.
    """
    for place, setting in enumerate(settings):
        for last, count in product(setting.items(), range(_MOST_CHANGES)):
            groups = combinations(settings[:place], count)
            for chosen in (c for group in groups for c in product(*(s.items() for s in group))):
                changed = start
                for _, apply in (*chosen, last):
                    changed = apply(changed)
                if (total := need(changed)) <= room:
                    return " and ".join(name for name, _ in (*chosen, last)), total
    return None


def gib(size: float) -> str:
    if size < GIB:
        return f"{size / (1 << 20):.0f} MiB"
    return f"{size / GIB:.{0 if size >= 100 * GIB else 1}f} GiB"


def count_text(number: float) -> str:
    return f"{number / 1e9:.2f}B" if number >= 1e9 else f"{number / 1e6:.1f}M"
