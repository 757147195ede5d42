"""`envsmith explain`: a log's root cause, in the terms of the lock at hand."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from envsmith.context import Context
from envsmith.errors import UsageError
from envsmith.explain import notebooks
from envsmith.explain.advice import symbol_findings, with_versions
from envsmith.explain.matches import OTHER_ERROR, Sighting
from envsmith.explain.root_cause import Suspect, suspects
from envsmith.explain.scanner import Scanner
from envsmith.findings import Finding, catalogue, finding
from envsmith.model.lock import Lock
from envsmith.secrets.redaction import redact_secrets
from envsmith.util.files import read_chunks
from envsmith.util.large_text import DAMAGE, as_utf8, peeked
from envsmith.util.parallel import once
from envsmith.util.progress import Progress, advancing

_WORTH_A_BAR = 64 << 20
_ARCHIVES = (
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"%PDF",
)
_MOST_EVIDENCE = 4
_BUILT_FOR_A_NEWER_HOST = ("glibc-too-old", "driver-too-old")


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...]
    # The log allows the first finding, and does not prove it.
    is_guess: bool
    lines: int
    # The first errors that no cause accounts for.
    errors: tuple[str, ...]
    unchecked: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "certain": bool(self.findings) and not self.is_guess,
            "lines": self.lines,
            "errors": self.errors,
            "unchecked": self.unchecked,
        }


def explain_log(stream: BinaryIO, name: str, lock: Lock | None, progress: Progress) -> Explanation:
    status = os.fstat(stream.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    scanner, unchecked = Scanner(), []
    try:
        with (progress if size > _WORTH_A_BAR else Progress()).transfer(
            f"Reading {name}", size
        ) as advance:
            for chunk in _text_of(advancing(read_chunks(stream), advance), name):
                scanner.feed(chunk)
    except (*DAMAGE, ValueError) as error:
        # The log of a job that was killed is often cut short.
        unchecked.append(f"the end of {name}, which is damaged or cut short: {error}")
    return explanation(scanner, lock, unchecked, progress)


def _text_of(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    head, text = peeked(as_utf8(chunks), 4096)
    if head.startswith(_ARCHIVES):
        fix = "Give the log as text, or compressed with gzip, bzip2 or xz."
        raise UsageError.because("bad-input", f"{name} is an archive or a picture", fix)
    return notebooks.outputs_of(text) if notebooks.is_notebook(head) else text


def explanation(
    scanner: Scanner,
    lock: Lock | None,
    unchecked: Sequence[str] = (),
    progress: Progress | None = None,
) -> Explanation:
    sightings = scanner.finish()
    # Slow to load, and many logs need none of it.
    matrix = once(lambda: Context.offline(progress or Progress()).about(lock).matrix_if_found)
    findings: list[Finding] = []
    is_guess = False
    for suspect in suspects(sightings):
        found = _finding(suspect)
        symbol = next((s.symbol for s in suspect.sightings if s.symbol), None)
        readings = symbol_findings(found, symbol, lock, matrix()) if symbol else [found]
        is_guess |= not findings and (suspect.is_guess or len(readings) > 1)
        findings += [with_versions(each, lock, matrix()) if lock else each for each in readings]
    others = [s for s in sightings if s.sign is OTHER_ERROR] or [
        s for s in sightings if s.sign.role in ("echo", "symptom") and not findings
    ]
    errors = tuple(f"line {s.line}: {redact_secrets(s.text)}" for s in others[:_MOST_EVIDENCE])
    return Explanation(tuple(findings), is_guess, scanner.lines, errors, tuple(unchecked))


def _finding(suspect: Suspect) -> Finding:
    cause, first = catalogue()[suspect.cause], suspect.sightings[0]
    message, fix = f"{cause.means} (line {first.line})", cause.job_fix or cause.fix
    if suspect.is_guess:
        lead = f"{first.sign.says} (line {first.line}). Most likely"
        message = f"{lead if suspect.severity == 'error' else 'or else'} {cause.means}"
        fix = f"It is this if {cause.confirm} {fix}" if cause.confirm else fix
    elif suspect.effects:
        lines = sorted({effect.line for effect in suspect.effects} - {first.line})
        follow = (
            "The error at line {} follows" if len(lines) == 1 else "The errors at lines {} follow"
        )
        message += f". {follow.format(', '.join(map(str, lines)))} from it" if lines else ""
    seen = suspect.sightings[:_MOST_EVIDENCE]
    packages = [*(name for sighting in seen for name in sighting.packages), *cause.blames]
    # Whose code was running says nothing of a fault in the data or the machine.
    is_about_packages = cause.kind == "environment" or suspect.cause in _BUILT_FOR_A_NEWER_HOST
    return finding(
        suspect.cause,
        message,
        severity=suspect.severity,
        fix=fix,
        packages=dict.fromkeys(packages if is_about_packages else cause.blames),
        file=_library_in(first),
        evidence=_distinct(redact_secrets(s.text) for s in (*seen, *suspect.effects)),
    )


def _distinct(lines: Iterable[str]) -> Iterable[str]:
    """Every thread and rank says the same, but for its number."""
    shapes: dict[str, str] = {}
    for line in lines:
        shapes.setdefault(re.sub(r"\d+", "", line), line)
    return shapes.values()


def _library_in(sighting: Sighting) -> str | None:
    match = re.search(r"-packages/(\S+\.so[.\d]*)(?=[:)])", sighting.text)
    return match[1] if match else None
