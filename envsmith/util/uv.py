"""Run uv with nothing but the settings that envsmith gives it."""

from __future__ import annotations

import os
import re
import subprocess
import sysconfig
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.util.parsing import parse_boolean
from envsmith.util.programs import capture

# These say how to reach a server or where Pythons are kept, not what to install.
_HARMLESS_SETTINGS = (
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_KEYRING_PROVIDER",
    "UV_NATIVE_TLS",
    "UV_OFFLINE",
    "UV_PYTHON_INSTALL_",
    "UV_SYSTEM_CERTS",
)
UNTRUSTED_FIX = "If the server has a private CA, name that CA's certificate in SSL_CERT_FILE."
_LOG_LINES = 25
_DISK_ERRORS = ("No space left", "quota exceeded", "Permission denied", "File too large")
# Finding uv reads these, and before Python 3.12 a second thread can see them half loaded.
sysconfig.get_config_vars()


def certificate_bundle() -> str | None:
    """Return the CA certificates that requests, pip or uv was told to trust."""
    names = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
    name = next(filter(os.environ.get, names), None)
    if name and not os.path.exists(os.environ[name]):
        message = f"{name} names {os.environ[name]}, which does not exist"
        raise UsageError.because("bad-input", message, "Correct it, or unset it.")
    return os.path.abspath(os.environ[name]) if name else None


def is_switched_on(variable: str) -> bool:
    return bool(parse_boolean(os.environ.get(variable, "")))


def run_uv(
    *arguments: str | Path,
    cwd: Path,
    environment: Mapping[str, str] | None = None,
    when_slow: Callable[[], None] = lambda: None,
    inherits: bool = True,
) -> subprocess.CompletedProcess[str]:
    """`when_slow` is started after a few seconds, beside uv, and may stop it by raising."""
    variables = _inherited_variables() if inherits else {}
    variables |= {"UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "manual", **(environment or {})}
    program = [find_uv_bin(), "--color", "never"]
    if "--config-file" not in arguments:
        program.append("--no-config")
    umask = -1 if inherits else 0o022
    run = partial(capture, when_slow=when_slow, cwd=cwd, env=variables, umask=umask)
    result = run([*program, *arguments])
    return (
        run([*program, "--no-cache", *arguments]) if _failed_on_its_cache(result, cwd) else result
    )


def _inherited_variables() -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_HARMLESS_SETTINGS)
        or not name.startswith(("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"))
    }
    # Downloads go through requests, so both must trust the same certificates.
    if bundle := certificate_bundle():
        variables.pop("SSL_CERT_FILE", None)
        variables["SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE"] = bundle
    return variables


def _failed_on_its_cache(result: subprocess.CompletedProcess[str], cwd: Path) -> bool:
    """uv replaces a file whose content is damaged, but stops at one that it cannot write."""
    if result.returncode == 0 or "--cache-dir" not in result.args:
        return False
    folder = cwd / result.args[result.args.index("--cache-dir") + 1]
    is_shared = not folder.is_relative_to(cwd)
    return is_shared and bool(re.search(rf"{re.escape(str(folder))}.*\(os error", result.stderr))


def uv_or_fail(
    doing: str,
    *arguments: str | Path,
    cwd: Path,
    only: Mapping[str, str] | None = None,
) -> None:
    """Run uv offline. Its cache is in `cwd`, so that no installed file is shared.

    Given `only`, it has those variables and a fixed umask, and nothing of this process's.
    """
    offline = ("--offline", "--cache-dir", cwd / "uv-cache")
    result = run_uv(*arguments, *offline, cwd=cwd, environment=only, inherits=only is None)
    if result.returncode == 0:
        return
    log = (result.stdout + result.stderr).splitlines()[-_LOG_LINES:]
    if any(text in result.stderr for text in _DISK_ERRORS):
        raise UnfinishedError.because("disk-error", f"could not {doing}", evidence=log)
    raise BrokenError.because("build-failed", f"could not {doing}", evidence=log)
