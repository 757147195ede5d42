"""A wheel on disk for every locked package: downloaded, built from pure Python, or compiled."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from envsmith.build.compile.toolkit import ToolkitFiles, toolkit_files, toolkit_key
from envsmith.build.wheels.pure_python import built_wheel
from envsmith.context import Context
from envsmith.errors import BrokenError
from envsmith.model.lock import Lock, LockedPackage, Toolkit, is_torch_or_cuda
from envsmith.sources.download import Fetcher
from envsmith.sources.zips import require_no_bomb
from envsmith.util.byte_source import DamagedError, FileBytes
from envsmith.util.cache.store import sha256_of
from envsmith.util.parallel import Jobs, once


class Wheels(ExitStack):
    """A lock's wheels. Each is obtained when it is first asked for, by whichever thread asks."""

    def __init__(
        self, lock: Lock, context: Context, jobs: Jobs, compiled: Mapping[str, Path] | None = None
    ) -> None:
        super().__init__()
        self.lock, self.context, self.jobs, self._compiled = lock, context, jobs, compiled or {}
        packages = [package for package in lock.packages if not package.compilation]
        tools = [tool for p in packages if p.source_build for tool in p.source_build.requires]
        files = [package.artifact for package in [*packages, *tools]]
        if lock.kept_toolkit:
            files += lock.kept_toolkit.files
        fetcher = Fetcher(files, context.remote.client, context.cache, context.progress, jobs)
        self._fetcher = self.enter_context(fetcher)
        self._paths = {p.name: once(partial(self._obtain, p)) for p in lock.packages}
        self._torch_and_cuda = [p for p in lock.packages if is_torch_or_cuda(p.name)]

    def path(self, package: LockedPackage) -> Path:
        return self._paths[package.name]()

    def with_hash(self, package: LockedPackage) -> tuple[Path, str]:
        return self.path(package), self.sha256(package)

    def paths(self) -> list[Path]:
        return self.jobs.map(self.path, self.lock.packages)

    def toolkit(self) -> ToolkitFiles:
        """Return no files unless the environment keeps a toolkit that the lock pins."""
        toolkit, python = self.lock.kept_toolkit, self.lock.target.python
        if not (toolkit and toolkit.files):
            return {}
        wheels = map(self.path, self._torch_and_cuda)
        return toolkit_files(toolkit, wheels, python, self._fetcher, self.context.cache)

    def toolkit_inputs(self, toolkit: Toolkit) -> object:
        hashes = [self.sha256(package) for package in self._torch_and_cuda]
        return toolkit_key(toolkit), self.lock.target.python, hashes

    def sha256(self, package: LockedPackage) -> str:
        return sha256_of(self.path(package)) if package.source_build else package.artifact.sha256

    def size(self, package: LockedPackage) -> int:
        """Prefer the size in the lock, so that nothing is downloaded or built."""
        if package.artifact.size is None and not package.source_build:
            return self.path(package).stat().st_size
        return package.artifact.size or 0

    def _obtain(self, package: LockedPackage) -> Path:
        if package.compilation:
            return self._compiled[package.name]
        if package.source_build:
            return built_wheel(package, self.lock.target.python, self._fetcher, self.context)
        wheel = self._fetcher.fetch(package.artifact)
        try:
            require_no_bomb(FileBytes(wheel))
        except DamagedError as error:
            message = f"cannot install {wheel.name}: {error}"
            raise BrokenError.because("bad-wheel", message) from error
        return wheel
