"""Remember that a set passed the checks, so that locking it again need not repeat them.

A verdict depends only on the files' hashes, the conditions, and envsmith's own code and data.
`envsmith check` never uses one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from envsmith.analysis.checker import CheckReport
from envsmith.analysis.package_set import Conditions
from envsmith.findings import Finding
from envsmith.model.lock import LockedPackage
from envsmith.util.bundled import bundled
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key


@dataclass(frozen=True)
class PassedSets:
    """The sets that have passed, in the cache."""

    cache: Cache
    # Whatever else the checks were given.
    inputs: object

    def get(self, packages: Sequence[LockedPackage], conditions: Conditions) -> CheckReport | None:
        """Only what a lock takes from a report: its warnings, and the driver for its PTX."""
        if verdict := self.cache.recall(Section.VERDICTS, self._key(packages, conditions)):
            findings, driver = verdict
            measured = tuple(map(Finding.from_dict, findings))
            return CheckReport(measured, ptx_driver=Version(driver) if driver else None)
        return None

    def put(
        self, packages: Sequence[LockedPackage], conditions: Conditions, report: CheckReport
    ) -> None:
        findings = [found.to_dict() for found in report.measured]
        driver = report.ptx_driver and str(report.ptx_driver)
        self.cache.keep(Section.VERDICTS, self._key(packages, conditions), [findings, driver])

    def _key(self, packages: Sequence[LockedPackage], conditions: Conditions) -> str:
        files = sorted((p.name, p.version, p.artifact.sha256, p.artifact.source) for p in packages)
        facts = vars(conditions) | {"requested": sorted(conditions.requested)}
        return cache_key(_own_files(), files, facts, self.inputs)


@cache
def _own_files() -> str:
    code = Path(__file__).parents[1]
    paths = sorted({*code.rglob("*.py"), *code.glob("*.yaml"), *bundled("matrices").iterdir()})
    return cache_key([(path, (facts := path.stat()).st_size, facts.st_ctime_ns) for path in paths])
