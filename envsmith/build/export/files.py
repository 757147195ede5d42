"""Write an export without overwriting the user's edits."""

from __future__ import annotations

import hashlib
from pathlib import Path

from envsmith.build.export.requirements import EXPORT_HEADER
from envsmith.errors import UsageError
from envsmith.util.files import read_text, refuse_foreign, write_text

_CHECKSUM = "# envsmith replaces this file only while it is unedited: "


def with_checksum(text: str) -> str:
    """Append a checksum, in a comment, by which later edits are noticed."""
    return f"{text}{_CHECKSUM}{hashlib.sha256(text.encode()).hexdigest()[:16]}\n"


def write_export(path: Path, text: str, *, force: bool) -> None:
    refuse_foreign(path, _began_as_export, force=force)
    old = read_text(path) if path.is_file() and not force else ""
    # Earlier releases wrote no checksum.
    if old.strip() and not _is_unedited(old) and with_checksum(old) != text:
        message = f"{path} may have been edited since envsmith exported it"
        raise UsageError.because("would-overwrite", message)
    write_text(path, text)


def _began_as_export(text: str) -> bool:
    return EXPORT_HEADER in text or '"name": "envsmith:lock"' in text


def _is_unedited(text: str) -> bool:
    if text.startswith(EXPORT_HEADER):
        return with_checksum(text.rpartition(_CHECKSUM)[0]) == text
    from envsmith.build.export.sbom import is_unedited_sbom  # Slow to import.

    return is_unedited_sbom(text)
