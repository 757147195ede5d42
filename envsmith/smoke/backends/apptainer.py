"""An image as a SIF file, which a cluster runs with no engine."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from docker.utils.config import find_config_file
from filelock import FileLock

from envsmith.oci.gpu_access import gpu_settings
from envsmith.smoke.backends.runners import Command
from envsmith.util.programs import require_program, run_program
from envsmith.util.progress import Progress

# --cleanenv spares these, with which a cluster's modules add to every container.
_ADDITIONS = re.compile(r"(APPTAINER|SINGULARITY)(ENV_|_(BIND|MOUNT|OVERLAY|ENV_FILE))")
_TOOLS = ("APPTAINER", "SINGULARITY")
_SECONDS_TO_CONVERT = 2 * 3600
# Root needs --no-privs where it lacks a capability, and the probe needs no rights.
_ISOLATION = ("--cleanenv", "--no-eval", "--no-privs")


@dataclass(frozen=True)
class Sif:
    program: str
    path: Path

    @classmethod
    def at(cls, path: Path) -> Sif:
        program = require_program("apptainer", "singularity", purpose="an image outside Docker")
        return cls(program, path.absolute())

    def make(self, source: str, progress: Progress, *, has_tls: bool = True) -> None:
        """On this machine, since a cluster's nodes often have no network."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".partial")
        with FileLock(self.path.with_suffix(".lock")):
            if self.path.exists():
                return
            progress.step(f"Converting the image to {self.path}")
            flags = ["--force", "--disable-cache", *([] if has_tls else ["--no-https"])]
            flags += self._quick_compression()
            logins = find_config_file() if source.startswith("docker://") else None
            names = (f"{prefix}_AUTH_FILE" for prefix in _TOOLS if logins)
            variables = {**os.environ, **dict.fromkeys(names, str(logins))}
            try:
                command = [self.program, "build", *flags, str(draft), source]
                run_program(
                    command, "convert the image", seconds=_SECONDS_TO_CONVERT, variables=variables
                )
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def _quick_compression(self) -> list[str]:
        """The default is very slow on CUDA's libraries. Apptainer 1.4 lets us choose."""
        usage = run_program([self.program, "build", "--help"], "start", seconds=60).stdout
        return (
            ["--mksquashfs-args=-comp gzip -Xcompression-level 1"]
            if "--mksquashfs-args" in usage
            else []
        )

    def text(self, path: str) -> str | None:
        script = '[ ! -e "$1" ] || cat "$1"'
        command = [*self._exec(["--no-home"]), "sh", "-c", script, "sh", path]
        return run_program(command, f"run {self.path.name}", seconds=600).stdout or None

    def command(self) -> Command:
        return Command([*self._exec(["--nv"]), "python3"], _variables())

    def _exec(self, flags: Sequence[str]) -> list[str]:
        return [self.program, "exec", *_ISOLATION, *flags, str(self.path)]


def _variables() -> dict[str, str]:
    # A job's own GPUs are known only inside it, and are passed on there.
    settings = {k: v for k, v in gpu_settings().items() if k != "CUDA_VISIBLE_DEVICES"}
    own = {name: value for name, value in os.environ.items() if not _ADDITIONS.match(name)}
    return own | {f"{tool}ENV_{k}": v for tool in _TOOLS for k, v in settings.items()}
