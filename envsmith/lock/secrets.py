"""Keep the secrets of private servers out of a lock, and warn of any that it would hold."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from envsmith.errors import UsageError
from envsmith.findings import Finding, finding
from envsmith.model.lock import Lock
from envsmith.model.lockfile import format_lock, with_texts
from envsmith.secrets.placeholders import (
    PLACEHOLDER,
    is_masking,
    variables_exposed_in,
    with_placeholders,
)
from envsmith.secrets.redaction import redact_secrets, seems_to_hold_a_token
from envsmith.util.urls import host_of

_SPREADS = "and so would its exports and images"


def without_values(lock: Lock) -> Lock:
    """Put a placeholder wherever a URL has the value of a variable."""
    return with_texts(lock, with_placeholders) if is_masking() else lock


def require_no_value_in(lock: Lock) -> None:
    if exposed := variables_exposed_in(format_lock(lock)):
        message = (
            f"{exposed[0]} holds a token within a longer text, and the lock would keep that token"
        )
        fix = "Write the URL out, with ${NAME} in place of the token alone."
        raise UsageError.because("bad-input", message, fix)


def tokens_in(lock: Lock, path: Path, earlier: Lock | None) -> Iterator[Finding]:
    """Warn of secrets that the lock holds, or held before it was written again."""

    def warning(message: str, fix: str | None = None) -> Finding:
        return finding("secret-stored", message, severity="warning", fix=fix)

    if earlier and (exposed := variables_with_values_in(earlier)):
        is_kept = lock is earlier
        message = f"{path} {'holds' if is_kept else 'held'} the value of {', '.join(exposed)}"
        fix = "If that is a secret, replace it: version control and images may have copies."
        yield warning(message, f"Run `envsmith lock`. {fix}" if is_kept else fix)
    stored = without_values(lock)
    urls = (*stored.request.urls, *(file.url for file in stored.artifacts))
    for host in dict.fromkeys(host_of(url) for url in urls if seems_to_hold_a_token(url)):
        message = f"an address at {host} seems to hold a token; {path} keeps it, {_SPREADS}"
        yield warning(message)
    for name, value in lock.request.build_environment:
        if redact_secrets(f"{name}={value}") != f"{name}={value}":
            message = f"--build-env {name} seems to be a secret; {path} keeps it, {_SPREADS}"
            yield warning(message, f"Take it back with --build-env {name}=")


def variables_with_values_in(lock: Lock) -> list[str]:
    urls = (*lock.request.urls, *(file.url for file in lock.artifacts))
    names = set(variables_exposed_in(" ".join(urls)))
    for url in urls:
        names |= {*PLACEHOLDER.findall(with_placeholders(url))} - {*PLACEHOLDER.findall(url)}
    return sorted(names)
