"""The default back end: a virtual environment runs on this machine, and an image in Docker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.build.image.support_files import LOCK_IN_IMAGE
from envsmith.build.records import Built, require_image
from envsmith.oci.containers import read_file, running_container
from envsmith.oci.engine import Engine
from envsmith.oci.layout import LAYOUT_PREFIX
from envsmith.smoke import environment, launch
from envsmith.smoke.backends.apptainer import ApptainerBackend, is_sif_file
from envsmith.smoke.backends.interface import SmokeBackend
from envsmith.smoke.environment import Identity, SmokeEnvironment
from envsmith.smoke.probe.plan import Plan

_NOBODY = "65534:65534"


class LocalBackend(SmokeBackend):
    """Its one option is the address of Docker, which is DOCKER_HOST by default."""

    def open_venv(self, venv: Path) -> SmokeEnvironment:
        return environment.in_venv(venv)

    def open_built_image(self, built: Built) -> SmokeEnvironment:
        docker, docker_id = require_image(environment.pulled(built, self.context))
        return _in_docker(docker, docker_id, built.to_json())

    def open_image(self, name: str) -> SmokeEnvironment:
        if is_sif_file(name):
            return ApptainerBackend(**vars(self)).open_image(name)
        if name.startswith(LAYOUT_PREFIX):
            raise environment.layout_error(name)
        docker = Engine.connect(self.options[0] if self.options else None)
        if docker_id := docker.find(name):
            return _in_docker(docker, docker_id, environment.docker_identity(name, docker_id))
        remote, identity = environment.find_in_registry(name, self.context)
        self.context.progress.step(f"Pulling {remote.name}")
        was_there = docker.find(identity["image_id"]) is not None
        docker.pull(replace(remote.reference, digest=remote.digest))
        opened = _in_docker(docker, str(docker.find(remote.name)), identity)
        return opened if was_there else replace(opened, discard=lambda: docker.discard(remote.name))


def _in_docker(docker: Engine, docker_id: str, identity: Identity) -> SmokeEnvironment:
    data = read_file(docker, docker_id, LOCK_IN_IMAGE) or b""
    lock = environment.lock_in(data.decode(errors="replace"), f"the lock in {identity['image']}")
    return SmokeEnvironment(DockerRunner(docker, docker_id), lock, identity)


@dataclass(frozen=True)
class DockerRunner:
    """Starts the probe in a container with no network and no privileges."""

    docker: Engine
    image: str

    @contextmanager
    def start(self, plan: Plan) -> Iterator[launch.RunningProbe]:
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
            # If envsmith is killed, the container is still removed when its checks end.
            "auto_remove": True,
        }
        command = ["python3", *launch.probe_arguments(plan)]
        with running_container(self.docker, self.image, command, options, host_options) as started:
            yield launch.RunningProbe(_lines(started.output()), started.gpu_refusal)


def _lines(pieces: Iterable[tuple[bool, bytes]]) -> Iterator[bytes]:
    unfinished = {False: b"", True: b""}
    for is_stderr, data in pieces:
        *complete, unfinished[is_stderr] = (unfinished[is_stderr] + data).split(b"\n")
        yield from complete
    yield from unfinished.values()
