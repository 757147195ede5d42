"""Measure the libraries of every torch in the matrix, and of the CUDA and Triton wheels it pins.

    python scripts/fingerprints.py [--afresh]

It reads PyPI alone, so for the PyTorch index's builds it measures the pins in index_pins.yaml.
It adds what matrices/fingerprints.xz lacks. Run it on Debian 12, whose C and C++ runtimes it also
records. Measuring everything afresh streams about 70 GB, and resumes from the cache if stopped.
"""

import argparse
import json
import lzma
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.analysis.binary.elf import ForeignFileError, read_library
from envsmith.analysis.binary.fingerprints import FINGERPRINTS, read_fingerprints
from envsmith.analysis.binary.library import Library, is_library_name
from envsmith.analysis.binary.symbols import is_importable
from envsmith.analysis.wheels import Wheel
from envsmith.compat.load import load_matrix
from envsmith.compat.matrix import Matrix
from envsmith.model.lock import Artifact, LockedPackage
from envsmith.model.target import Gpu, Release, Target
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.overlay import Overlay
from envsmith.resolve.resolver import Resolved, Resolver
from envsmith.sources.pages import released_links
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.byte_source import FileBytes
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import Cache
from envsmith.util.files import atomic_file
from envsmith.util.yaml_nodes import read_yaml

INDEX_PINS = Path(__file__).with_name("index_pins.yaml")
MEASURED = re.compile(r"torch|triton|nvidia-.*")
RUNTIMES = ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")


@dataclass(frozen=True)
class Fingerprint:
    package: str
    version: str
    path: str
    # The same library is built once for each Python, with another checksum each time.
    checksums: tuple[str, ...]
    library: Library


def stored_fingerprints() -> list[Fingerprint]:
    stored = read_fingerprints(FINGERPRINTS)
    return [
        Fingerprint(
            row["package"],
            row["version"],
            row["path"],
            tuple(row["checksums"]),
            stored.library_of(row),
        )
        for row in stored.rows
    ]


def format_fingerprints(fingerprints: Sequence[Fingerprint], system: Iterable[str]) -> bytes:
    system = set(system)
    every = set(system)
    for library in (fingerprint.library for fingerprint in fingerprints):
        every.update(library.export_lines.split(), *library.imports.values())
    ordered = sorted(every)
    start_of = dict(
        zip(ordered, accumulate((len(n) + 1 for n in ordered), initial=0), strict=False)
    )

    def runs(names: Iterable[str]) -> str:
        lengths: list[int] = []
        end = 0
        for name in sorted(names):
            if not lengths or start_of[name] != end:
                lengths += [start_of[name] - end, 0]
            lengths[-1] += len(name) + 1
            end = start_of[name] + len(name) + 1
        return " ".join(map(str, lengths))

    def row(fingerprint: Fingerprint) -> dict[str, Any]:
        fields = {**vars(fingerprint), **fingerprint.library.to_plain()}
        library = fields.pop("library")
        fields["exports"] = runs(fields.pop("export_lines").split())
        fields["imports"] = {file: runs(names) for file, names in library.imports.items()}
        fields["fatbins"] = {" ".join(images): count for images, count in library.fatbins.items()}
        return fields

    header = json.dumps({"system": runs(system), "libraries": [row(f) for f in fingerprints]})
    data = "\n".join([header, *ordered, ""]).encode("latin-1")
    # The dictionary is what unpacking costs in memory.
    options = {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 16 << 20}
    return lzma.compress(data, filters=[options])


def pin_sets(matrix: Matrix) -> Iterator[tuple[str, Release, list[str]]]:
    """Each with its machine and its Python."""
    for machine, rows in read_yaml(INDEX_PINS).mapping().items():
        yield from ((machine, matrix.defaults.python, row.split()) for row in rows.texts())
    for build in matrix.main_builds:
        python = min(max(matrix.defaults.python, build.oldest_python), build.newest_python)
        yield from ((machine, python, [f"torch=={build.version}"]) for machine in build.kernels)


