"""`envsmith smoke`: run the probe in an environment, and save its report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envsmith.context import Context
from envsmith.errors import UsageError, full_disk_behind
from envsmith.findings import by_importance, finding, json_document
from envsmith.model.lock import Lock
from envsmith.model.lockfile import DEFAULT_LOCK, read_lock
from envsmith.smoke.environment import Subject
from envsmith.smoke.exported import ProbeLog, read_log
from envsmith.smoke.report import SmokeReport, is_envsmith_report
from envsmith.smoke.session import run_smoke
from envsmith.smoke.verdict import judge
from envsmith.util.files import refuse_foreign, write_json
from envsmith.util.parallel import Jobs


@dataclass(frozen=True)
class SmokeOptions:
    time_limit: float
    require_gpu: bool = False
    report: Path | None = None
    force: bool = False

    def refuse_foreign_report(self) -> None:
        if self.report:
            refuse_foreign(self.report, is_envsmith_report, force=self.force)


def smoke(
    subject: Subject,
    options: SmokeOptions,
    context: Context,
    jobs: Jobs | None = None,
) -> tuple[SmokeReport, dict[str, Any]]:
    """The report, and its keys as JSON."""
    options.refuse_foreign_report()
    report = run_smoke(
        subject.runner,
        subject.lock,
        context.about(subject.lock).matrix_if_found,
        context.progress,
        require_gpu=options.require_gpu,
        time_limit=options.time_limit,
        jobs=jobs or Jobs(),
    )
    return _saved(report, subject.identity, subject.lock, options)


def smoke_from_log(
    path: Path, lock_path: Path | None, options: SmokeOptions
) -> tuple[SmokeReport, dict[str, Any]]:
    """The same, from what an exported probe printed."""
    log = read_log(path)
    lock = _lock_of(log, path, lock_path)
    report = judge(log.observed, lock, None, require_gpu=options.require_gpu)
    if error := full_disk_behind(report.findings):
        raise error
    findings, stamp = report.findings, log.image_stamp
    if log.changes:
        message = f"the container differs from its image, so no image is proved: {log.changes[0]}"
        fix = "For a report that `publish` takes, run the probe in a fresh container of the image."
        changed = finding(
            "environment-drift", message, severity="warning", fix=fix, evidence=log.changes
        )
        findings, stamp = tuple(by_importance([changed, *findings])), None
    report = replace(report, findings=findings, from_log=True, checks_release=log.checks_release)
    return _saved(report, {"image_stamp": stamp}, lock, options)


def _lock_of(log: ProbeLog, origin: Path, named: Path | None) -> Lock | None:
    if log.lock_digest is None and named is None:
        return None
    path = named or DEFAULT_LOCK
    lock = read_lock(path) if named or path.exists() else None
    if lock is None or lock.digest != log.lock_digest:
        message = f"the probe that wrote {origin} was not exported from {path}"
        if lock is None:
            message = (
                f"the probe that wrote {origin} was exported from a lock, and {path} is absent"
            )
        fix = "Name the lock that `envsmith export probe` was given, or export and run it again."
        raise UsageError.because("report-mismatch", message, fix)
    return lock


def _saved(
    report: SmokeReport, identity: dict[str, Any], lock: Lock | None, options: SmokeOptions
) -> tuple[SmokeReport, dict[str, Any]]:
    keys = {**report.to_json(), **identity, "lock_digest": lock and lock.digest}
    if options.report:
        write_json(options.report, json_document(report.findings, keys))
    return report, keys
