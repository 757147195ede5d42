"""The report of a smoke test, and its JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from envsmith.findings import Finding
from envsmith.model.target import Release


@dataclass(frozen=True)
class CheckResult:
    """One check in a report: whether it passed, failed or was skipped, and why."""

    name: str
    status: str
    reason: str
    seconds: float
    # The simulated GPU that it ran on, which its name also says.
    simulated: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, keys: Mapping[str, Any]) -> CheckResult:
        name, status, reason = (str(keys[key]) for key in ("name", "status", "reason"))
        return cls(name, status, reason, float(keys["seconds"]), keys.get("simulated"))


@dataclass(frozen=True)
class SimulatedGpu:
    """A GPU that the probe simulated on the CPU."""

    name: str
    capability: str


@dataclass(frozen=True)
class SeenGpu:
    """A real GPU that the driver listed."""

    name: str
    capability: str
    driver: str | None


@dataclass(frozen=True)
class SmokeReport:
    """What a smoke test found. Its level is `gpu` only if the checks passed on a real GPU."""

    level: Literal["gpu", "cpu"]
    gpus: tuple[SeenGpu, ...]
    checks: tuple[CheckResult, ...]
    findings: tuple[Finding, ...]
    simulated: tuple[SimulatedGpu, ...] = ()
    # A sentence for each thing that the simulation replaced.
    replaced: tuple[str, ...] = ()
    # Whether it was read from an exported probe's log, and not watched by envsmith.
    from_log: bool = False
    # The release of the probe's list of checks. Later checks are not required of this report.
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
        gpus, simulated = document["gpus"], document.get("simulated", ())
        return cls(
            level="gpu" if document["level"] == "gpu" else "cpu",
            gpus=tuple(
                SeenGpu(str(gpu["name"]), str(Release.parse(gpu["capability"])), gpu.get("driver"))
                for gpu in gpus
            ),
            checks=tuple(map(CheckResult.from_json, document["checks"])),
            findings=tuple(map(Finding.from_dict, document["findings"])),
            simulated=tuple(SimulatedGpu(str(g["name"]), str(g["capability"])) for g in simulated),
            replaced=tuple(map(str, document.get("replaced", ()))),
            from_log=bool(document.get("from_log")),
            checks_release=checks_release_in(document),
        )


def checks_release_in(document: Mapping[str, Any]) -> int:
    """Reports and logs of the first release do not name it."""
    release = document.get("checks_release", 1)
    if not isinstance(release, int) or release < 1:
        raise ValueError(f"{release!r} is no release of the checks")
    return release


def json_with_keys(*keys: str) -> Callable[[str], bool]:
    """Make the test by which envsmith knows a JSON file of its own, which it may overwrite."""

    def has_them(text: str) -> bool:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            return False
        return isinstance(document, dict) and document.keys() >= set(keys)

    return has_them
