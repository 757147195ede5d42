"""Compare the binary check with what the real loader and cuobjdump said of real wheels.

    python benchmarks/oracle.py [--loads loads.csv] [--archs archs.csv]

A row of loads.csv is one library beside one torch; `real_loads.py` makes more of them.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from envsmith.analysis.checker import Checker, CheckReport
from envsmith.analysis.package_set import Conditions
from envsmith.compat.load import load_matrix
from envsmith.model.lock import LockedPackage
from envsmith.model.target import Release, Target
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.sources.pages import listed_links
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache

MATRIX, REMOTE = load_matrix(), Remote(select_sources(), Cache.default())
CHECKER = Checker(MATRIX, REMOTE)
files_of = cache(lambda name: listed_links(REMOTE.client, name))


@cache
def torch_with_dependencies(version: str, target: Target) -> tuple[LockedPackage, ...]:
    engine = Resolver(Overlay(Catalog(REMOTE, MATRIX)))
    resolved = engine.resolve(target, [Requirement(f"torch=={version}")])
    assert isinstance(resolved, Resolved), resolved
    return resolved.packages


def check(row: dict[str, str]) -> CheckReport:
    """As the oracle was measured: the extension's wheel beside torch, without its dependencies."""
    target = Target((), Release.parse(row["python"]), MATRIX.defaults.glibc)
    file = next(f for f in files_of(row["package"]) if f.filename == row["wheel"])
    extension = LockedPackage(
        row["package"], file.version, file.as_artifact(file.sha256, file.size)
    )
    site = CHECKER.site_of([*torch_with_dependencies(row["torch"], target), extension])
    return CHECKER.check(site, Conditions(target, {row["package"]}), follows_imports=False)


def disagreement(row: dict[str, str], report: CheckReport) -> str | None:
    outcome, (detail, _, with_stub) = row["outcome"], row["detail"].partition("; ")
    if outcome == "missing-driver":
        outcome, _, detail = with_stub.removeprefix("with a stub driver: ").partition(" ")
    own = [f for f in report.measured if f.file == row["library"] and f.severity == "error"]
    verdict = next((e.verdict for e in report.extensions if e.file == row["library"]), None)
    if outcome == "ok":
        return own[0].message if own else None if verdict else "it was not judged"
    if outcome == "crash":
        return "it was called proven" if verdict == "matches" else None
    # Whether the host has FFmpeg or the like is not known, so naming the library is enough.
    is_host = outcome == "missing-library" and MATRIX.binaries.supplier_of(detail) in (
        "codec",
        "system",
    )
    if not any(detail in found.evidence for found in (report.measured if is_host else own)):
        return f"{detail} is in no finding"
    return None if is_host or verdict == "fails" else f"its verdict is {verdict}"


def compare_loads(path: Path) -> bool:
    with path.open() as stream:
        rows = sorted(csv.DictReader(stream), key=lambda row: row["torch"])
    agreed, verdicts = Counter(), Counter()
    for row in rows:
        report = check(row)
        if why := disagreement(row, report):
            print(f"torch {row['torch']}, {row['wheel']}, {row['library']}: {why}")
        agreed[row["outcome"]] += why is None
        if row["outcome"] == "ok":
            verdicts.update(e.verdict for e in report.extensions if e.file == row["library"])
    for outcome, count in Counter(row["outcome"] for row in rows).most_common():
        print(f"  {outcome}: {agreed[outcome]} of {count}")
    print(f"loads: {agreed.total()} of {len(rows)}; verdicts on ok rows: {dict(verdicts)}")
    return agreed.total() == len(rows)


@cache
def inspected(release: str) -> dict:
    command = [sys.executable, "-m", "envsmith", "inspect", release, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def compare_architectures(path: Path) -> bool:
    with path.open() as stream:
        rows = list(csv.DictReader(stream))
    agreed = 0
    for row in rows:
        result = inspected(f"{row['package']}=={row['version']}")
        library = next(found for found in result["libraries"] if found["path"] == row["library"])
        counted = re.match(r"\d+", row["note"])
        ours = (result["file"], library["sass"], library["ptx"], library["fatbins"])
        theirs = (
            row["wheel"],
            row["sass"].split(),
            row["ptx"].split(),
            int(counted[0] if counted else 0),
        )
        if ours != theirs:
            print(f"{row['library']}: {ours}, not {theirs}")
        agreed += ours == theirs
    print(f"architectures and fatbin counts: {agreed} of {len(rows)}")
    return agreed == len(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=Path)
    parser.add_argument("--archs", type=Path)
    options = parser.parse_args()
    loads_agree = options.loads is None or compare_loads(options.loads)
    return (
        0 if (options.archs is None or compare_architectures(options.archs)) and loads_agree else 1
    )


if __name__ == "__main__":
    sys.exit(main())
