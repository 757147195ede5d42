"""How every cell ended: as rows, as Markdown, and as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from envsmith.ci.plan import Cell, MatrixPlan
from envsmith.findings import Finding, catalogue, finding

_LONGEST_CELL = 300
_ALL_IMPOSSIBLE = "No cell is possible, so nothing is built. Change the matrix file."
_JUNIT_START = re.compile(
    r"<\?xml [^>]*>\s*<testsuites>\s*"
    r'<testsuite tests="\d+" failures="\d+" errors="0" skipped="\d+" name="envsmith"'
)


@dataclass(frozen=True)
class CellRow:
    """How one cell ended, as one row of the summary."""

    name: str
    # published, verified, impossible or failed.
    status: str
    detail: str
    tags: tuple[str, ...] = ()
    level: str | None = None
    digest: str | None = None
    seconds: float = 0
    error: Finding | None = None


def summary_json(rows: Sequence[CellRow]) -> dict[str, object]:
    return {"cells": [{k: v for k, v in vars(row).items() if k != "error"} for row in rows]}


def rows_of(plan: MatrixPlan) -> list[CellRow]:
    rows = [_row(plan, cell) for cell in plan.cells]
    for omitted in plan.omitted:
        error = None
        if omitted.status == "failed" or plan.is_all_impossible:
            cause = omitted.cause if omitted.cause in catalogue() else "cell-unfinished"
            fix = _ALL_IMPOSSIBLE if plan.is_all_impossible else None
            error = finding(cause, f"{omitted.name}: {omitted.reason}", fix=fix)
        tags = tuple(f"{plan.repository}:{tag}" for tag in omitted.tags)
        rows.append(CellRow(omitted.name, omitted.status, omitted.reason, tags, error=error))
    return rows


def _row(plan: MatrixPlan, cell: Cell) -> CellRow:
    seconds = 0.0
    for stage in cell.stages:
        outcome = plan.result(cell, stage)
        error = outcome.error if outcome else finding("cell-unfinished", "it left no result")
        seconds += outcome.seconds if outcome else 0
        if error:
            detail = f"{stage}: {error.message}"
            named = replace(error, message=f"{cell.name}, {detail}")
            return CellRow(cell.name, "failed", detail, seconds=seconds, error=named)
    assert outcome
    tags, level, digest = (outcome.keys[key] for key in ("tags", "level", "digest"))
    return CellRow(cell.name, "published", f"level {level}", tuple(tags), level, digest, seconds)


def as_markdown(rows: Sequence[CellRow]) -> str:
    lines = ["| Cell | Result | Tags | Detail |", "|---|---|---|---|"]
    for row in rows:
        tags = "<br>".join(map(_literal, row.tags))
        name, status, detail = map(_literal, (row.name, row.status, row.detail))
        lines.append(f"| {name} | {status} | {tags} | {detail} |")
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """A package's error message must not become a link, an image or another row."""
    plain = _plain(text)[:_LONGEST_CELL]
    return re.sub(r"[\\`*_\[\]<>&|~#!@$]|:(?=//)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", plain)


def _plain(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def is_envsmith_junit(text: str) -> bool:
    return _JUNIT_START.match(text) is not None


def as_junit(rows: Sequence[CellRow]) -> str:
    failures = [row for row in rows if row.error]
    skipped = [row for row in rows if not row.error and row.status != "published"]
    counts = {"tests": len(rows), "failures": len(failures), "errors": 0, "skipped": len(skipped)}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {k: str(v) for k, v in counts.items()}, name="envsmith")
    for row in rows:
        name, seconds = _plain(row.name), f"{row.seconds:.1f}"
        case = SubElement(suite, "testcase", classname="envsmith", name=name, time=seconds)
        if row.error:
            failure = SubElement(case, "failure", type=row.error.cause, message=_plain(row.detail))
            failure.text = "\n".join(map(_plain, (*row.error.evidence, row.error.fix)))
        elif row.status != "published":
            SubElement(case, "skipped", message=_plain(f"{row.status}: {row.detail}"))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True) + "\n"
