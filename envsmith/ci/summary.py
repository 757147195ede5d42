"""How every cell ended: as rows, as Markdown, and as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from envsmith.ci.plan import Cell, MatrixPlan, Omitted
from envsmith.findings import Finding, catalogue, finding

_LONGEST_CELL = 300
_JUNIT_START = re.compile(
    r"<\?xml [^>]*>\s*<testsuites>\s*"
    r'<testsuite tests="\d+" failures="\d+" errors="0" skipped="\d+" name="envsmith"'
)


@dataclass(frozen=True)
class CellRow:
    name: str
    # published, verified, impossible or failed.
    status: str
    detail: str
    tags: tuple[str, ...] = ()
    level: str | None = None
    digest: str | None = None
    seconds: float = 0
    error: Finding | None = None

    def to_json(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "error"}


def rows_of(plan: MatrixPlan) -> list[CellRow]:
    rows = [_row(plan, cell) for cell in plan.cells]
    for omitted in plan.omitted:
        error = _error_of(omitted) if omitted.status == "failed" or plan.is_all_impossible else None
        tags = tuple(f"{plan.repository}:{tag}" for tag in omitted.tags)
        rows.append(CellRow(omitted.name, omitted.status, omitted.reason, tags, error=error))
    return rows


def _error_of(omitted: Omitted) -> Finding:
    cause = omitted.cause if omitted.cause in catalogue() else "cell-unfinished"
    is_failed = omitted.status == "failed"
    fix = None if is_failed else "No cell is possible, so nothing is built. Change the matrix file."
    return finding(cause, f"{omitted.name}: {omitted.reason}", fix=fix)


def _row(plan: MatrixPlan, cell: Cell) -> CellRow:
    seconds = 0.0
    for stage in cell.stages:
        outcome = plan.outcome(cell, stage)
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
        lines.append(
            f"| {_literal(row.name)} | {_literal(row.status)} | {tags} | {_literal(row.detail)} |"
        )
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
    counts = {
        "tests": len(rows),
        "failures": sum(row.error is not None for row in rows),
        "errors": 0,
        "skipped": sum(row.error is None and row.status != "published" for row in rows),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {k: str(v) for k, v in counts.items()}, name="envsmith"
    )
    for row in rows:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname="envsmith",
            name=_plain(row.name),
            time=f"{row.seconds:.1f}",
        )
        if row.error:
            failure = ElementTree.SubElement(
                case, "failure", type=row.error.cause, message=_plain(row.detail)
            )
            failure.text = "\n".join(map(_plain, (*row.error.evidence, row.error.fix)))
        elif row.status != "published":
            ElementTree.SubElement(case, "skipped", message=_plain(f"{row.status}: {row.detail}"))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
