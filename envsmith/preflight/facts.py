"""matrices/jobs.yaml"""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from packaging.specifiers import SpecifierSet

from envsmith.model.target import Gpu
from envsmith.util.bundled import bundled, shipped_yaml


@dataclass(frozen=True)
class Family:
    types: tuple[str, ...] = ()
    positions: Literal["learned", "rotary", "none"] = "rotary"
    reserved: int = 0
    gated: bool = True
    norm: str = "rms"
    gelu: str = ""
    # Unless config.json says otherwise.
    tied: bool = False
    # Its config gives the width of the gate and the up projection together.
    halved_width: bool = False


@dataclass(frozen=True)
class FlashLimit:
    versions: SpecifierSet
    largest_head: int
    small_gpus: bool
    with_dropout: bool


@cache
def _document() -> Any:
    return shipped_yaml(bundled("matrices") / "jobs.yaml")


def family_of(model_type: str) -> Family | None:
    row = next((row for row in _document()["families"] if model_type in row["types"]), None)
    return Family(**{key.replace("-", "_"): value for key, value in row.items()}) if row else None


def flash_limits() -> list[FlashLimit]:
    return [
        FlashLimit(
            SpecifierSet(row["versions"]),
            row["largest-head"],
            row.get("small-gpus", False),
            row.get("with-dropout", False),
        )
        for row in _document()["flash-attn"]
    ]


def common_words() -> list[str]:
    return list(_document()["common-words"])


def common_ids() -> dict[str, list[int]]:
    """For each of some tokenizers, the ids of the common words."""
    return dict(_document()["common-ids"])


def memory_sizes(gpu: Gpu, spelling: str) -> tuple[int, ...]:
    """In gigabytes: every size that a GPU of this name may have. None is known for sm_80."""
    known = _document()["memory"].get(gpu.name, [])
    sizes = tuple(known) if isinstance(known, list) else (known,)
    instance = spelling.strip().lower().removeprefix("ml.")
    for size, patterns in _document()["instance-memory"].items():
        if any(fnmatchcase(instance, pattern.lower()) for pattern in patterns):
            return (size,)
    # In a slice's name, such as 3g.20gb, the first number counts compute units. So does 1g on GCP.
    named = re.findall(r"(?i)(?<![a-z\d])(?<!gpu-)(\d+) ?(?:gb?|[cq])(?![a-z\d])", spelling)
    # A GH200's name gives its host's memory.
    if named and (not sizes or int(named[-1]) <= max(sizes)):
        return (int(named[-1]),)
    return sizes
