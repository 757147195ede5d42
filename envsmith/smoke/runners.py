"""Start the probe in a virtual environment or in an image, and read its lines."""

from __future__ import annotations

import base64
import io
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envsmith.build.venv import activated_environment
from envsmith.errors import BrokenError
from envsmith.oci.containers import running_container
from envsmith.oci.engine import Engine
from envsmith.smoke.probe.plan import Plan

# The probe travels as an argument, so it needs no mount and reaches a remote engine too.
_BOOTSTRAP = """
import base64, io, os, sys, zipfile
zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.argv[1]))).extractall()
os.execv(sys.executable, [sys.executable, "-m", "envsmith_probe", sys.argv[2]])
"""
_NOBODY = "65534:65534"


@dataclass(frozen=True)
class RunningProbe:
    # Everything that it prints, on stdout or stderr.
    lines: Iterable[bytes]
    gpu_refusal: str | None = None


class Runner(Protocol):
    def start(self, plan: Plan) -> AbstractContextManager[RunningProbe]: ...


@dataclass(frozen=True)
class VenvRunner:
    venv: Path

    @contextmanager
    def start(self, plan: Plan) -> Iterator[RunningProbe]:
        python = self.venv.absolute() / "bin/python"
        with tempfile.TemporaryDirectory(prefix="envsmith-", ignore_cleanup_errors=True) as scratch:
            try:
                process = subprocess.Popen(
                    [python, *_arguments(plan)],
                    cwd=scratch,
                    env=activated_environment(self.venv),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            except OSError as error:
                message = f"cannot start {python}: {error.strerror}"
                raise BrokenError.because("package-damaged", message) from error
            try:
                assert process.stdout is not None
                yield RunningProbe(process.stdout)
            finally:
                process.terminate()  # The probe then kills the check that it is running.
                try:
                    process.wait(5)
                except subprocess.TimeoutExpired:
                    process.kill()


@dataclass(frozen=True)
class ImageRunner:
    engine: Engine
    image: str

    @contextmanager
    def start(self, plan: Plan) -> Iterator[RunningProbe]:
        # On a shared machine, the GPUs that are not ours must be left alone.
        visible = {k: v for k, v in os.environ.items() if k == "CUDA_VISIBLE_DEVICES"}
        options = {
            "user": _NOBODY,
            "working_dir": "/tmp",
            "environment": {"HOME": "/tmp", "USER": "nobody", **visible},
        }
        host_options = {
            "network_mode": "none",
            "read_only": True,
            # Triton loads the launchers that it compiles there.
            "tmpfs": {"/tmp": "rw,exec,mode=1777"},
            "shm_size": "1g",
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
        }
        command = ["python3", *_arguments(plan)]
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


def _arguments(plan: Plan) -> list[str]:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as bundle:
        for source in sorted(Path(__file__).with_name("probe").glob("*.py")):
            bundle.writestr(f"envsmith_probe/{source.name}", source.read_bytes())
    return ["-c", _BOOTSTRAP, base64.b64encode(archive.getvalue()).decode(), plan.to_json()]
