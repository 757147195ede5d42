"""Where each file of a wheel goes in an image: an install that copies no bytes."""

from __future__ import annotations

import base64
import hashlib
import posixpath
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry, parse_record_file
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from envsmith.build.splice import File, Member
from envsmith.errors import BrokenError
from envsmith.target import Release

PREFIX = PurePosixPath("/opt/envsmith")
INTERPRETER = PREFIX / "bin/python"
_SPLICEABLE = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def place_wheel(path: Path, python: Release) -> dict[PurePosixPath, File]:
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About stray __pycache__ folders, which are skipped.
            source = WheelFile(archive)
            placement = _Placement(path, archive, source, python)
            installer.install(source, placement, {"INSTALLER": b"envsmith\n"})
    except (zipfile.BadZipFile, InstallerError, InvalidRecordEntry, KeyError, ValueError) as error:
        raise BrokenError.because("bad-wheel", f"cannot install {path.name}: {error}") from error
    return placement.files


class _Placement(WheelDestination):
    def __init__(
        self, wheel: Path, archive: zipfile.ZipFile, source: WheelFile, python: Release
    ) -> None:
        self.files: dict[PurePosixPath, File] = {}
        self._wheel, self._archive = wheel, archive
        rows = parse_record_file(filter(None, source.read_dist_info("RECORD").splitlines()))
        self._hashes = {name: digest for name, digest, _ in rows}
        site_packages = PREFIX / f"lib/python{python}/site-packages"
        self._folders = {
            "purelib": site_packages,
            "platlib": site_packages,
            "scripts": INTERPRETER.parent,
            "headers": PREFIX / f"include/site/python{python}" / source.distribution,
            "data": PREFIX,
        }

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        name, data = Script(name, module, attr, section).generate(str(INTERPRETER), "posix")
        return self._add_bytes("scripts", name, data, executable=True)

    def write_file(
        self, scheme: Scheme, path: str | object, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        path = str(path)
        if scheme == "scripts":
            with fix_shebang(stream, str(INTERPRETER)) as script:
                return self._add_bytes(scheme, path, script.read(), executable=True)
        info = self._archive.getinfo(stream.name) if hasattr(stream, "name") else None
        if info is None or info.compress_type not in _SPLICEABLE:
            return self._add_bytes(scheme, path, stream.read(), executable=is_executable)
        self._add(scheme, path, File(Member(self._wheel, info), is_executable))
        digest = self._hashes.get(info.filename)
        return RecordEntry(path, Hash.parse(digest) if digest else None, info.file_size)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(other: Scheme) -> str | None:
            relative = posixpath.relpath(self._folders[other], self._folders[scheme])
            return None if relative == "." else relative + "/"

        self._add(scheme, record_file_path, File(construct_record_file(records, prefix).read()))

    def _add_bytes(self, scheme: str, path: str, data: bytes, *, executable: bool) -> RecordEntry:
        self._add(scheme, path, File(data, executable))
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", digest), len(data))

    def _add(self, scheme: str, path: str, file: File) -> None:
        relative = PurePosixPath(path)
        # In a layer, a name that begins with .wh. deletes a file of the layers below.
        if relative.is_absolute() or any(p == ".." or p.startswith(".wh.") for p in relative.parts):
            raise ValueError(f"its member {path!r} reaches outside its own folder")
        self.files[self._folders[scheme] / relative] = file
