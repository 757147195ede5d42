"""Every pattern of causes.yaml and symptoms.yaml, matched in one pass.

RE2 takes time in proportion to the text, whatever a log holds, and tries all patterns at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import re2

from envsmith.findings import catalogue
from envsmith.util.bundled import shipped_yaml

Role = Literal["harmless", "echo", "sure", "warning", "in-library", "symptom"]
_AUTOMATON_BYTES = 48 << 20


@dataclass(frozen=True)
class Sign:
    role: Role
    pattern: str
    causes: tuple[str, ...] = ()
    says: str = ""
    after: str | None = None
    may_be_clean_up: bool = False


@cache
def lore() -> dict[str, Any]:
    document: dict[str, Any] = shipped_yaml(Path(__file__).with_name("symptoms.yaml"))
    return document


@cache
def cause_signs() -> tuple[Sign, ...]:
    roles: tuple[Role, ...] = ("sure", "warning", "in-library")
    return tuple(
        Sign(role, pattern, (name,))
        for name, cause in catalogue().items()
        for role, patterns in zip(
            roles, (cause.patterns, cause.warnings, cause.in_library), strict=True
        )
        for pattern in patterns
    )


@cache
def log_signs() -> tuple[Sign, ...]:
    """In order of precedence. A cause that has no `means` is one that only the smoke can tell."""
    return (
        *(Sign("harmless", pattern) for pattern in lore()["harmless"]),
        *(Sign("echo", pattern) for pattern in lore()["echoes"]),
        *(s for s in cause_signs() if catalogue()[s.causes[0]].means and s.role != "in-library"),
        *(
            Sign(
                "symptom",
                s["pattern"],
                tuple(s["causes"]),
                s.get("says", ""),
                s.get("after"),
                "may-be-clean-up" in s,
            )
            for s in lore()["symptoms"]
        ),
        *(sign for sign in cause_signs() if sign.role == "in-library"),
    )


class PatternSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        options = re2.Options()
        options.max_mem = _AUTOMATON_BYTES
        self._set = re2.Set.SearchSet(options)
        for pattern in patterns:
            self._set.Add(_expression(pattern))
        self._set.Compile()

    def matching(self, text: str | bytes) -> Sequence[int]:
        data = text.encode(errors="replace") if isinstance(text, str) else text
        return sorted(self._set.Match(data) or ())


def spans(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _compiled(pattern).finditer(text))


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(_expression(pattern))


def _expression(pattern: str) -> str:
    return "(?m)" + pattern.replace(" ", r"[^\S\n]*")
