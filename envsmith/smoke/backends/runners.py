"""Start the probe in a process or in a container, and read its lines."""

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

from envsmith.build.venv import DEFAULT_VARIABLES, activated_environment
from envsmith.errors import BrokenError
from envsmith.oci.containers import running_container
from envsmith.oci.engine import Engine
from envsmith.smoke.probe.plan import Plan
from envsmith.util.programs import ending_with_parent

# The probe travels as an argument, so it needs no mount and reaches a remote engine too.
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
_NOBODY = "65534:65534"


@dataclass(frozen=True)
class RunningProbe:
    # Everything that it prints, on stdout or stderr.
    lines: Iterable[bytes]
    gpu_refusal: str | None = None
    # How long it may wait in a queue before it says anything.
    queue_seconds: float = 0


class Runner(Protocol):
    def start(self, plan: Plan) -> AbstractContextManager[RunningProbe]: ...


@dataclass(frozen=True)
class Command:
    """How to start an environment's Python, on this machine or one that shares its files."""

    python: Sequence[str]
    variables: Mapping[str, str]

    @classmethod
    def of_venv(cls, venv: Path, *, is_ours: bool) -> Command:
        variables = activated_environment(venv)
        # Jobs in another's environment are not started by `envsmith run`, which adds these.
        for name in () if is_ours else DEFAULT_VARIABLES.keys() - os.environ.keys():
            del variables[name]
        return cls([str(venv.absolute() / "bin/python")], variables)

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


@dataclass(frozen=True)
class ImageRunner:
    engine: Engine
    image: str

    @contextmanager
    def start(self, plan: Plan) -> Iterator[RunningProbe]:
        options = {
            "user": _NOBODY,
            "working_dir": "/tmp",
            "environment": {"HOME": "/tmp", "USER": "nobody"},
        }
        host_options = {
            "network_mode": "none",
            "read_only": True,
            # Triton loads the launchers that it compiles there.
            "tmpfs": {"/tmp": "rw,exec,mode=1777"},
            "shm_size": "1g",
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            # Should envsmith be killed, it still goes when its checks end.
            "auto_remove": True,
        }
        command = ["python3", *probe_arguments(plan)]
        with running_container(
            self.engine, self.image, command, options, host_options
        ) as container:
            yield RunningProbe(_lines(container.output()), container.gpu_refusal)


def _lines(pieces: Iterable[tuple[bool, bytes]]) -> Iterator[bytes]:
    unfinished = {False: b"", True: b""}
    for is_stderr, data in pieces:
        *complete, unfinished[is_stderr] = (unfinished[is_stderr] + data).split(b"\n")
        yield from complete
    yield from unfinished.values()


def probe_arguments(plan: Plan) -> list[str]:
    return ["-c", BOOTSTRAP, probe_bundle(), plan.to_json()]


def probe_bundle() -> str:
    """The probe's source, zipped and in base64. Linux allows an argument 128 KiB."""
    archive, folder = io.BytesIO(), Path(__file__).parents[1] / "probe"
    with zipfile.ZipFile(archive, "w") as bundle:
        for source in sorted(folder.rglob("*.py")):
            member = zipfile.ZipInfo(f"envsmith_probe/{source.relative_to(folder).as_posix()}")
            bundle.writestr(member, source.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(archive.getvalue()).decode()
