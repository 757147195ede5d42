"""Read the libraries of the packages that are reached, in the background."""

from __future__ import annotations

import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from envsmith.analysis.binary.torch_process import entry_libraries
from envsmith.analysis.binary.used_libraries import Selection, select
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Site
from envsmith.analysis.wheels import Wheel
from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Stack
from envsmith.errors import BrokenError

_ALWAYS_LOADED = re.compile(r"torch/lib/libtorch_(cpu|python|cuda(_cu|_cpp)?)\.so")


class LibraryReader:
    """Starts with torch's libraries, and then reads those of each package that it is given."""

    def __init__(self, site: Site, stack: Stack, matrix: Matrix, pool: ThreadPoolExecutor) -> None:
        self._site, self._stack, self._matrix, self._pool = site, stack, matrix, pool
        self._selections: dict[str, Selection] = {}
        self._jobs: list[Future[None]] = []
        if torch := site.packages.get("torch"):
            paths = filter(_ALWAYS_LOADED.fullmatch, torch.library_paths)
            self._submit(torch, list({*paths, *entry_libraries(torch)}))

    def start(self, name: str) -> None:
        if name not in self._selections and (package := self._site.packages.get(name)):
            self._selections[name] = select(package, self._stack, self._matrix)
            self._submit(package, self._selections[name].paths)

    def finish(self) -> dict[PackageFiles, Selection]:
        for job in self._jobs:
            job.result()
        packages = self._site.packages.values()
        return {p: self._selections[p.name] for p in packages if p.name in self._selections}

    def _submit(self, package: PackageFiles, paths: list[str]) -> None:
        unread = [path for path in paths if f"library {path}" not in package.memo]
        if isinstance(package.contents, Wheel):
            package.contents.expect(unread)
        self._jobs += [self._pool.submit(_read, package, path) for path in unread]


def _read(package: PackageFiles, path: str) -> None:
    with suppress(BrokenError):  # It is met again, and reported, where the library is needed.
        package.library(path)
