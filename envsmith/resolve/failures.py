"""Why the solver found no set. These stay data until a command turns them into findings."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from textwrap import shorten

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.compat.rules import Conflict, Stack
from envsmith.findings import Finding


class Obstacle(Enum):
    """What keeps a package's source code from being locked."""

    UNKNOWN_REQUIREMENTS = "does not say what it requires"
    NOT_AN_EXTENSION = "has to be compiled, and is not a torch extension"
    HAS_OTHER_WHEELS = "has to be compiled, and that release has wheels for other targets"


@dataclass(frozen=True)
class Unbuildable:
    """A release that has no wheel, and whose source will not do."""

    name: str
    version: Version
    obstacle: Obstacle

    def __str__(self) -> str:
        return f"the source of {self.name} {self.version} {self.obstacle.value}"


@dataclass(frozen=True)
class Unsolvable:
    """The requirements do not resolve at all."""

    # In the words of uv or pip.
    explanation: str = ""
    # Packages that were passed over because they come only as source.
    without_wheels: tuple[str, ...] = ()
    unbuildable: tuple[Unbuildable, ...] = ()
    # Whether the index lacks some package or release altogether.
    lacks_a_release: bool = False
    # The ranges whose newest release could not be taken, perhaps for lack of a wheel.
    skipped: tuple[Requirement, ...] = ()

    @property
    def evidence(self) -> list[str]:
        return [*self.explanation.splitlines(), *sorted(map(str, self.unbuildable))]

    @property
    def reason(self) -> str:
        text = " ".join(self.explanation.partition("hint:")[0].split()).removeprefix("cause: ")
        facts = re.sub(r"(?:And b|B)ecause |,? we can conclude that .*?(?=\.( |$))", "", text)
        return "; ".join([shorten(facts, 240, placeholder=" ..."), *map(str, self.unbuildable)])

    def mentions(self, name: str) -> bool:
        """uv and pip name the packages in conflict only in prose. uv's hints name others."""
        words = re.findall(r"[\w.-]*\w", self.explanation.partition("hint:")[0].lower())
        return name in words or any(source.name == name for source in self.unbuildable)


@dataclass(frozen=True)
class BrokenRule:
    """The requirements resolve, but into a set that breaks this rule of the matrix."""

    rule: Conflict
    stack: Stack
    # The packages that blocked the search's ways round it.
    in_the_way: frozenset[str] = frozenset()

    @property
    def error(self) -> Finding:
        return self.rule.describe(self.stack)

    @property
    def reason(self) -> str:
        return self.rule.reason

    def mentions(self, name: str) -> bool:
        return name in self.rule.when


@dataclass(frozen=True)
class FailedCheck:
    """The requirements resolve, but into a set whose files show this error."""

    error: Finding
    # The packages that blocked the search's ways round it.
    in_the_way: frozenset[str] = frozenset()

    @property
    def reason(self) -> str:
        return self.error.message

    def mentions(self, name: str) -> bool:
        return name in self.error.packages


Failure = Unsolvable | BrokenRule | FailedCheck
