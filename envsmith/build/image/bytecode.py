"""Bytecode for a wheel, compiled by the base's own Python in containers."""

from __future__ import annotations

import marshal
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.resources import files as package_files
from pathlib import Path

from envsmith.build.image.base import Base
from envsmith.build.image.delivery import Delivery
from envsmith.build.image.placement import site_packages
from envsmith.build.image.wheel_layers import File, StoredFile
from envsmith.build.wheels.stored_zips import cached_zip, write_zip
from envsmith.errors import UnfinishedError
from envsmith.model.target import Release
from envsmith.oci.containers import Pipes, piped_container
from envsmith.oci.engine import Engine
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import cache_key
from envsmith.util.files import read_chunks
from envsmith.util.parallel import once, usable_cores

NO_BYTECODE_FIX = "Start Docker for this CPU architecture, or build with --no-bytecode."
_PROGRAM = package_files("envsmith.build.inside").joinpath("compiler.py").read_text("utf-8")
# Which files share a request can show in their bytecode, so no machine may choose otherwise.
_REQUEST_SIZE = 1 << 20
_LARGEST_SOURCE = 16 << 20
_MOST_CONTAINERS = 16
# Packages' own tests are a fifth of all bytecode, and no job imports them.
_TESTS = "/tests/"
# The newest version that every Python reads and writes alike.
_MARSHAL_VERSION = 2
_Request = list[tuple[str, File]]


class Bytecode(ExitStack):
    """Compiles the .pyc files of wheels. It starts no container while they are cached."""

    def __init__(self, engine: Engine, base: Base, python: Release, delivery: Delivery) -> None:
        super().__init__()
        self.key = cache_key(_PROGRAM, _REQUEST_SIZE, _TESTS, base.image.config, base.python)
        self._engine, self._interpreter = engine, base.python
        self._image, self._site = delivery.runnable(base, engine), site_packages(python)
        self._cache, self._jobs = delivery.context.cache, delivery.jobs
        self._announce = once(lambda: delivery.context.progress.step("Compiling bytecode"))
        self._own = threading.local()
        self._containers = self.enter_context(ExitStack())
        self._pool = ThreadPoolExecutor(min(usable_cores(), _MOST_CONTAINERS))
        self.callback(self._pool.shutdown, cancel_futures=True)

    def of(self, sha256: str, placed: Callable[[], Mapping[str, File]]) -> dict[str, File]:
        """Return a wheel's .pyc files. The wheel itself is not fetched if they are cached."""

        def make(folder: Path) -> Path:
            answers = self._pool.map(self._compile, self._requests(placed()))
            members = ((path[1:], False, data) for answer in answers for path, data in answer)
            return write_zip(folder / "bytecode.zip", members)

        path = cached_zip(self._cache, Section.BYTECODE, cache_key(self.key, sha256), make)
        with zipfile.ZipFile(path) as archive:
            return {
                f"/{info.filename}": File(StoredFile(path, info)) for info in archive.infolist()
            }

    def _requests(self, files: Mapping[str, File]) -> Iterator[_Request]:
        request: _Request = []
        size = 0
        for path in sorted(files):
            file = files[path]
            is_module = path.startswith(f"{self._site}/") and path.endswith(".py")
            if is_module and _TESTS not in path and file.size <= _LARGEST_SOURCE:
                request.append((path, file))
                size += file.size
                if size >= _REQUEST_SIZE:
                    yield request
                    request, size = [], 0
        if request:
            yield request

    def _compile(self, request: _Request) -> list[tuple[str, bytes]]:
        self._jobs.check()
        message = marshal.dumps([(path, file.read()) for path, file in request], _MARSHAL_VERSION)
        try:
            if not hasattr(self._own, "pipes"):
                self._own.pipes = self._start()
            pipes: Pipes = self._own.pipes
            pipes.send(len(message).to_bytes(8) + message)
            size = int.from_bytes(pipes.stdout.read(8))
            answer = b"".join(read_chunks(pipes.stdout, size))
        except OSError as error:
            raise _stopped([str(error)]) from error
        if not answer or len(answer) < size:
            raise _stopped(pipes.stderr().decode(errors="replace").splitlines())
        return list(marshal.loads(answer))

    def _start(self) -> Pipes:
        self._announce()
        command = [self._interpreter, "-S", "-B", "-Wignore", "-c", _PROGRAM]
        variables = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        container = piped_container(self._engine, self._image, command, variables)
        try:
            return self._containers.enter_context(container)
        except UnfinishedError as error:
            raise _stopped([str(error)]) from error


def _stopped(evidence: list[str]) -> UnfinishedError:
    message = "the base's Python could not be run to compile bytecode"
    return UnfinishedError.because(
        "engine-unavailable", message, NO_BYTECODE_FIX, evidence=evidence
    )
