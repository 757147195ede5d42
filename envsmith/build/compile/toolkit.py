"""Lay out a CUDA toolkit from PyPI or conda-forge, with links to the libraries of the wheels."""

from __future__ import annotations

import fnmatch
import io
import posixpath
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from envsmith.build.image.wheel_layers import File, StoredFile, Symlink
from envsmith.build.wheels.stored_zips import cached_zip, write_zip
from envsmith.model.lock import Toolkit
from envsmith.model.target import Release
from envsmith.sources.download import Fetcher
from envsmith.util.cache.sections import Section
from envsmith.util.cache.store import Cache, cache_key

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Below the environment's prefix.
TOOLKIT_FOLDER = "cuda"
# Raise this whenever the same toolkit would give other files.
_TOOLKIT_FORMAT = 1
_ROOT = re.compile(r"^(nvidia/cu\d+|targets/[^/]+)/")
_KEPT = re.compile(r"(bin|include|nvvm/(bin|libdevice))/.*|lib64/(stubs/.*|libcu[^/]*\.a)")
_LICENCE = re.compile(r"(info|[^/]+\.dist-info)/(licenses/.*|License\.txt)")
_LINKED_HEADER = re.compile(r"nvidia/[^/]+/(include/.+\.h(?:pp)?)")
_LINKED_LIBRARY = re.compile(
    r"(?:nvidia/[^/]+|torch)/lib/(lib(?:cu|nv|nccl)\w+)(?:-\w+)?\.so\.[\d.]+"
)
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64" "-L$(TOP)/lib64/stubs"
"""
# nvcc finds its parts from where it was started, so a link will not do.
_NVCC = f'#!/bin/sh\nexec "$(dirname "$0")/../{TOOLKIT_FOLDER}/bin/nvcc" "$@"\n'
_CUDA_HOME = (
    f"import os, sys; os.environ.setdefault('CUDA_HOME', sys.prefix + '/{TOOLKIT_FOLDER}')\n"
)
# By path below the environment's prefix.
ToolkitFiles = dict[str, File | Symlink]


def toolkit_key(toolkit: Toolkit) -> str:
    return cache_key(_TOOLKIT_FORMAT, [file.sha256 for file in toolkit.files])


def toolkit_files(
    toolkit: Toolkit, wheels: Iterable[Path], python: Release, fetcher: Fetcher, cache: Cache
) -> ToolkitFiles:
    """`wheels` are the environment's torch and CUDA wheels, whose files the toolkit links to."""

    def make(folder: Path) -> Path:
        archives = map(fetcher.fetch, toolkit.files)
        return write_zip(folder / "toolkit.zip", _members(archives))

    path = cached_zip(cache, Section.TOOLKITS, toolkit_key(toolkit), make)
    site = f"lib/python{python}/site-packages"
    files: ToolkitFiles = {}
    for name, target in _linked_files(wheels):
        where = f"{TOOLKIT_FOLDER}/{name}"
        files.setdefault(where, Symlink(posixpath.relpath(f"{site}/{target}", f"{where}/..")))
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            is_executable = bool(info.external_attr >> 16 & 0o100)
            files[f"{TOOLKIT_FOLDER}/{info.filename}"] = File(StoredFile(path, info), is_executable)
    return files | {
        f"{TOOLKIT_FOLDER}/bin/nvcc.profile": File(_PROFILE.encode()),
        f"{TOOLKIT_FOLDER}/lib": Symlink("lib64"),
        "bin/nvcc": File(_NVCC.encode(), executable=True),
        f"{site}/_envsmith_toolkit.pth": File(_CUDA_HOME.encode()),
    }


def _linked_files(wheels: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = sorted(archive.namelist())
        for name in names:
            if header := _LINKED_HEADER.fullmatch(name):
                yield _toolkit_path(header[1]), name
            elif library := _LINKED_LIBRARY.fullmatch(name):
                yield f"lib64/{library[1]}.so", name


def _toolkit_path(name: str) -> str:
    """From CUDA 13 on, thrust and cub lie in a folder that only nvcc itself would search."""
    return re.sub(r"^lib/", "lib64/", _ROOT.sub("", name)).replace("include/cccl/", "include/")


def _members(archives: Iterable[Path]) -> Iterator[tuple[str, bool, bytes]]:
    seen = set()
    for archive in archives:
        for name, content in _contents(archive):
            if ".." in name.split("/"):
                continue
            is_licence = _LICENCE.fullmatch(name)
            name = (
                f"licenses/{archive.stem}/{Path(name).name}" if is_licence else _toolkit_path(name)
            )
            if name not in seen and (is_licence or _KEPT.fullmatch(name)):
                seen.add(name)
                yield name, "bin/" in name and content.startswith((b"\x7fELF", b"#!")), content


def _contents(archive: Path) -> Iterator[tuple[str, bytes]]:
    """The regular files of a wheel or a .conda package, sorted by name."""
    with zipfile.ZipFile(archive) as outer:
        names = sorted(name for name in outer.namelist() if not name.endswith("/"))
        if archive.suffix == ".whl":
            yield from ((name, outer.read(name)) for name in names)
            return
        # A .conda package is a zip of two zstd tars: its metadata and its files.
        files = {}
        for name in fnmatch.filter(names, "*.tar.zst"):
            with tarfile.open(fileobj=io.BytesIO(zstd.decompress(outer.read(name)))) as inner:
                for member in inner:
                    if (member.isfile() or member.islnk()) and (file := inner.extractfile(member)):
                        files[member.name.removeprefix("./")] = file.read()
    yield from sorted(files.items())
