"""Facts about model families, flash-attn and GPU memory, from matrices/jobs.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Literal

from packaging.specifiers import SpecifierSet

from envsmith.model.target import Gpu
from envsmith.util.bundled import bundled
from envsmith.util.yaml_convert import Key, convert
from envsmith.util.yaml_nodes import read_yaml


@dataclass(frozen=True)
class Family:
    """What models of some types have in common that their config.json does not say."""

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
    """The largest attention head that some releases of flash-attn can train."""

    versions: SpecifierSet
    largest_head: int
    small_gpus: bool = False
    with_dropout: bool = False


@dataclass(frozen=True)
class JobFacts:
    """The contents of jobs.yaml, whose comments describe each part."""

    source: Mapping[str, str]
    families: tuple[Family, ...]
    flash_limits: Annotated[tuple[FlashLimit, ...], Key("flash-attn")]
    common_words: tuple[str, ...]
    common_ids: Mapping[str, tuple[int, ...]]
    memory: Mapping[str, tuple[int, ...]]
    instance_memory: Mapping[int, tuple[str, ...]]


@cache
def job_facts() -> JobFacts:
    return convert(read_yaml(bundled("matrices") / "jobs.yaml", trusted=True), JobFacts)


def memory_sizes(gpu: Gpu, spelling: str) -> tuple[int, ...]:
    """Return every size, in gigabytes, that a GPU of this name may have. sm_80 has none."""
    sizes = job_facts().memory.get(gpu.name, ())
    instance = spelling.strip().lower().removeprefix("ml.")
    for size, patterns in job_facts().instance_memory.items():
        if any(fnmatchcase(instance, pattern.lower()) for pattern in patterns):
            return (size,)
    # In a slice's name, such as 3g.20gb, the first number counts compute units. So does 1g on GCP.
    named = re.findall(r"(?i)(?<![a-z\d])(?<!gpu-)(\d+) ?(?:gb?|[cq])(?![a-z\d])", spelling)
    # A GH200's name gives its host's memory.
    if named and (not sizes or int(named[-1]) <= max(sizes)):
        return (int(named[-1]),)
    return sizes
