"""Read the files given with -r, each by its format, and merge them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from envsmith.errors import UsageError
from envsmith.model.request import name_of, pinned_version
from envsmith.model.target import Release
from envsmith.requirements.collector import Collector
from envsmith.requirements.conda_file import read_conda_file
from envsmith.requirements.conda_specs import conda_names
from envsmith.requirements.entries import fragment_of
from envsmith.requirements.lines import RequirementLine, UserFiles
from envsmith.requirements.pip_file import read_pip_file
from envsmith.requirements.pyproject import read_pyproject
from envsmith.secrets.redaction import redact
from envsmith.util.urls import file_name

T = TypeVar("T")
_RUNTIME = "nvidia-cuda-runtime"


def read_user_files(paths: Sequence[Path]) -> UserFiles:
    files = [_read(path) for path in dict.fromkeys(paths)]
    requirements = _unique(file.requirements for file in files)
    unusable = _unique(file.unusable for file in files)
    if not requirements:
        raise UsageError.because(
            "bad-input",
            f"{' and '.join(map(str, paths))} names no package that can be installed",
            unusable[0].fix if unusable else "List the packages, such as torch==2.6.0.",
            evidence=[f"{entry.place}: {entry.reason}" for entry in unusable],
        )
    return UserFiles(
        requirements=requirements,
        constraints=_unique(file.constraints for file in files),
        indexes=_unique(file.indexes for file in files),
        unusable=unusable,
        skipped=_unique(file.skipped for file in files),
        pythons=_pythons([pythons for file in files for pythons in file.pythons]),
        cuda=_cuda([*_unique(file.cudas for file in files), *_runtime_pins(requirements)]),
        no_index=any(file.no_index for file in files),
        formats=tuple(line for file in files for line in file.formats),
        unfollowed=tuple(line for file in files for line in file.unfollowed),
    )


def _unique(lists: Iterable[list[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(lists)))


def require_no_clash(lines: Sequence[RequirementLine]) -> None:
    """Stop if lines for one package cannot all hold. Their markers are taken to be true."""
    packages: defaultdict[tuple[str, str], list[RequirementLine]] = defaultdict(list)
    for line in lines:
        # Each folder of a repository holds another package, though one name is guessed for all.
        fragment = fragment_of(line.requirement.url or "") if line.is_name_guessed else {}
        packages[name_of(line.requirement), fragment.get("subdirectory", "")].append(line)
    for (name, _), group in packages.items():
        if not _clash(group):
            continue
        subsets = chain(combinations(group, 1), combinations(group, 2))
        smallest = next(filter(_clash, subsets), group)
        asks = " and ".join(f"{_version_or_url(line)} ({line.place})" for line in smallest)
        message = f"no {name} can meet {asks}"
        raise UsageError.because(
            "bad-input", message, "Change or remove one of those lines.", packages=[name]
        )


def _read(path: Path) -> Collector:
    found = Collector()
    suffix = path.suffix.lower()
    if suffix in (".py", ".cfg", ".ipynb", ".sh") or path.name in ("uv.lock", "poetry.lock"):
        fix = "Give a requirements.txt, a pyproject.toml or a conda environment.yml."
        raise UsageError.because("bad-input", f"{path} is not of a format that -r reads", fix)
    if suffix == ".toml":
        read_pyproject(path, found)
    elif suffix in (".yml", ".yaml"):
        read_conda_file(path, found)
    else:
        read_pip_file(path, found)
    found.merge_conda_packages()
    if found == Collector(files=found.files):
        fix = "Write one a line, such as torch==2.6.0."
        if suffix == ".toml":
            fix = "List them in `dependencies` under [project]; extras and groups are not read."
        raise UsageError.because("bad-input", f"{path} names no package", fix)
    return found


def _pythons(ranges: Sequence[tuple[SpecifierSet, str]]) -> SpecifierSet:
    together = SpecifierSet(",".join(str(pythons) for pythons, _ in ranges))
    if together.is_unsatisfiable():
        asks = " and ".join(f"{pythons} ({place})" for pythons, place in ranges if pythons)
        raise UsageError.because("bad-input", f"no Python can meet {asks}", "Make them agree.")
    return together


def _runtime_pins(lines: Sequence[RequirementLine]) -> Iterator[tuple[str, Release]]:
    for line in lines:
        if name_of(line.requirement).rstrip("0123456789") in (_RUNTIME, f"{_RUNTIME}-cu"):
            version = pinned_version(line.requirement)
            # Placeholders were published under these names as 0.0.1 and by date.
            if version and 10 <= version.major < 100:
                yield _RUNTIME, Release(version.major, version.minor)


def _cuda(hints: Sequence[tuple[str, Release]]) -> Release | None:
    """Return the CUDA version that the most reliable hints give, unless they disagree."""
    if not hints:
        return None
    for kind in ("torch", _RUNTIME, *conda_names().cuda, None):
        releases = {release for name, release in hints if kind in (name, None)}
        if releases:
            return releases.pop() if len(releases) == 1 else None
    return None


def _clash(lines: Sequence[RequirementLine]) -> bool:
    urls = [line.requirement.url for line in lines if line.requirement.url]
    together = SpecifierSet([clause for line in lines for clause in line.requirement.specifier])
    if len(set(map(_identity, urls))) > 1 or together.is_unsatisfiable():
        return True
    wheels = (file_name(url) for url in urls if not url.startswith("git+"))
    versions = (parse_wheel_filename(name)[1] for name in wheels if name.endswith(".whl"))
    return not all(together.contains(version, prereleases=True) for version in versions)


def _identity(url: str) -> tuple[str, str | None]:
    """Normalise a URL, so that two spellings of it compare equal."""
    address = unquote(redact(url).partition("#")[0])
    return address.replace(".git@", "@").removesuffix(".git"), fragment_of(url).get("subdirectory")


def _version_or_url(line: RequirementLine) -> str:
    return (line.requirement.url or "").partition("?")[0] or str(line.requirement.specifier)
