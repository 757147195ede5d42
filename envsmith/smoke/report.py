"""The result of a smoke run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from envsmith.findings import Finding
from envsmith.model.target import Release


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: str
    reason: str
    seconds: float
    # The simulated GPU that it ran on, which its name also says.
    simulated: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class SimulatedGpu:
    name: str
    capability: str


@dataclass(frozen=True)
class SeenGpu:
    name: str
    capability: str
    driver: str | None


@dataclass(frozen=True)
class SmokeReport:
    level: Literal["gpu", "cpu"]
    gpus: tuple[SeenGpu, ...]
    checks: tuple[CheckResult, ...]
    findings: tuple[Finding, ...]
    simulated: tuple[SimulatedGpu, ...] = ()
    # What stood in for the hardware there, a sentence each.
    replaced: tuple[str, ...] = ()
    # Whether it was read from an exported probe's log, and not watched by envsmith.
    from_log: bool = False
    # Of the probe's list of checks. Those that came later are not asked of it.
    checks_release: int = 1

    def to_json(self) -> dict[str, Any]:
        return {
            "level": self.level,
            "gpus": [asdict(gpu) for gpu in self.gpus],
            "checks": [check.to_json() for check in self.checks],
            "simulated": [asdict(gpu) for gpu in self.simulated],
            "replaced": list(self.replaced),
            "from_log": self.from_log,
            "checks_release": self.checks_release,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> SmokeReport:
        """Raises LookupError, TypeError or ValueError if it is not one."""
        checks = (
            CheckResult(
                str(c["name"]),
                str(c["status"]),
                str(c["reason"]),
                float(c["seconds"]),
                c.get("simulated"),
            )
            for c in document["checks"]
        )
        gpus = (
            SeenGpu(str(g["name"]), str(Release.parse(g["capability"])), g.get("driver"))
            for g in document["gpus"]
        )
        level: Literal["gpu", "cpu"] = "gpu" if document["level"] == "gpu" else "cpu"
        return cls(
            level,
            tuple(gpus),
            tuple(checks),
            tuple(map(Finding.from_dict, document["findings"])),
            tuple(
                SimulatedGpu(str(g["name"]), str(g["capability"]))
                for g in document.get("simulated", ())
            ),
            tuple(map(str, document.get("replaced", ()))),
            bool(document.get("from_log")),
            checks_release_in(document),
        )


def checks_release_in(document: Mapping[str, Any]) -> int:
    """Reports and logs of the first release do not name it."""
    release = document.get("checks_release", 1)
    if not isinstance(release, int) or release < 1:
        raise ValueError(f"{release!r} is no release of the checks")
    return release


def is_envsmith_report(text: str) -> bool:
    return has_json_keys(text, "schema", "findings", "level")


def has_json_keys(text: str, *keys: str) -> bool:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(document, dict) and document.keys() >= set(keys)
