"""Other programs: cosign, Apptainer and Slurm's."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from envsmith.errors import UnfinishedError
from envsmith.secrets.redaction import redact_secrets

_PR_SET_PDEATHSIG = 1
_EVIDENCE_LINES = 8


def require_program(*names: str, purpose: str) -> str:
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise UnfinishedError.because(
        "tool-missing", f"{purpose} needs {names[0]}, which is not on PATH"
    )


def run_program(
    arguments: Sequence[str],
    doing: str,
    *,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    message = f"{os.path.basename(arguments[0])} could not {doing}"
    with subprocess.Popen(
        arguments,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=variables,
        preexec_fn=ending_with_parent(signal.SIGTERM),
    ) as process:
        try:
            output = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            fix = "Try again, and see that its server answers."
            message += f" in {seconds:g} s"
            raise UnfinishedError.because("tool-failed", message, fix) from error
        finally:
            process.terminate()  # So that it removes its own drafts.
    done = subprocess.CompletedProcess(arguments, process.returncode, *output)
    if check and done.returncode:
        raise UnfinishedError.because("tool-failed", message, evidence=last_words(done))
    return done


def last_words(done: subprocess.CompletedProcess[str]) -> list[str]:
    return [redact_secrets(line) for line in done.stderr.strip().splitlines()[-_EVIDENCE_LINES:]]


def ending_with_parent(number: int) -> Callable[[], object] | None:
    """For `preexec_fn`: the child gets this signal if the thread that started it is killed."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, number)
