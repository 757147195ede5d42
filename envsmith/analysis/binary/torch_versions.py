"""Which torch an extension was built for, and which releases have the symbols that it needs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.analysis.binary.fingerprints import shipped_fingerprints
from envsmith.analysis.binary.library import Library
from envsmith.analysis.binary.symbols import is_stable_torch_symbol, is_torch_symbol
from envsmith.analysis.package import PackageFiles
from envsmith.compat.matrix import Matrix
from envsmith.model.request import pinned_version
from envsmith.model.target import Target

# What a wheel that envsmith compiled says of its build.
BUILD_RECORD = "envsmith-build.json"
_TORCH_IN_VERSION = re.compile(r"(?:torch|pt)\.?(\d)(?:\.(\d+)|(\d)(?!\d))")


def built_for(package: PackageFiles, target: Target, matrix: Matrix) -> SpecifierSet | None:
    """From the package's own record of its build, its local version, or an exact pin."""
    ours = (path for path in package.files if path.endswith(f".dist-info/{BUILD_RECORD}"))
    record = next(ours, None) or matrix.profile(package.name).build_record
    text = package.text(record) if record and record in package.files else ""
    if match := re.search(r'"torch":\s*"(\d+\.\d+\.\d+)', text):
        return SpecifierSet(f"=={match[1]}")
    if match := _TORCH_IN_VERSION.search(package.version.local or ""):
        return SpecifierSet(f"=={match[1]}.{match[2] or match[3]}.*")
    requirement = package.requirement_on("torch", target)
    if requirement and (pin := pinned_version(requirement)):
        return SpecifierSet(f"=={pin.public}")
    clauses = map(str, requirement.specifier) if requirement else ()
    minors = (re.fullmatch(r"==(\d+\.\d+)\.\*|~=(\d+\.\d+)\.\d+", clause) for clause in clauses)
    return next((SpecifierSet(f"=={m[1] or m[2]}.*") for m in minors if m), None)


def torch_symbols(library: Library) -> list[str]:
    return [name for name in library.imports.get("", ()) if is_torch_symbol(name)]


def uses_stable_abi(library: Library) -> bool:
    """torch keeps its C interface working in every later release."""
    symbols = torch_symbols(library)
    return bool(symbols) and all(map(is_stable_torch_symbol, symbols))


def linkable_releases(libraries: Sequence[Library], matrix: Matrix) -> list[Version]:
    """The PyPI releases of torch that have these libraries' symbols and CUDA major."""
    symbols = frozenset(name for library in libraries for name in torch_symbols(library))
    releases = _releases_exporting(symbols, libraries[0].machine)
    needs = (name for library in libraries for name in library.needs)
    runtimes = (re.match(r"libcudart\.so\.(\d+)", name) for name in needs)
    majors = {int(match[1]) for match in runtimes if match}
    return sorted(
        build.version
        for build in matrix.main_builds
        if str(build.version) in releases and majors <= {build.cuda.major}
    )


@lru_cache(maxsize=32)
def _releases_exporting(symbols: frozenset[str], machine: str) -> list[str]:
    return shipped_fingerprints().torch_releases_exporting(symbols, machine)


def as_ranges(releases: list[Version], matrix: Matrix) -> str:
    every = sorted(build.version for build in matrix.main_builds)
    runs = (list(run) for is_in, run in groupby(every, releases.__contains__) if is_in)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
