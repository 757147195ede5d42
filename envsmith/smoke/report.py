"""The result of a smoke run."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from envsmith.findings import Finding


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: str
    reason: str
    seconds: float


@dataclass(frozen=True)
class SeenGpu:
    name: str
    capability: str
    driver: str | None


@dataclass(frozen=True)
class Report:
    level: Literal["gpu", "cpu"]
    gpus: tuple[SeenGpu, ...]
    checks: tuple[CheckResult, ...]
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "level": self.level,
            "gpus": [asdict(gpu) for gpu in self.gpus],
            "checks": [asdict(check) for check in self.checks],
        }


def is_envsmith_report(text: str) -> bool:
    try:
        document = json.loads(text)
    except ValueError:
        return False
    return isinstance(document, dict) and {"schema", "findings", "level"} <= document.keys()
