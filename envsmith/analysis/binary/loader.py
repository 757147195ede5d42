"""A model of glibc's dynamic loader, binding at once as Python and ctypes do."""

from __future__ import annotations

import posixpath
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from envsmith.analysis.binary.library import Library


@dataclass(frozen=True)
class LibraryFile:
    """A library at a path in the file system."""

    path: str
    library: Library
    # The package that installed it; None for the system's.
    owner: str | None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def folders(self, search_path: Sequence[str]) -> list[str]:
        origin = posixpath.dirname(self.path)
        expanded = (f.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for f in search_path)
        return [folder for folder in expanded if folder.startswith("/")]


@dataclass(frozen=True)
class Filesystem:
    """Where the loader looks for libraries."""

    library_at: Callable[[str], LibraryFile | None]
    # The loader's last resort: its cache and the default folders.
    system_library: Callable[[str], LibraryFile | None]
    library_path: Sequence[str] = ()


@dataclass(frozen=True)
class Unbound:
    """Symbols that a library imports and nothing in its scope exports."""

    user: LibraryFile
    # The library that they were versioned by at link time, or "".
    versioned_by: str
    symbols: tuple[str, ...]


@dataclass(frozen=True)
class Load:
    """The result of one dlopen."""

    # The library, then all that it needs, breadth first.
    scope: tuple[LibraryFile, ...]
    # Those of them that the process did not have yet.
    new: tuple[LibraryFile, ...]
    # Each name that could not be found, and the first library that needs it.
    missing: dict[str, LibraryFile]
    unbound: tuple[Unbound, ...]
    # Library, the library that it needs, and the symbol versions that the latter lacks.
    lacking_versions: tuple[tuple[LibraryFile, LibraryFile, tuple[str, ...]], ...]


@dataclass
class Process:
    """The libraries that a simulated process has loaded."""

    filesystem: Filesystem
    # By soname, and by the name that they were asked for by.
    loaded: dict[str, LibraryFile] = field(default_factory=dict)
    global_scope: list[LibraryFile] = field(default_factory=list)

    def fork(self) -> Process:
        return replace(self, loaded=dict(self.loaded), global_scope=list(self.global_scope))

    def dlopen(
        self,
        root: LibraryFile,
        *,
        is_global: bool = False,
        preloaded: Callable[[str], LibraryFile | None] = lambda name: None,
    ) -> Load:
        """`preloaded` gives a library that the caller would have opened itself beforehand."""
        before = set(self.loaded.values())
        scope, missing = self._closure(root, preloaded)
        new = tuple(placed for placed in scope if placed not in before)
        visible = [*self.global_scope, *scope]
        if is_global:
            self.global_scope = list(dict.fromkeys(visible))
        unbound = tuple(found for placed in new for found in self._unbound(placed, visible))
        return Load(scope, new, missing, unbound, tuple(self._lacking_versions(new)))

    def _closure(
        self, root: LibraryFile, preloaded: Callable[[str], LibraryFile | None]
    ) -> tuple[tuple[LibraryFile, ...], dict[str, LibraryFile]]:
        self._remember(root, root.path)
        scope, missing = {root: None}, dict[str, LibraryFile]()
        waiting = deque([(root, list[str]())])
        while waiting:
            user, inherited = waiting.popleft()
            # A library with a RUNPATH ignores every RPATH, but passes on those above it.
            own = [] if user.library.runpath else user.folders(user.library.rpath)
            rpath = [*own, *inherited]
            for name in user.library.needs:
                found = self.loaded.get(name) or self._search(name, user, rpath) or preloaded(name)
                if found is None:
                    missing.setdefault(name, user)
                    continue
                self._remember(found, name)
                if found not in scope:
                    scope[found] = None
                    waiting.append((found, rpath))
        return tuple(scope), {n: user for n, user in missing.items() if n not in self.loaded}

    def _remember(self, placed: LibraryFile, name: str) -> None:
        self.loaded.setdefault(name, placed)
        self.loaded.setdefault(placed.library.soname or name, placed)

    def _search(self, name: str, user: LibraryFile, rpath: Sequence[str]) -> LibraryFile | None:
        files, runpath = self.filesystem, user.library.runpath
        if "/" in name:
            return next(filter(None, map(files.library_at, user.folders([name]))), None)
        first = () if runpath else rpath
        for folder in (*first, *files.library_path, *user.folders(runpath)):
            found = files.library_at(f"{folder}/{name}")
            if found and found.library.machine == user.library.machine:
                return found
        return files.system_library(name)

    def _unbound(self, user: LibraryFile, visible: Sequence[LibraryFile]) -> Iterator[Unbound]:
        for file, symbols in user.library.imports.items():
            if file and file not in self.loaded:
                continue  # It is missing, or is the host's and cannot be seen from here.
            left = set(symbols)
            for placed in [self.loaded[file], *visible] if file else visible:
                if not left:
                    break
                left -= left & placed.library.exports  # This goes through the smaller set alone.
            if left:
                yield Unbound(user, file, tuple(sorted(left)))

    def _lacking_versions(
        self, users: Iterable[LibraryFile]
    ) -> Iterator[tuple[LibraryFile, LibraryFile, tuple[str, ...]]]:
        for user in users:
            for file, versions in user.library.versions_needed.items():
                provider = self.loaded.get(file)
                defined = provider.library.versions_defined if provider else ()
                lacking = tuple(version for version in versions if version not in defined)
                if provider and defined and lacking:
                    yield user, provider, lacking
