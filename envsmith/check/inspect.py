"""`envsmith inspect`: what the libraries of a wheel need, and which GPUs they have code for."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envsmith.analysis.binary import torch_versions as provenance
from envsmith.analysis.binary.elf import read_library
from envsmith.analysis.binary.library import Library, is_library_name
from envsmith.analysis.binary.symbols import string_abi
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.wheels import SITE_PACKAGES, Wheel, locked_package
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import BrokenError, UsageError
from envsmith.model.lock import Artifact, LockedPackage
from envsmith.model.request import name_of, parse_requirement, pinned_version
from envsmith.model.target import Release, Target
from envsmith.sources.links import Link
from envsmith.sources.ranged import Remote
from envsmith.util.byte_source import DamagedError, FileBytes
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import cache_key

_PARALLEL_LIBRARIES = 3


@dataclass(frozen=True)
class Inspection:
    """The libraries of one wheel, and the torch that they need."""

    file: str
    libraries: dict[str, Library]
    built_for_torch: str | None = None
    # The PyPI releases of torch that have the symbols, or None if it needs none of torch's.
    links_against_torch: list[Version] | None = None

    def to_json(self) -> dict[str, Any]:
        releases = self.links_against_torch
        return {
            "file": self.file,
            "libraries": [_facts(path, library) for path, library in self.libraries.items()],
            "built_for_torch": self.built_for_torch,
            "links_against_torch": None if releases is None else list(map(str, releases)),
        }


def _facts(path: str, library: Library) -> dict[str, Any]:
    code = library.gpu_code
    needed = (name for names in library.versions_needed.values() for name in names)
    glibc = (name.removeprefix("GLIBC_") for name in needed if name.startswith("GLIBC_2"))
    abis = set(map(string_abi, provenance.torch_symbols(library)))

    def listed(names: list[str]) -> list[str]:
        """As cuobjdump lists them. `architectures` keeps the f of family code."""
        return list(dict.fromkeys(name.removesuffix("f") for name in names))

    return {
        "path": path,
        "sass": listed(code.names("sass")),
        "ptx": listed(code.names("ptx")),
        "needs": list(library.needs),
        "fatbins": sum(library.fatbins.values()),
        "architectures": code.counts(),
        "glibc": max(
            glibc, key=lambda v: [int(n) for n in v.split(".") if n.isdigit()], default=None
        ),
        "string_abi": next((abi for abi in ("cxx11", "old") if abi in abis), None),
    }


def inspect(subject: str, python: Release | None, context: Context) -> Inspection:
    path, matrix = Path(subject), context.matrix_if_found
    if not path.is_file():
        if path.exists() or "/" in subject or subject.endswith(".whl") or is_library_name(subject):
            fix = "Name a wheel, a shared library, or a release such as xformers==0.0.30."
            raise UsageError.because("bad-input", f"there is no file {subject}", fix)
        return _of_package(*_from_index(subject, python, matrix, context), matrix)
    try:
        source = FileBytes(path)
        if not path.name.endswith(".whl") and source.read(0, min(source.size, 2)) != b"PK":
            library = read_library(source)
            return Inspection(subject, {subject: library}, None, _releases([library], matrix))
        return _of_package(subject, _local_wheel(path, source, context), matrix)
    except (DamagedError, OSError) as error:
        fix = "Fetch it again, or name a wheel or a Linux shared library."
        why = error.strerror if isinstance(error, OSError) else error
        raise UsageError.because("package-damaged", f"cannot read {path}: {why}", fix) from error
    except BrokenError as error:
        raise UsageError(*error.findings) from error


def _local_wheel(path: Path, source: FileBytes, context: Context) -> PackageFiles:
    try:
        name, version = str(parse_wheel_filename(path.name)[0]), parse_wheel_filename(path.name)[1]
    except InvalidWheelFilename:
        name, version = path.name, Version("0")
    status = path.stat()
    memo = Memo(context.cache, cache_key(path.resolve(), status.st_size, status.st_ctime_ns))
    return PackageFiles(
        name, version, SITE_PACKAGES, Wheel(lambda: source, memo, context.cache), memo
    )


def _with_hash(link: Link, remote: Remote) -> Artifact | None:
    from envsmith.sources.download import hashed  # Slow to import.

    if link.sha256:
        return link.as_artifact(link.sha256, link.size)
    return hashed(link, remote.client, remote.cache)


def _from_index(
    text: str, python: Release | None, matrix: Matrix, context: Context
) -> tuple[str, PackageFiles]:
    from envsmith.sources.pages import listed_links  # Slow to import.

    requirement = parse_requirement(text)
    context.progress.step(f"Reading {requirement}")
    files = listed_links(context.remote.client, name_of(requirement))
    offered = {f.version for f in files if not f.is_yanked or pinned_version(requirement)}
    versions = requirement.specifier.filter(sorted(offered, reverse=True))
    version = next(iter(versions), None)
    wheels = [file for file in files if file.version == version and file.is_wheel]
    tags = {wheel: parse_wheel_filename(wheel.filename)[3] for wheel in wheels}
    remote = context.remote
    usual = matrix.defaults.python
    others = sorted(range(7, 20), key=lambda minor: abs(minor - usual.minor))
    for choice in [python] if python else [Release(3, minor) for minor in others]:
        for tag in Target((), choice, Release(2, 99)).wheel_tags():
            for wheel in wheels:
                if tag in tags[wheel] and (file := _with_hash(wheel, remote)):
                    locked = LockedPackage(name_of(requirement), wheel.version, file)
                    return wheel.filename, locked_package(locked, remote)
    if version is None:
        message, fix = f"the index has no {requirement}", "Check the name and the version."
    else:
        message = f"{requirement.name} {version} has no wheel for Linux on x86-64"
        message += f" and Python {python}" if python else ""
        fix = "Name another release or --python, or a wheel's file."
    raise UsageError.because("bad-input", message, fix, packages=[name_of(requirement)])


def _of_package(file: str, package: PackageFiles, matrix: Matrix) -> Inspection:
    paths = sorted(filter(is_library_name, package.files))
    try:
        with ThreadPoolExecutor(_PARALLEL_LIBRARIES) as pool:
            read = dict(zip(paths, pool.map(package.library, paths), strict=True))
        libraries = {path: library for path, library in read.items() if library}
        built = provenance.built_for(
            package, Target((), matrix.defaults.python, matrix.defaults.glibc), matrix
        )
    finally:
        package.memo.save()
    releases = _releases(list(libraries.values()), matrix) if package.name != "torch" else None
    return Inspection(file, libraries, str(built) if built else None, releases)


def _releases(libraries: list[Library], matrix: Matrix) -> list[Version] | None:
    has_any = any(map(provenance.torch_symbols, libraries))
    return provenance.linkable_releases(libraries, matrix) if has_any else None
