"""From the probe's outcomes to a report that claims no more than they show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import SpecifierSet

from envsmith.diagnose.messages import refused_gpus
from envsmith.findings import Finding, by_importance, finding
from envsmith.lockfile import Lock, LockedPackage
from envsmith.smoke.blame import Installed, findings_for
from envsmith.smoke.probe.outcome import Outcome
from envsmith.smoke.report import CheckResult, Report, SeenGpu


@dataclass(frozen=True)
class Observed:
    name: str
    seconds: float
    outcome: Outcome


def judge(
    observed: list[Observed], lock: Lock | None, gpu_refusal: str | None, *, require_gpu: bool
) -> Report:
    outcomes = {check.name: check.outcome for check in observed}

    def facts(name: str) -> Mapping[str, Any]:
        return outcomes[name].facts if name in outcomes else {}

    installed = Installed(
        facts("packages").get("versions", {}),
        facts("packages").get("requires", {}),
        facts("torch").get("cxx11_abi"),
    )
    findings = _without_echoes(
        found
        for check in observed
        for problem in check.outcome.problems
        for found in findings_for(problem, installed)
    )
    if gpu_refusal:
        findings = [_with_refusal(found, gpu_refusal) for found in findings]
    if lock and installed.versions:
        findings += _drift(lock, installed)

    driver = facts("driver")
    gpus = tuple(
        SeenGpu(name, f"{capability // 10}.{capability % 10}", driver["driver"])
        for name, capability in zip(
            driver.get("names", ()), driver.get("capabilities", ()), strict=True
        )
    )
    has_failed = any(found.severity == "error" for found in findings)
    gap = _gap_in_gpu_proof(outcomes)
    if gap and require_gpu:
        findings.append(finding("gpu-not-visible", f"a GPU is required, but {gap}"))
    elif gap and not has_failed:
        findings.append(
            finding("gpu-unverified", f"the GPU is unverified: {gap}", severity="warning")
        )
    checks = (CheckResult(c.name, c.outcome.status, c.outcome.reason, c.seconds) for c in observed)
    return Report(
        "cpu" if gap or has_failed else "gpu", gpus, tuple(checks), tuple(by_importance(findings))
    )


def _gap_in_gpu_proof(outcomes: Mapping[str, Outcome]) -> str | None:
    """Why the run does not prove the GPU, failed checks aside."""
    driver = outcomes.get("driver")
    if driver is None or driver.status == "skipped":
        return "this machine has no NVIDIA GPU" if driver else "the driver was not examined"
    if driver.status == "failed":
        return None
    # Libraries can be imitated from user space. The kernel's device node cannot.
    if not driver.facts["kernel_driver"]:
        return "the CUDA library in use has no kernel driver behind it"
    if "cublas" not in outcomes or outcomes["cublas"].status == "skipped":
        return "nothing was computed on it"
    return None


def _without_echoes(findings: Iterator[Finding]) -> list[Finding]:
    """One fault fails many checks; keep its first and most direct report."""
    kept: dict[object, Finding] = {}
    for found in findings:
        kept.setdefault((found.cause, found.severity, found.file or found.message), found)
    return list(kept.values())


def _with_refusal(found: Finding, refusal: str) -> Finding:
    if found.cause != "gpu-not-visible":
        return found
    explained = refused_gpus(found.message, refusal)
    return replace(explained, evidence=(*found.evidence, *explained.evidence))


def _drift(lock: Lock, installed: Installed) -> Iterator[Finding]:
    absent = [name for name in lock.versions if name not in installed.versions]
    if absent:
        message = f"locked but not installed: {', '.join(absent)}"
        yield finding("environment-drift", message, packages=absent)
    changed = {
        p.name: f"{p.name} is {installed.versions[p.name]}, locked at {p.version}"
        for p in lock.packages
        if p.name in installed.versions and _differs(p, installed.versions[p.name])
    }
    if changed:
        message = f"the environment differs from its lock: {'; '.join(changed.values())}"
        yield finding("environment-drift", message, severity="warning", packages=changed)


def _differs(locked: LockedPackage, installed: str) -> bool:
    if locked.artifact.source == "url" and not locked.artifact.is_wheel:
        return False  # Only its build knew its version.
    # flash-attn's wheels are renamed once built, so their metadata lacks the local part.
    is_renamed = locked.artifact.source in ("github", "url") and "+" not in installed
    version = locked.version.public if is_renamed else locked.version
    return not SpecifierSet(f"=={version}").contains(installed, prereleases=True)
