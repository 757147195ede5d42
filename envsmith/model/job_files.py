"""What a lock records of the job files that it was made for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement


@dataclass(frozen=True)
class ModelFacts:
    """What a model's config.json says about the packages that load it."""

    name: str
    type: str
    # Its folder has code of its own, which trust_remote_code runs.
    has_code: bool = False
    # The method by which its stored weights are quantized.
    quantization: str = ""

    @classmethod
    def of(cls, name: str, config: Mapping[str, Any]) -> ModelFacts:
        code, quantized = config.get("auto_map"), config.get("quantization_config")
        has_code = isinstance(code, dict) and "AutoConfig" in code
        method = (
            quantized.get("quant_method", "bitsandbytes") if isinstance(quantized, dict) else ""
        )
        return cls(name, str(config.get("model_type") or ""), has_code, str(method))


@dataclass(frozen=True)
class JobFiles:
    """The files of --for, and what they were found to need."""

    files: tuple[str, ...]
    requirements: tuple[Requirement, ...] = ()
    # So that a machine which cannot read a model locks the same.
    models: tuple[ModelFacts, ...] = ()
