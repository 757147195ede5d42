"""Poetry's and conda's version constraints, in PEP 440's terms. Bad ones raise ValueError."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=]|)(.+)")


def alternatives(text: str) -> list[SpecifierSet]:
    """Return one set for each side of | or ||. A version with no operator is exact."""
    text = re.sub(r"(?<=[\^~<>=])\s+", "", text)
    return [
        SpecifierSet(",".join(map(_clause, side.replace(",", " ").split())))
        for side in re.split(r"\|\|?", text)
    ]


def newest(sides: Sequence[SpecifierSet]) -> SpecifierSet:
    """PEP 440 has no `or`. Whatever meets one side meets the whole, so one side is safe."""

    def versions(side: SpecifierSet) -> list[Version]:
        return sorted(Version(clause.version.removesuffix(".*")) for clause in side)

    return max(sides, key=versions) if all(sides) else SpecifierSet()


def whole_minors(specifiers: SpecifierSet) -> SpecifierSet:
    """A lock is for a minor release of Python, so a pin of a patch stands for its minor."""
    clauses = (re.sub(r"^==(\d+\.\d+).*", r"==\1.*", str(clause)) for clause in specifiers)
    return SpecifierSet(",".join(re.sub(r"^==(\d+)$", r"==\1.*", clause) for clause in clauses))


def python_range(sides: Sequence[SpecifierSet]) -> SpecifierSet:
    sides = [whole_minors(side) for side in sides]
    if len(sides) == 1:
        return sides[0]
    minors = [
        minor
        for minor in range(30)
        if not all((side & f"==3.{minor}.*").is_unsatisfiable() for side in sides)
    ]
    if not minors:
        raise ValueError("it allows no Python 3")
    gaps = (f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors)
    return SpecifierSet(",".join([f">=3.{minors[0]}", f"<3.{minors[-1] + 1}", *gaps]))


def _clause(text: str) -> str:
    clause = _CLAUSE.fullmatch(text)
    if clause is None or clause[2] == "*":
        return ""
    operator, written = clause.groups()
    bare = re.sub(r"(\.?\*|\.x)+$", "", written)
    version = Version(bare)
    if operator in ("", "=", "==", "!="):
        wildcard = ".*" if bare != written else ""
        return f"!={version}{wildcard}" if operator == "!=" else f"=={version}{wildcard}"
    if operator not in ("^", "~"):
        return f"{operator}{version.public}"
    release = version.release
    if operator == "^":
        fixed = next((index for index, part in enumerate(release[:3]) if part), len(release) - 1)
    else:
        fixed = min(1, len(release) - 1)
    upper_bound = ".".join(map(str, (*release[:fixed], release[fixed] + 1)))
    return f">={version.public},<{upper_bound}"
