"""The Apptainer back end: an image becomes a SIF file, which runs where there is no Docker."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from docker.utils.config import find_config_file
from filelock import FileLock

from envsmith.build.image.support_files import LOCK_IN_IMAGE
from envsmith.build.records import Built, require_image, state_folder
from envsmith.model.host import host_machine
from envsmith.oci.engine import Engine
from envsmith.oci.gpu_access import gpu_settings
from envsmith.oci.layout import LAYOUT_PREFIX, read_layout, single_out
from envsmith.smoke import environment
from envsmith.smoke.backends.interface import SmokeBackend
from envsmith.smoke.environment import Identity, SmokeEnvironment, image_identity
from envsmith.smoke.launch import PythonCommand, Runner
from envsmith.util.programs import require_program, run_program

# --cleanenv keeps these variables, with which a cluster's modules add to every container.
_ADDITIONS = re.compile(r"(APPTAINER|SINGULARITY)(ENV_|_(BIND|MOUNT|OVERLAY|ENV_FILE))")
_TOOLS = ("APPTAINER", "SINGULARITY")
_SECONDS_TO_CONVERT = 2 * 3600
# Root needs --no-privs where it lacks a capability, and the probe needs no privileges.
_ISOLATION = ("--cleanenv", "--no-eval", "--no-privs")


class ApptainerBackend(SmokeBackend):
    """Takes a SIF file, or makes one from an OCI layout, from Docker or from a registry."""

    def open_built_image(self, built: Built) -> SmokeEnvironment:
        if not built.engine_id:
            return super().open_built_image(built)
        _, docker_id = require_image(environment.pulled(built, self.context))
        return self._open_converted(f"docker-daemon:{docker_id}", built.to_json())

    def open_image(self, name: str) -> SmokeEnvironment:
        if is_sif_file(name):
            return self._open_sif(Path(name).absolute(), image_identity(name))
        if name.startswith(LAYOUT_PREFIX):
            digest = read_layout(name, host_machine()).digest
            identity = image_identity(name, digest=digest, image_id=digest)
            with self.context.cache.scratch() as folder:
                return self._open_converted(single_out(name, digest, folder), identity)
        docker = Engine.if_present()
        if docker and (docker_id := docker.find(name)):
            identity = environment.docker_identity(name, docker_id)
            return self._open_converted(f"docker-daemon:{docker_id}", identity)
        remote, identity = environment.find_in_registry(name, self.context)
        return self._open_converted(f"docker://{remote.name}", identity, remote.has_tls)

    def runner_for(self, command: PythonCommand) -> Runner:
        return command

    @cached_property
    def _program(self) -> str:
        return require_program("apptainer", "singularity", purpose="an image outside Docker")

    def _open_sif(self, sif: Path, identity: Identity) -> SmokeEnvironment:
        run = [self._program, "exec", *_ISOLATION]
        read_lock = ["sh", "-c", '[ ! -e "$1" ] || cat "$1"', "sh", LOCK_IN_IMAGE]
        done = run_program(
            [*run, "--no-home", str(sif), *read_lock], f"run {sif.name}", seconds=600
        )
        lock = environment.lock_in(done.stdout, f"the lock in {identity['image']}")
        command = PythonCommand([*run, "--nv", str(sif), "python3"], _variables())
        return SmokeEnvironment(self.runner_for(command), lock, identity)

    def _open_converted(
        self, source: str, identity: Identity, tls: bool = True
    ) -> SmokeEnvironment:
        """The file is made on this machine, since a cluster's nodes often have no network."""
        sif = state_folder().absolute() / "sif" / f"{identity['image_id'].partition(':')[2]}.sif"
        sif.parent.mkdir(exist_ok=True)
        with FileLock(sif.with_suffix(".lock")):
            if not sif.exists():
                self._convert(source, sif, tls)
        opened = self._open_sif(sif, identity)
        return replace(opened, discard=lambda: sif.unlink(missing_ok=True), is_copy_shared=True)

    def _convert(self, source: str, sif: Path, tls: bool) -> None:
        command = [self._program, "build", "--force", "--disable-cache"]
        self.context.progress.step(f"Converting the image to {sif}")
        if not tls:
            command.append("--no-https")
        # The default compression is very slow on CUDA's libraries. Apptainer 1.4 lets us choose.
        usage = run_program([self._program, "build", "--help"], "start", seconds=60).stdout
        if "--mksquashfs-args" in usage:
            command.append("--mksquashfs-args=-comp gzip -Xcompression-level 1")
        variables = dict(os.environ)
        if source.startswith("docker://") and (logins := find_config_file()):
            variables |= {f"{tool}_AUTH_FILE": str(logins) for tool in _TOOLS}
        draft = sif.with_suffix(".partial")
        command += [str(draft), source]
        try:
            run_program(
                command, "convert the image", seconds=_SECONDS_TO_CONVERT, variables=variables
            )
            draft.replace(sif)
        finally:
            draft.unlink(missing_ok=True)


def is_sif_file(name: str) -> bool:
    return name.endswith(".sif") and Path(name).is_file()


def _variables() -> dict[str, str]:
    # A job's own GPUs are known only inside it, and are passed on there.
    settings = {k: v for k, v in gpu_settings().items() if k != "CUDA_VISIBLE_DEVICES"}
    own = {name: value for name, value in os.environ.items() if not _ADDITIONS.match(name)}
    return own | {f"{tool}ENV_{k}": v for tool in _TOOLS for k, v in settings.items()}
