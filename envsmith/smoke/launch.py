"""Send the probe to an environment's Python, and start it as a process."""

from __future__ import annotations

import base64
import io
import os
import signal
import subprocess
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envsmith.errors import BrokenError
from envsmith.smoke.probe.plan import Plan
from envsmith.util.programs import ending_with_parent

# The probe travels as an argument, so it needs no mount and reaches a remote Docker too.
BOOTSTRAP = """
import base64, io, os, sys, zipfile
zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.argv[1]))).extractall()
os.execv(sys.executable, [sys.executable, "-m", "envsmith_probe", *sys.argv[2:]])
"""
# The folder is made where the probe runs, which may be another machine. Apptainer gets it as the
# home folder, and is told of the GPUs that were granted, which --cleanenv would drop.
# Checks load what they compile there, which a disk that is mounted noexec would refuse.
IN_SCRATCH = """
scratch=
for place in "${TMPDIR:-/tmp}" /var/tmp "$PWD"; do
    [ -z "$scratch" ] || rm -rf "$scratch"
    scratch=$(mktemp -d "$place/envsmith-XXXXXX") || continue
    : >"$scratch/program" && chmod +x "$scratch/program" && [ -x "$scratch/program" ] && break
done
[ -n "$scratch" ] && cd "$scratch" || exit
trap 'rm -rf "$scratch"' EXIT
trap 'kill "$!"; wait; exit 143' TERM INT
for tool in APPTAINER SINGULARITY; do
    export "${tool}_HOME=$scratch" "${tool}_PWD=$scratch"
    [ -z "${CUDA_VISIBLE_DEVICES+set}" ] ||
        export "${tool}ENV_CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
done
echo
"$@" &
wait "$!"
"""
_SECONDS_TO_END = 8


@dataclass(frozen=True)
class RunningProbe:
    """A probe that was started. A back end with a queue overrides the methods."""

    # Everything that it prints, on stdout or stderr.
    lines: Iterable[bytes]
    # Docker's error, if the container had to start without GPUs.
    gpu_refusal: str | None = None
    # How many seconds it may wait in a queue before it prints anything.
    queue_limit: float = 0

    def is_queue_message(self, line: bytes) -> bool:
        return False

    def fix_for_failed_start(self, line: str) -> str | None:
        """Return what to do, if the line says that the probe could not be started."""
        return "Read the evidence." if line.startswith("FATAL: ") else None


class Runner(Protocol):
    """Starts the probe in one environment, and cleans up when the `with` block ends."""

    def start(self, plan: Plan) -> AbstractContextManager[RunningProbe]: ...


@dataclass(frozen=True)
class PythonCommand:
    """How to start an environment's Python, on this machine or one that shares its files."""

    python: Sequence[str]
    variables: Mapping[str, str]

    def arguments(self, plan: Plan) -> list[str]:
        return ["sh", "-c", IN_SCRATCH, "sh", *self.python, *probe_arguments(plan)]

    def start(self, plan: Plan) -> AbstractContextManager[RunningProbe]:
        if not os.access(self.python[0], os.X_OK):
            raise BrokenError.because("package-damaged", f"cannot start {self.python[0]}")
        return probe_process(self.arguments(plan), self.variables)


@contextmanager
def probe_process(arguments: Sequence[str], variables: Mapping[str, str]) -> Iterator[RunningProbe]:
    process = subprocess.Popen(
        arguments,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=ending_with_parent(signal.SIGTERM),
    )
    try:
        assert process.stdout is not None
        yield RunningProbe(process.stdout)
        # One that has finished gets a moment to end by itself, so that Slurm records no failure.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
    finally:
        process.terminate()  # The probe then kills the check that it is running.
        try:
            process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def probe_arguments(plan: Plan) -> list[str]:
    return ["-c", BOOTSTRAP, probe_bundle(), plan.to_json()]


def probe_bundle() -> str:
    """Return the probe's source, zipped and in base64. Linux allows an argument 128 KiB."""
    archive, folder = io.BytesIO(), Path(__file__).parent / "probe"
    with zipfile.ZipFile(archive, "w") as bundle:
        for source in sorted(folder.rglob("*.py")):
            member = zipfile.ZipInfo(f"envsmith_probe/{source.relative_to(folder).as_posix()}")
            bundle.writestr(member, source.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(archive.getvalue()).decode()
