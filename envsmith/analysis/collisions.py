"""Two packages that install different code at one path. Whichever is installed last wins."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator
from itertools import combinations

from envsmith.analysis.binary.library import is_library_name
from envsmith.analysis.binary.loader import LibraryFile
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Site
from envsmith.compat.check_data import BinaryFacts
from envsmith.findings import Finding, finding

# Folders that are packaged by mistake, and that nothing imports.
STRAY_FOLDERS = frozenset(
    {
        *("benchmark", "benchmarks", "build", "doc", "docs", "example", "examples", "scripts"),
        *("setup", "test", "testing", "tests", "tools", "utils", ""),
    }
)


def find_collisions(
    site: Site, loaded: Collection[LibraryFile], facts: BinaryFacts
) -> Iterator[Finding]:
    """`loaded` are the libraries that torch and the extensions load."""
    sharing: dict[tuple[str, str], list[PackageFiles]] = {}
    for package in site.packages.values():
        if not package.is_source:
            for top in package.top_level - STRAY_FOLDERS:
                sharing.setdefault((package.root, top), []).append(package)
    pairs = {pair: None for packages in sharing.values() for pair in combinations(packages, 2)}
    for one, other in pairs:
        paths = sorted(
            path
            for path in one.files.keys() & other.files.keys()
            if one.files[path] and other.files[path] and one.files[path] != other.files[path]
            if is_library_name(path) or (path.endswith(".py") and not _is_marker(path, one, other))
            if path.partition("/")[0] not in STRAY_FOLDERS
        )
        if not paths:
            continue
        cuda = [path for path in paths if facts.supplier_of(posixpath.basename(path)) == "cuda"]
        in_use = set(map(site.shown, loaded)).intersection(paths)
        vital = [path for path in sorted(in_use) if _one_copy_fails(path, one, other, loaded)]
        first = (vital or cuda or paths)[0]
        more = f" and {len(paths) - 1} more paths" if len(paths) > 1 else ""
        yield finding(
            "cuda-library-conflict" if cuda else "file-collision",
            f"{one} and {other} install different files at {first}{more}",
            severity="error" if vital else "warning",
            fix="Keep only one of the two, and install it again once the other is gone.",
            packages=[one.name, other.name],
            file=first,
            evidence=paths[:20],
        )


def _one_copy_fails(
    path: str, one: PackageFiles, other: PackageFiles, loaded: Collection[LibraryFile]
) -> bool:
    """Whether a loaded library needs a symbol that only one of the two copies has."""
    first, second = one.library(path), other.library(path)
    if first is None or second is None:
        return True
    differing = first.exports ^ second.exports
    imported = (names for user in loaded for names in user.library.imports.values())
    return not all(map(differing.isdisjoint, imported))


def _is_marker(path: str, *packages: PackageFiles) -> bool:
    """The __init__.py of a shared namespace, such as nvidia, differs only in its comments."""
    folder = path.removesuffix("__init__.py")
    if folder == path:
        return False
    below = (p for package in packages for p in package.files if p.startswith(folder))
    return not any(p != path and p.endswith(".py") and "/" not in p[len(folder) :] for p in below)
