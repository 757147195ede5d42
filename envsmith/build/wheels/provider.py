"""A wheel on disk for every locked package: downloaded, built from pure Python, or compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from envsmith.build.compile.toolkit import ToolkitFiles, toolkit_files, toolkit_key
from envsmith.build.wheels.pure_python import built_wheel
from envsmith.errors import BrokenError
from envsmith.model.lock import Lock, LockedPackage, Toolkit, is_torch_or_cuda
from envsmith.sources.download import Fetcher
from envsmith.sources.ranged import LocalFile
from envsmith.sources.selection import Sources
from envsmith.sources.zips import require_no_bomb
from envsmith.util.byte_source import DamagedError
from envsmith.util.cache.store import Cache, sha256_of
from envsmith.util.parallel import Jobs, once
from envsmith.util.progress import Progress


class Wheels:
    """Each wheel is obtained when it is first asked for, by whichever thread asks."""

    def __init__(
        self,
        lock: Lock,
        compiled: Mapping[str, Path],
        fetcher: Fetcher,
        cache: Cache,
        progress: Progress,
        jobs: Jobs,
    ) -> None:
        def obtain(package: LockedPackage) -> Path:
            if package.compilation:
                return compiled[package.name]
            if package.source_build:
                return built_wheel(package, lock.target.python, fetcher, cache, progress)
            return _plausible(fetcher.fetch(package.artifact))

        self._lock, self._fetcher, self._cache, self._jobs = lock, fetcher, cache, jobs
        self._paths = {package.name: once(partial(obtain, package)) for package in lock.packages}
        self._lenders = [package for package in lock.packages if is_torch_or_cuda(package.name)]

    def path(self, package: LockedPackage) -> Path:
        return self._paths[package.name]()

    def paths(self) -> list[Path]:
        return self._jobs.map(self.path, self._lock.packages)

    def toolkit(self) -> ToolkitFiles:
        """Empty unless the environment keeps a toolkit that the lock pins."""
        toolkit, python = self._lock.kept_toolkit, self._lock.target.python
        if not (toolkit and toolkit.files):
            return {}
        lenders = map(self.path, self._lenders)
        return toolkit_files(toolkit, lenders, python, self._fetcher, self._cache)

    def toolkit_inputs(self, toolkit: Toolkit) -> object:
        return toolkit_key(toolkit), self._lock.target.python, [*map(self.sha256, self._lenders)]

    def sha256(self, package: LockedPackage) -> str:
        return sha256_of(self.path(package)) if package.source_build else package.artifact.sha256

    def size(self, package: LockedPackage) -> int:
        """What the lock says, so that nothing need be downloaded. For an sdist, its own size."""
        if package.artifact.size is None and not package.source_build:
            return self.path(package).stat().st_size
        return package.artifact.size or 0


def _plausible(wheel: Path) -> Path:
    try:
        require_no_bomb(LocalFile(wheel))
    except DamagedError as error:
        raise BrokenError.because("bad-wheel", f"cannot install {wheel.name}: {error}") from error
    return wheel


@contextmanager
def wheels_of(
    lock: Lock,
    sources: Sources,
    cache: Cache,
    progress: Progress,
    jobs: Jobs,
    compiled: Mapping[str, Path] | None = None,
) -> Iterator[Wheels]:
    packages = [package for package in lock.packages if not package.compilation]
    tools = [tool for p in packages if p.source_build for tool in p.source_build.requires]
    artifacts = [package.artifact for package in [*packages, *tools]]
    artifacts += lock.kept_toolkit.files if lock.kept_toolkit else ()
    with Fetcher(artifacts, sources, cache, progress, jobs) as fetcher:
        yield Wheels(lock, compiled or {}, fetcher, cache, progress, jobs)
