"""Write wheels' files into a virtual environment, placed as they are in an image.

Large libraries are nearly all of the bytes, so environments share them by hard links, through the
cache. Every other file is the environment's own, since people and packages edit those.
"""

from __future__ import annotations

import os
import re
import stat
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from envsmith.analysis.binary.library import is_library_name
from envsmith.build.image.placement import PREFIX, place_wheel
from envsmith.build.image.wheel_layers import Archives, File, Symlink
from envsmith.errors import BrokenError
from envsmith.model.target import Release
from envsmith.util.cache.pruning import is_linked
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key, remove
from envsmith.util.parallel import Jobs, usable_cores

_SHARED_FROM = 1 << 20
_INTERPRETER = re.compile(r"bin/python[\d.]*|pyvenv\.cfg")
# sh and Python both read this, so that the environment can be moved.
_SHEBANG = """\
#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")"/python "$0" "$@"
' '''
"""
# It gives a wheel and its hash, and may first have to download or build it.
WheelSource = Callable[[], tuple[Path, str]]


class Unpacker:
    """Fills one new environment."""

    def __init__(self, prefix: Path, python: Release, cache: Cache, jobs: Jobs) -> None:
        self._prefix, self._python, self._cache, self._jobs = prefix, python, cache, jobs
        self._allowed_modes = prefix.stat().st_mode & 0o777  # A new folder shows the umask.
        self._cores = threading.Semaphore(usable_cores())
        self._guard = threading.Lock()
        self._taken: set[str] = set()
        self._folders: set[str] = set()

    def install(self, wheels: Sequence[WheelSource]) -> None:
        """Unpack each wheel as it arrives. Of two that have the same file, the later one wins."""
        placed = self._jobs.map(self._install, wheels)
        contested = {path for _, others in placed for path in others}
        self.write({path: files[path] for files, _ in placed for path in contested & files.keys()})
        self._forget_unused_libraries()

    def write(self, files: Mapping[str, File | Symlink]) -> None:
        """Paths are from the environment's folder. What is there already is replaced."""
        with Archives() as archives:
            for path, entry in files.items():
                self._write(self._vacated(path), entry, archives)

    def _install(self, source: WheelSource) -> tuple[dict[str, File], set[str]]:
        """Return the wheel's files, and those of them that another wheel has written."""
        wheel, sha256 = source()
        with self._cores, Archives() as archives:
            placed = place_wheel(wheel, self._python, _SHEBANG)
            files = {path.removeprefix(f"{PREFIX}/"): file for path, file in placed.items()}
            if replaced := next(filter(_INTERPRETER.fullmatch, files), None):
                message = f"cannot install {wheel.name}: it would replace {replaced}"
                raise BrokenError.because("bad-wheel", message)
            with self._guard:
                others = self._taken & files.keys()
                self._taken.update(files)
            for path, file in files.items():
                if path in others:
                    continue
                if file.size >= _SHARED_FROM and is_library_name(path):
                    self._share(self._vacated(path), file, cache_key(sha256, path), archives)
                else:
                    self._write(self._vacated(path), file, archives)
        return files, others

    def _vacated(self, path: str) -> str:
        """Make its folder, and remove what is there: writing would go through a link."""
        target = f"{self._prefix}/{path}"
        folder = os.path.dirname(target)
        try:
            if folder not in self._folders:
                os.makedirs(folder, exist_ok=True)
                self._folders.add(folder)
            with suppress(FileNotFoundError):
                os.unlink(target)
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            message = f"the wheels make {path}, or a folder above it, both a file and a folder"
            raise BrokenError.because("bad-wheel", message) from error
        return target

    def _write(self, target: str, entry: File | Symlink, archives: Archives) -> None:
        if isinstance(entry, Symlink):
            os.symlink(entry.target, target)
            return
        with open(target, "xb", opener=partial(os.open, mode=_mode(entry))) as file:
            file.writelines(self._jobs.watched(entry.pieces(archives)))

    def _share(self, target: str, file: File, key: str, archives: Archives) -> None:
        # No link can be made to another file system, and each environment then has its own copy.
        mode = _mode(file) & self._allowed_modes
        with suppress(OSError):
            for kept in self._cache.path(Section.UNPACKED, key).iterdir():
                if _is_untouched(kept, file.size, mode):
                    os.link(kept, target)
                    self._cache.entry(Section.UNPACKED, key)
                    return
                remove(kept)
        self._write(target, file, archives)
        with suppress(OSError):
            entry = self._cache.entry(Section.UNPACKED, key)
            entry.mkdir(exist_ok=True)
            os.link(target, entry / str(os.stat(target).st_mtime_ns))

    def _forget_unused_libraries(self) -> None:
        """They take gigabytes, but no room of their own while an environment has them."""
        with suppress(OSError):
            for entry in self._cache.folder(Section.UNPACKED).iterdir():
                if Section.UNPACKED.accepts(entry.name) and not is_linked(entry):
                    remove(entry)


def _mode(file: File) -> int:
    return 0o777 if file.executable else 0o666


def _is_untouched(kept: Path, size: int, mode: int) -> bool:
    """It is named after its date, which a write through any of its links changes."""
    status = kept.lstat()
    found = (status.st_uid, status.st_size, str(status.st_mtime_ns), stat.S_IMODE(status.st_mode))
    return found == (os.geteuid(), size, kept.name, mode)
