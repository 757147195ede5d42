"""Run a command in an image, with the GPUs if the engine will give them."""

from __future__ import annotations

import contextlib
import io
import socket
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from docker.errors import APIError, NotFound
from docker.types import LogConfig
from docker.utils.socket import STDERR, frames_iter

from envsmith.errors import UnfinishedError
from envsmith.oci.engine import Engine, engine_errors
from envsmith.oci.gpu_access import NO_GPUS, clearest, gpu_groups, gpu_settings, ways_to_gpus
from envsmith.oci.temporary import temporary_container
from envsmith.util.files import CHUNK_SIZE, stream_of


@dataclass(frozen=True)
class Container:
    engine: Engine
    id: str
    connection: Any
    tty: bool
    # Why the engine would not pass the GPUs on, if it would not.
    gpu_refusal: str | None

    def output(self) -> Iterator[tuple[bool, bytes]]:
        """Pieces of output until the command ends, each marked with whether it is stderr's."""
        for stream, data in frames_iter(self.connection, self.tty):
            yield stream == STDERR, data

    def send(self, data: bytes) -> None:
        """Write to the command's stdin; no data ends it."""
        raw = getattr(self.connection, "_sock", self.connection)
        if data:
            raw.sendall(data)
        else:
            raw.shutdown(socket.SHUT_WR)

    def signal(self, number: int) -> None:
        with contextlib.suppress(APIError):  # It has already ended.
            self.engine.api.kill(self.id, number)

    def resize(self, columns: int, lines: int) -> None:
        with contextlib.suppress(APIError):
            self.engine.api.resize(self.id, lines, columns)

    def wait(self) -> int:
        with engine_errors("wait for the container"):
            return int(self.engine.api.wait(self.id)["StatusCode"])


@contextmanager
def running_container(
    engine: Engine,
    image: str,
    command: Sequence[str],
    options: Mapping[str, Any],
    host_options: Mapping[str, Any],
    *,
    with_gpus: bool = True,
) -> Iterator[Container]:
    """A started container, which is removed on the way out whatever happens."""
    variables = {**(gpu_settings() if with_gpus else {}), **options.get("environment", {})}
    host_options = {"group_add": gpu_groups(engine.traits) if with_gpus else [], **host_options}
    refusals: list[str] = []
    for access in (*(ways_to_gpus(engine.traits) if with_gpus else ()), NO_GPUS):
        settings = {
            **options,
            "entrypoint": list(command),
            "environment": {**variables, **access.variables},
            "host_config": engine.api.create_host_config(**access.host_options, **host_options),
        }
        with ExitStack() as stack:
            try:
                id_ = stack.enter_context(temporary_container(engine, image, **settings))
                connection = stack.enter_context(_started(engine, id_, options))
            except UnfinishedError as error:
                if access is NO_GPUS or not isinstance(error.__cause__, APIError):
                    raise
                refusals.append(str(error.__cause__.explanation))
                continue
            refusal = clearest(refusals) if with_gpus and access is NO_GPUS else None
            yield Container(engine, id_, connection, bool(options.get("tty")), refusal)
            return


@contextmanager
def _started(engine: Engine, id_: str, options: Mapping[str, Any]) -> Iterator[Any]:
    """Its streams. Podman sets a container up on attaching, and Docker on starting."""
    streams = {"stdin": bool(options.get("stdin_open")), "stdout": 1, "stderr": 1, "stream": 1}
    with ExitStack() as stack:
        with engine_errors("start a container"):
            connection = engine.api.attach_socket(id_, streams)
            stack.callback(connection.close)
            # Left to the collector, it would print a traceback on Python 3.13 and newer.
            if (response := getattr(connection, "_response", None)) is not None:
                stack.callback(response.close)
            getattr(connection, "_sock", connection).settimeout(None)
            engine.api.start(id_)
        yield connection


def piped_container(
    engine: Engine,
    image: str,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    *,
    is_writable: bool = False,
) -> AbstractContextManager[Container]:
    """One with no network and no GPU, which is reached only through its stdin and its output."""
    options = {"stdin_open": True, "environment": dict(environment or {})}
    host_options = {
        "network_mode": "none",
        "read_only": not is_writable,
        "cap_drop": ["ALL"],
        # Its stdin ends if envsmith is killed, and then it must not be left behind.
        "auto_remove": True,
        "log_config": LogConfig(type=LogConfig.types.NONE),
    }
    return running_container(engine, image, command, options, host_options, with_gpus=False)


def read_file(engine: Engine, image: str, path: str) -> bytes | None:
    """A file from an image, without running anything in it."""
    with (
        temporary_container(engine, image, entrypoint=["none"]) as id_,
        engine_errors(f"read {path}"),
    ):
        try:
            chunks, _ = engine.api.get_archive(id_, path)
        except NotFound:
            return None
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            stream = archive.extractfile(archive.getmembers()[0])
            return stream.read() if stream else None


@contextmanager
def exported_files(engine: Engine, image: str) -> Iterator[BinaryIO]:
    """An image's whole file system as a tar stream, without running anything in it."""
    with (
        temporary_container(engine, image, entrypoint=["none"]) as id_,
        engine_errors("export the image"),
    ):
        stream = stream_of(engine.api.export(id_, CHUNK_SIZE))
        yield stream
        while stream.read(CHUNK_SIZE):  # Only the end of the answer closes its connection.
            pass
