"""Find other programs, run them and capture their output."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from envsmith.errors import UnfinishedError
from envsmith.secrets.redaction import redact_secrets

_PR_SET_PDEATHSIG = 1
_EVIDENCE_LINES = 8
_SLOW_SECONDS = 3
_log = logging.getLogger(__name__)


def require_program(*names: str, purpose: str) -> str:
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise UnfinishedError.because(
        "tool-missing", f"{purpose} needs {names[0]}, which is not on PATH"
    )


def capture(
    arguments: Sequence[str | Path],
    *,
    seconds: float | None = None,
    when_slow: Callable[[], None] = lambda: None,
    needs_cleanup: bool = False,
    **popen_options: Any,
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end. As in `subprocess.run`, OSError and TimeoutExpired are raised.

    `when_slow` is called in a thread after a few seconds, and can stop the program by raising.
    One that `needs_cleanup` is stopped with SIGTERM instead of SIGKILL, even if envsmith is killed.
    """
    _log.debug("running %s", shlex.join(map(str, arguments)))
    errors: list[Exception] = []

    def watch() -> None:
        try:
            when_slow()
        except Exception as error:
            errors.append(error)
            stop()

    with subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        preexec_fn=ending_with_parent(signal.SIGTERM) if needs_cleanup else None,
        **popen_options,
    ) as process:
        stop = process.terminate if needs_cleanup else process.kill
        timer = threading.Timer(_SLOW_SECONDS, watch)
        timer.daemon = True
        try:
            timer.start()
            stdout, stderr = process.communicate(timeout=seconds)
        finally:
            timer.cancel()
            stop()
    if errors and process.returncode < 0:
        raise errors[0]
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def run_program(
    arguments: Sequence[str],
    doing: str,
    *,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Run a tool such as cosign, and report a timeout or a failure as `tool-failed`."""
    message = f"{os.path.basename(arguments[0])} could not {doing}"
    try:
        done = capture(arguments, seconds=seconds, needs_cleanup=True, env=variables)
    except subprocess.TimeoutExpired as error:
        fix = "Try again, and see that its server answers."
        raise UnfinishedError.because("tool-failed", f"{message} in {seconds:g} s", fix) from error
    if check and done.returncode:
        raise UnfinishedError.because("tool-failed", message, evidence=stderr_tail(done))
    return done


def stderr_tail(done: subprocess.CompletedProcess[str]) -> list[str]:
    return [redact_secrets(line) for line in done.stderr.strip().splitlines()[-_EVIDENCE_LINES:]]


def ending_with_parent(number: int) -> Callable[[], object] | None:
    """For `preexec_fn`: the child gets this signal if the thread that started it is killed."""
    if sys.platform != "linux":
        return None
    import ctypes  # Slow to import.

    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, number)
