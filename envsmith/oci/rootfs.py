"""What a base image contains, read from its layers without running it."""

from __future__ import annotations

import hashlib
import posixpath
import re
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, cast

from envsmith.errors import UsageError
from envsmith.model.target import Release
from envsmith.oci.image import BaseImage
from envsmith.oci.layers import DAMAGED_STREAM
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key

WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_NOTABLE = re.compile(r"/(python3\.\d+|Python\.h|gcc(-\d+)?|clang|nvcc|pyvenv\.cfg)$")
# Only where the loader looks. A toolkit's stubs/ and compat/ are meant to be there.
_DRIVER = re.compile(
    r"(/usr(/local)?(/nvidia)?)?/lib(64)?(/\w+64-linux-gnu)?"
    r"/lib(cuda|cudadebugger|nvidia-(ml|nvvm|ptxjitcompiler|fatbinaryloader|gpucomp))\.so[.\d]*"
)
_DPKG_STATUS = "/var/lib/dpkg/status"
_LIBC = re.compile(r"/(usr/)?lib(64)?/(\w+64-linux-gnu/)?libc(\.so\.6|-2\.\d+\.so)")


@dataclass(frozen=True)
class BaseFacts:
    """The Pythons, C library, compilers and driver libraries of a base image."""

    # Each Python on the image's PATH, in that order, with the path of its interpreter.
    pythons: dict[Release, str]
    with_headers: frozenset[Release]
    glibc: Release | None
    has_compiler: bool
    # The oldest, if it has several.
    gcc: int | None
    has_nvcc: bool
    # Libraries of NVIDIA's driver, which must be the host's own.
    driver_libraries: tuple[str, ...]
    venvs: frozenset[str]
    # The sha256 of dpkg's list of installed packages, if it has one.
    dpkg_status: str | None = None


def inspect_base(base: BaseImage, cache: Cache) -> BaseFacts:
    key = cache_key(
        _NOTABLE.pattern, _DRIVER.pattern, _DPKG_STATUS, [layer.key for layer in base.layers]
    )
    try:
        paths, glibc, dpkg_status = cache.remembered(Section.LAYERS, key, lambda: _flatten(base))
    except (tarfile.TarError, *DAMAGED_STREAM) as error:
        raise damaged_base(str(error)) from error
    venvs = {posixpath.dirname(path) for path in paths if path.endswith("/pyvenv.cfg")}
    folders = [folder.rstrip("/") for folder in base.environment["PATH"].split(":")]
    pythons: dict[Release, str] = {}
    for folder in folders:
        for minor in range(30, 6, -1):
            # A virtual environment has no standard library for another to be made from.
            if f"{folder}/python3.{minor}" in paths and posixpath.dirname(folder) not in venvs:
                pythons.setdefault(Release(3, minor), f"{folder}/python3.{minor}")
    headers = (re.search(r"/include/python(3\.\d+)/Python\.h$", path) for path in paths)
    gccs = (re.search(r"/bin/gcc-(\d+)$", path) for path in paths)
    return BaseFacts(
        pythons=pythons,
        with_headers=frozenset(Release.parse(match[1]) for match in headers if match),
        glibc=Release.parse(glibc) if glibc else None,
        has_compiler=any(f"{f}/{name}" in paths for f in folders for name in ("gcc", "clang")),
        gcc=min((int(match[1]) for match in gccs if match), default=None),
        has_nvcc=any(path.endswith("/bin/nvcc") for path in paths),
        driver_libraries=tuple(filter(_DRIVER.fullmatch, paths)),
        venvs=frozenset(venvs),
        dpkg_status=dpkg_status,
    )


def damaged_base(detail: str) -> UsageError:
    message = f"a layer of the base is damaged: {detail}"
    fix = "Fetch the base again. `envsmith cache prune --all` drops envsmith's own copy."
    return UsageError.because("base-unsuitable", message, fix)


def member_path(name: str) -> str:
    """Return the path in the image of a layer's member."""
    return posixpath.normpath("/" + name.lstrip("/"))


def whited_out(path: str, below: Iterable[str]) -> list[str]:
    """List the paths of the layers below that this member deletes."""
    folder, name = posixpath.split(path)
    if not name.startswith(WHITEOUT):
        return []
    gone = folder if name == _OPAQUE else posixpath.join(folder, name.removeprefix(WHITEOUT))
    return [entry for entry in below if entry == gone or entry.startswith(f"{gone}/")]


def _flatten(base: BaseImage) -> tuple[list[str], str | None, str | None]:
    """Apply every layer; return the notable paths, glibc's version and the hash of dpkg's list."""
    files: set[str] = set()
    glibc = dpkg_status = None
    for layer in base.layers:
        added = set()
        with layer.open_tar() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                path = member_path(member.name)
                if posixpath.basename(path).startswith(WHITEOUT):
                    files.difference_update(whited_out(path, files))
                    continue
                if _NOTABLE.search(path) or _DRIVER.fullmatch(path):
                    added.add(path)
                if not (member.isfile() and (path == _DPKG_STATUS or _LIBC.fullmatch(path))):
                    continue
                content = cast(IO[bytes], archive.extractfile(member)).read()
                if path == _DPKG_STATUS:
                    dpkg_status = hashlib.sha256(content).hexdigest()
                elif banner := re.search(rb"release version (2\.\d+)", content):
                    glibc = banner[1].decode()
        files |= added
    return sorted(files), glibc, dpkg_status
