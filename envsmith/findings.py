"""Findings, and the one catalogue of their causes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from envsmith.secrets.redaction import shown

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Cause:
    """causes.yaml says what each field is."""

    kind: str
    fix: str
    means: str = ""
    job_fix: str = ""
    confirm: str = ""
    blames: Sequence[str] = ()
    leads_to: Sequence[str] = ()
    patterns: Sequence[str] = ()
    warnings: Sequence[str] = ()
    in_library: Sequence[str] = ()


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    kind: str
    packages: tuple[str, ...]
    file: str | None
    evidence: tuple[str, ...]
    message: str
    fix: str

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "packages": list(self.packages), "evidence": list(self.evidence)}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Finding:
        return cls(
            cause=fields["cause"],
            severity=fields["severity"],
            kind=fields["kind"],
            packages=tuple(fields.get("packages", ())),
            file=fields.get("file"),
            evidence=tuple(fields.get("evidence", ())),
            message=fields["message"],
            fix=fields["fix"],
        )


@cache
def catalogue() -> dict[str, Cause]:
    import yaml  # Slow to import, and --help needs none.

    text = Path(__file__).with_name("causes.yaml").read_text("utf-8")
    return {
        name: Cause(**{key.replace("-", "_"): value for key, value in entry.items()})
        for name, entry in yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)).items()
    }


def finding(
    cause: str,
    message: str,
    *,
    severity: Severity = "error",
    fix: str | None = None,
    packages: Iterable[str] = (),
    file: str | None = None,
    evidence: Iterable[str] = (),
) -> Finding:
    """A finding of a catalogued cause, with the catalogue's next step unless a better is known."""
    entry = catalogue()[cause]
    return Finding(
        cause,
        severity,
        entry.kind,
        tuple(packages),
        file,
        tuple(map(shown, evidence)),
        shown(message),
        shown(fix or entry.fix),
    )


def by_importance(findings: Iterable[Finding]) -> list[Finding]:
    """Errors first, each once, otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda found: SEVERITIES.index(found.severity))


def json_document(findings: Iterable[Finding], keys: Mapping[str, Any]) -> dict[str, Any]:
    """The one object that `--json` prints and a report file holds."""
    return {"schema": 1, "findings": [found.to_dict() for found in by_importance(findings)], **keys}
