"""Run uv with nothing but the settings that envsmith gives it."""

from __future__ import annotations

import os
import re
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from uv import find_uv_bin

from envsmith.errors import BrokenError, UnfinishedError, UsageError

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
_SLOW_SECONDS = 3
_LOG_LINES = 25
_SIGNS_OF_THE_DISK = ("No space left", "quota exceeded", "Permission denied", "File too large")
# Finding uv reads these, and before Python 3.12 a second thread can see them half loaded.
sysconfig.get_config_vars()


def certificate_bundle() -> str | None:
    """The one that requests, pip or uv was told to trust."""
    names = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE")
    name = next(filter(os.environ.get, names), None)
    if name and not os.path.exists(os.environ[name]):
        message = f"{name} names {os.environ[name]}, which does not exist"
        raise UsageError.because("bad-input", message, "Correct it, or unset it.")
    return os.path.abspath(os.environ[name]) if name else None


def is_switched_on(variable: str) -> bool:
    """As uv reads one."""
    return os.environ.get(variable, "").lower() in ("y", "yes", "t", "true", "on", "1")


def run_uv(
    *arguments: str | Path,
    cwd: Path,
    environment: Mapping[str, str] | None = None,
    when_slow: Callable[[], None] = lambda: None,
    inherits: bool = True,
) -> subprocess.CompletedProcess[str]:
    """`when_slow` is started after a few seconds, beside uv, and may stop it by raising."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_HARMLESS_SETTINGS)
        or not name.startswith(("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"))
    }
    # Downloads go through requests, so both must trust the same certificates.
    if bundle := certificate_bundle():
        inherited.pop("SSL_CERT_FILE", None)
        inherited["SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE"] = bundle
    if not inherits:
        inherited.clear()
    own_config = [] if "--config-file" in arguments else ["--no-config"]
    variables = inherited | {"UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "manual"}

    def run(*flags: str) -> subprocess.CompletedProcess[str]:
        with subprocess.Popen(
            [find_uv_bin(), "--color", "never", *own_config, *flags, *map(str, arguments)],
            cwd=cwd,
            env={**variables, **(environment or {})},
            umask=-1 if inherits else 0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            return _watched(process, when_slow)

    result = run()
    return run("--no-cache") if _failed_on_its_cache(result, cwd) else result


def _watched(
    process: subprocess.Popen[str], when_slow: Callable[[], None]
) -> subprocess.CompletedProcess[str]:
    errors: list[Exception] = []

    def watch() -> None:
        try:
            when_slow()
        except Exception as error:
            errors.append(error)
            process.kill()

    timer = threading.Timer(_SLOW_SECONDS, watch)
    timer.daemon = True
    timer.start()
    try:
        output = process.communicate()
    finally:
        timer.cancel()
        process.kill()
    if errors and process.returncode < 0:
        raise errors[0]
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def _failed_on_its_cache(result: subprocess.CompletedProcess[str], cwd: Path) -> bool:
    """uv replaces a file whose content is damaged, but stops at one that it cannot write."""
    if result.returncode == 0 or "--cache-dir" not in result.args:
        return False
    folder = cwd / result.args[result.args.index("--cache-dir") + 1]
    is_lasting = not folder.is_relative_to(cwd)
    return is_lasting and bool(re.search(rf"{re.escape(str(folder))}.*\(os error", result.stderr))


def uv_or_fail(
    doing: str, *arguments: str | Path, cwd: Path, only: Mapping[str, str] | None = None
) -> None:
    """Run uv offline, with a cache in `cwd`, so that no installed file links to a shared one.

    Given `only`, it has those variables and a fixed umask, and nothing of this process's.
    """
    offline = ("--offline", "--cache-dir", cwd / "uv-cache")
    result = run_uv(*arguments, *offline, cwd=cwd, environment=only, inherits=only is None)
    if result.returncode == 0:
        return
    log = (result.stdout + result.stderr).splitlines()[-_LOG_LINES:]
    if any(sign in result.stderr for sign in _SIGNS_OF_THE_DISK):
        raise UnfinishedError.because("disk-error", f"could not {doing}", evidence=log)
    raise BrokenError.because("build-failed", f"could not {doing}", evidence=log)
