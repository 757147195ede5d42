"""What `envsmith check` shows, and the cached answers for locks that have passed.

Importing the checks takes longer than all of a repeated check should, so this imports none of them.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envsmith.findings import Finding
from envsmith.model.file_names import SETTINGS_FILE
from envsmith.util.bundled import own_files
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key, sha256_of

if TYPE_CHECKING:
    from envsmith.check.result import CheckResult


@dataclass(frozen=True)
class Answer:
    """A check's result in plain values."""

    findings: Sequence[Finding]
    keys: Mapping[str, Any]
    # Pairs of releases that the matrix knows nothing of, in words.
    unseen: Sequence[str]

    @classmethod
    def of(cls, result: CheckResult) -> Answer:
        versions = result.versions
        pairs = result.subject.matrix.measured.unseen(versions)
        unseen = [" with ".join(f"{name} {versions[name]}" for name in pair) for pair in pairs]
        return cls(result.findings, result.to_json(), unseen)


def answer_for_lock(path: Path, flags: object, check: Callable[[], CheckResult]) -> Answer:
    """Reuse a pass of this very lock, with the same flags, settings and envsmith."""
    cache, key = Cache.default(), _key(path, flags)
    if key is None:
        return Answer.of(check())
    is_verbose = logging.getLogger(__name__).isEnabledFor(logging.DEBUG)
    if not is_verbose and (known := cache.recall(Section.VERDICTS, key)):
        findings, keys, unseen = known
        return Answer(list(map(Finding.from_dict, findings)), keys, unseen)
    result = check()
    answer = Answer.of(result)
    if not result.errors and _needs_only_the_lock(result) and key == _key(path, flags):
        findings = [found.to_dict() for found in answer.findings]
        cache.keep(Section.VERDICTS, key, [findings, answer.keys, answer.unseen])
    return answer


def _key(path: Path, flags: object) -> str | None:
    """None if a file cannot be read, or is a pipe, which can be read only once."""
    files = [path, SETTINGS_FILE] if os.path.lexists(SETTINGS_FILE) else [path]
    if not all(os.path.isfile(file) and os.access(file, os.R_OK) for file in files):
        return None
    contents, sources = list(map(sha256_of, files)), os.environ.get("ENVSMITH_SOURCES")
    return cache_key("check", own_files(), path.name, contents, sources, flags)


def _needs_only_the_lock(result: CheckResult) -> bool:
    """False if it read the user's code or rules, or a base that may change or come to be here."""
    from envsmith.compat.load import load_matrix

    subject = result.subject
    assert subject.lock
    base = subject.lock.base
    has_fixed_base = base.location == "registry" or (base.digest and not result.unchecked)
    reads_code = subject.conditions.code or subject.request.listing
    return bool(has_fixed_base) and not reads_code and subject.matrix is load_matrix()