def pinned_wheels(remote: Remote) -> Iterator[LockedPackage]:
    matrix = load_matrix()
    engine = Resolver(Overlay(Catalog(remote, matrix)))
    for machine, python, pins in pin_sets(matrix):
        target = Target((Gpu("any", Release(9, 0), machine),), python, matrix.defaults.glibc)
        resolved = engine.resolve(target, list(map(Requirement, pins)))
        assert isinstance(resolved, Resolved), resolved
        yield from (p for p in resolved.packages if MEASURED.fullmatch(p.name))


def open_wheel(artifact: Artifact, remote: Remote) -> tuple[Wheel, Memo]:
    memo = Memo(remote.cache, artifact.sha256)
    return Wheel(lambda: remote.open(artifact), memo, remote.cache), memo


def other_pythons(package: LockedPackage, remote: Remote) -> list[Wheel]:
    """The same release's wheels for the same machine."""
    machine = "aarch64" if "aarch64" in package.artifact.filename else "x86_64"
    return [
        open_wheel(file.as_artifact(file.sha256, file.size), remote)[0]
        for file in released_links(remote.client, package.name)
        if file.sha256
        and file.version == package.version
        and re.search(rf"linux\w*_{machine}\.whl$", file.filename)
    ]


def measure(
    package: LockedPackage, known: set[tuple[str, str]], remote: Remote
) -> list[Fingerprint]:
    wheel, memo = open_wheel(package.artifact, remote)
    paths = [
        path
        for path, checksum in wheel.listing().items()
        if is_library_name(path) and (path, checksum) not in known
    ]
    siblings = other_pythons(package, remote) if paths else []
    fingerprints = []
    for path in paths:
        try:
            facts = memo.get(f"measured {path}", lambda path=path: wheel.measure(path).to_plain())
        except ForeignFileError:
            continue
        library = Library(**facts)
        checksums = {wheel.checksum(path)}
        # One that calls Python is compiled differently for each. Those of torch are small to read.
        uses_python = any(name.startswith("Py") for name in library.imports.get("", ()))
        if not (uses_python and package.name == "torch"):
            checksums |= {other.checksum(path) for other in siblings if path in other.listing()}
        identity = (package.name, str(package.version), path, tuple(sorted(checksums)))
        fingerprints.append(Fingerprint(*identity, library))
    memo.save()
    print(f"{package.artifact.filename}: {len(fingerprints)} new", file=sys.stderr)
    return fingerprints


def trimmed(fingerprint: Fingerprint, imported: set[str]) -> Fingerprint:
    """NVIDIA's and Triton's interfaces are C. Their C++ names serve only their own libraries."""
    names = fingerprint.library.export_lines.split()
    if fingerprint.package != "torch":
        names = [name for name in names if not name.startswith("_Z") or name in imported]
    library = replace(fingerprint.library, export_lines="\n".join(filter(is_importable, names)))
    return replace(fingerprint, library=library)


def system_symbols() -> set[str]:
    folder = next(Path("/usr/lib").glob("*-linux-gnu"))
    return set().union(*(read_library(FileBytes(folder / name)).exports for name in RUNTIMES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true", help="Drop what the file holds.")
    is_afresh = parser.parse_args().afresh or not FINGERPRINTS.exists()
    fingerprints = [] if is_afresh else stored_fingerprints()
    count_before = len(fingerprints)
    known = {(f.path, checksum) for f in fingerprints for checksum in f.checksums}
    remote = Remote(select_sources(), Cache.default())
    packages = {package.artifact: package for package in pinned_wheels(remote)}
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda p: measure(p, known, remote), packages.values()):
            fingerprints += found
    if len(fingerprints) == count_before:
        return
    imported = {n for f in fingerprints for names in f.library.imports.values() for n in names}
    fingerprints = [trimmed(fingerprint, imported) for fingerprint in fingerprints]
    # Neighbouring releases of one library compress best side by side.
    fingerprints.sort(key=lambda f: (f.package, f.library.machine, f.path, Version(f.version)))
    with atomic_file(FINGERPRINTS) as file:
        file.write(format_fingerprints(fingerprints, system_symbols()))


if __name__ == "__main__":
    main()
