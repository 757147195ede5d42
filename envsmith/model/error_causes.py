"""Recognise a cause in the text of an error."""

from __future__ import annotations

import re

from envsmith.findings import Finding, finding
from envsmith.model.error_patterns import PatternSet, cause_rules

_UNDEFINED_SYMBOL = re.compile(r"undefined symbol: ([\w$.]+)")
_MISSING_LIBRARY = re.compile(r"([\w.+-]+\.so[.\d]*): cannot open shared object")


def cause_in(text: str) -> str | None:
    """Name the cause in the output of something that envsmith ran, with no user code in it."""
    matching = PatternSet(rule.pattern for rule in cause_rules()).matching(text)
    return cause_rules()[matching[0]].causes[0] if matching else None


def refused_gpus(message: str, refusal: str) -> Finding:
    """NVIDIA's toolkit also refuses an image whose CUDA is too new for the driver."""
    evidence = [f"Docker gave the container no GPUs: {refusal}"]
    if cause_in(refusal) == "driver-too-old":
        message = "Docker gave the container no GPUs: the driver is too old for this image's CUDA"
        return finding("driver-too-old", message, evidence=evidence)
    return finding("gpu-not-visible", message, evidence=evidence)


def undefined_symbol_in(text: str) -> str | None:
    match = _UNDEFINED_SYMBOL.search(text)
    return match[1] if match else None


def missing_library_in(text: str) -> str | None:
    match = _MISSING_LIBRARY.search(text)
    return match[1] if match else None
