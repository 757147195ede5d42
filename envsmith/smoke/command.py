"""`envsmith smoke`: run the probe in an environment, and save its report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envsmith.build.records import changed_code
from envsmith.compat.load import load_matrix
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import UsageError, full_disk_behind
from envsmith.findings import by_importance, finding, json_document
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.model.request import Request
from envsmith.smoke.environment import SmokeEnvironment
from envsmith.smoke.exported import ProbeLog, read_log
from envsmith.smoke.features import Features
from envsmith.smoke.launch import watch
from envsmith.smoke.planning import plan_for
from envsmith.smoke.probe.plan import Plan
from envsmith.smoke.report import SmokeReport, json_with_keys
from envsmith.smoke.verdict import FinishedCheck, judge
from envsmith.util.files import refuse_foreign, write_json
from envsmith.util.parallel import Jobs


@dataclass(frozen=True)
class SmokeOptions:
    """The flags of a smoke test that are the same on every back end."""

    time_limit: float
    require_gpu: bool = False
    report: Path | None = None
    force: bool = False

    def refuse_foreign_report(self) -> None:
        if self.report:
            is_report = json_with_keys("schema", "findings", "level")
            refuse_foreign(self.report, is_report, force=self.force)


@dataclass(frozen=True)
class SmokeResult:
    """A smoke test's report, the checks that it was made from, and what was tested."""

    report: SmokeReport
    checks: list[FinishedCheck]
    identity: dict[str, Any]
    lock: Lock | None

    def to_json(self) -> dict[str, Any]:
        lock_digest = self.lock.digest if self.lock else None
        return {**self.report.to_json(), **self.identity, "lock_digest": lock_digest}


def smoke(
    environment: SmokeEnvironment, options: SmokeOptions, context: Context, jobs: Jobs | None = None
) -> SmokeResult:
    options.refuse_foreign_report()
    lock = environment.lock
    matrix = context.about(lock).matrix_if_found
    plan = plan_for(lock, matrix, options.time_limit)
    checks, gpu_refusal = run_probe(environment, plan, context, jobs)
    checks = _weighed(checks, lock, matrix)
    report = judge(checks, lock, gpu_refusal, require_gpu=options.require_gpu)
    stale = changed_code(environment.identity.get("source"), context.cache)
    findings = tuple(by_importance([*report.findings, *stale]))
    report = replace(report, findings=findings, checks_release=plan.checks_release)
    return _saved(SmokeResult(report, checks, environment.identity, lock), options.report)


def run_probe(
    environment: SmokeEnvironment, plan: Plan, context: Context, jobs: Jobs | None = None
) -> tuple[list[FinishedCheck], str | None]:
    """Return the checks, and Docker's error if the container had to start without GPUs."""
    context.log.debug("testing %s with the plan %s", environment.identity, plan)
    with environment.runner.start(plan) as probe:
        return watch(probe, plan.time_limit, context, jobs or Jobs()), probe.gpu_refusal


def _weighed(checks: list[FinishedCheck], lock: Lock | None, matrix: Matrix) -> list[FinishedCheck]:
    return Features.used_by(lock.request if lock else Request(), matrix).weighed(checks)


def smoke_from_log(path: Path, lock_path: Path | None, options: SmokeOptions) -> SmokeResult:
    """Make the report from what an exported probe printed, and run nothing."""
    log = read_log(path)
    lock = _lock_of(log, path, lock_path)
    checks = _weighed(log.checks, lock, load_matrix())
    report = judge(checks, lock, None, require_gpu=options.require_gpu)
    findings, stamp = report.findings, log.image_stamp
    if log.changes:
        message = f"the container was changed, so its image was not tested: {log.changes[0]}"
        fix = "For a report that `publish` takes, run the probe in a fresh container of the image."
        changed = finding(
            "environment-drift", message, severity="warning", fix=fix, evidence=log.changes
        )
        findings, stamp = tuple(by_importance([changed, *findings])), None
    report = replace(report, findings=findings, from_log=True, checks_release=log.checks_release)
    return _saved(SmokeResult(report, checks, {"image_stamp": stamp}, lock), options.report)


def _lock_of(log: ProbeLog, origin: Path, named: Path | None) -> Lock | None:
    if log.lock_digest is None and named is None:
        return None
    path = named or DEFAULT_LOCK
    lock = read_lock(path) if named or path.exists() else None
    if lock and lock.digest == log.lock_digest:
        return lock
    why = f"not exported from {path}" if lock else f"exported from a lock, and {path} is absent"
    fix = "Name the lock that `envsmith export probe` was given, or export and run it again."
    raise UsageError.because("report-mismatch", f"the probe that wrote {origin} was {why}", fix)


def _saved(result: SmokeResult, path: Path | None) -> SmokeResult:
    if error := full_disk_behind(result.report.findings):
        raise error
    if path:
        write_json(path, json_document(result.report.findings, result.to_json()))
    return result
