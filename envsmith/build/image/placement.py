"""Where each file of a wheel goes in an image, or any environment: an install that copies nothing.

Scripts and RECORD are written here, so that no library's version shows in an image's digest.
"""

from __future__ import annotations

import base64
import configparser
import csv
import hashlib
import io
import lzma
import posixpath
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, cast

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import RecordEntry
from installer.sources import WheelContentElement, WheelFile
from installer.utils import Scheme

from envsmith.build.image.wheel_layers import File, StoredFile
from envsmith.errors import BrokenError
from envsmith.model.target import Release
from envsmith.oci.rootfs import WHITEOUT

PREFIX = "/opt/envsmith"
PROJECT_FOLDER = "/opt/project"
INTERPRETER = f"{PREFIX}/bin/python"
_SHEBANG_TO_FIX = b"#!python"
_ENTRY_POINT = """\
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""
# RuntimeError is zipfile's word for encryption and for methods that it does not know.
_UNINSTALLABLE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError),
    *(InstallerError, csv.Error, configparser.Error, KeyError, ValueError, AssertionError),
)
# About stray __pycache__ folders. Set once, since catch_warnings is not safe in threads.
warnings.filterwarnings("ignore", "Skip installing .* from", RuntimeWarning)


def site_packages(python: Release) -> str:
    return f"{PREFIX}/lib/python{python}/site-packages"


def place_wheel(
    path: Path, python: Release, shebang: str = f"#!{INTERPRETER}\n"
) -> dict[str, File]:
    try:
        with zipfile.ZipFile(path) as archive:
            source = _Source(archive)
            for name in archive.namelist():
                _require_inside(name)
                # installer never returns from these.
                is_data = posixpath.normpath(name).partition("/")[0] == source.data_dir
                if is_data and not name.startswith(f"{source.data_dir}/"):
                    raise ValueError(f"its member {name!r} belongs to no install folder")
            placement = _Placement(path, archive, source, python, shebang)
            installer.install(source, placement, {"INSTALLER": b"envsmith\n"})
    except _UNINSTALLABLE as error:
        reason = "an entry point names no function" if isinstance(error, AssertionError) else error
        raise BrokenError.because("bad-wheel", f"cannot install {path.name}: {reason}") from error
    return placement.files


class _Source(WheelFile):
    @property
    def data_dir(self) -> str:
        """Like uv, go by the .dist-info folder: the file's name may be spelt otherwise."""
        return self.dist_info_dir.removesuffix(".dist-info") + ".data"

    def get_contents(self) -> Iterator[WheelContentElement]:
        """Like uv, take no offence at an odd RECORD."""
        for info in self._zipfile.infolist():
            if not info.is_dir():
                with self._zipfile.open(info) as stream:
                    yield (info.filename, "", ""), cast(BinaryIO, stream), False


def _require_inside(name: str) -> None:
    # In a layer, a whiteout deletes a file of the layers below.
    if name.startswith("/") or any(p == ".." or p.startswith(WHITEOUT) for p in name.split("/")):
        raise ValueError(f"its member {name!r} reaches outside its own folder")


class _Placement(WheelDestination):
    def __init__(
        self,
        wheel: Path,
        archive: zipfile.ZipFile,
        source: WheelFile,
        python: Release,
        shebang: str,
    ) -> None:
        self.files: dict[str, File] = {}
        self._wheel, self._archive, self._shebang = wheel, archive, shebang.encode()
        self._python, self._is_pip = python, source.distribution == "pip"
        rows = csv.reader(source.read_dist_info("RECORD").splitlines())
        self._hashes = {row[0].replace("\\", "/"): row[1] for row in rows if len(row) > 1}
        self._folders = {
            "purelib": site_packages(python),
            "platlib": site_packages(python),
            "scripts": f"{PREFIX}/bin",
            "headers": f"{PREFIX}/include/site/python{python}/{source.distribution}",
            "data": PREFIX,
        }

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        script = _ENTRY_POINT.format(module=module, name=attr.partition(".")[0], function=attr)
        file = File(self._shebang + script.encode(), executable=True)
        # As pip and uv do. Otherwise pip3.11 would be the base's, and install outside.
        if self._is_pip and re.fullmatch(r"pip(3\.\d+)?", name):
            record = self._add("scripts", f"pip{self._python}", file)
            if name != "pip":
                return record
        return self._add("scripts", name, file)

    def write_file(
        self, scheme: Scheme, path: str | object, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        content: bytes | StoredFile
        if not isinstance(stream, zipfile.ZipExtFile):
            content = stream.read()
        elif scheme == "scripts" and stream.read(len(_SHEBANG_TO_FIX)) == _SHEBANG_TO_FIX:
            stream.readline()
            content = self._shebang + stream.read()
        else:
            info = self._archive.getinfo(stream.name)
            content = StoredFile(self._wheel, info)
            # Some zip tools give no file type, and installer then overlooks the mode.
            is_executable = bool(info.external_attr >> 16 & 0o111)
        return self._add(scheme, str(path), File(content, is_executable or scheme == "scripts"))

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        site = self._folders[scheme]
        rows = [
            (_relative(path, site), self._hash_of(file), str(file.size))
            for path, file in self.files.items()
        ]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(sorted([*rows, (record_file_path, "", "")]))
        self._add(scheme, record_file_path, File(text.getvalue().encode()))

    def _hash_of(self, file: File) -> str:
        if isinstance(file.content, StoredFile):
            return self._hashes.get(file.content.info.filename, "")
        return record_hash(file.content)

    def _add(self, scheme: str, name: str, file: File) -> RecordEntry:
        _require_inside(name)
        path = posixpath.normpath(f"{self._folders[scheme]}/{name}")
        if path == self._folders[scheme]:
            raise ValueError("one of its members has no name")
        # lib64 is a link to lib, as in any virtual environment.
        self.files[path.replace(f"{PREFIX}/lib64/", f"{PREFIX}/lib/", 1)] = file
        return RecordEntry(name, None, None)


def _relative(path: str, site: str) -> str:
    is_inside = path.startswith(f"{site}/")
    return path[len(site) + 1 :] if is_inside else posixpath.relpath(path, site)


def record_hash(content: bytes) -> str:
    """Hash a file in the form that a wheel's RECORD uses."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def with_new_record(
    members: Iterable[tuple[str, bool, bytes]],
) -> Iterator[tuple[str, bool, bytes]]:
    """Yield the same members, with RECORD rewritten to match them."""
    rows, listing = io.StringIO(), ""
    writer = csv.writer(rows, lineterminator="\n")
    for name, is_executable, content in members:
        if re.fullmatch(r"[^/]+\.dist-info/RECORD", name):
            listing = name
            continue
        writer.writerow([name, record_hash(content), len(content)])
        yield name, is_executable, content
    writer.writerow([listing, "", ""])
    yield listing, False, rows.getvalue().encode()
