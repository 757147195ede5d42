"""Which of a package's libraries a job on the target could load."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from envsmith.analysis.package import PackageFiles
from envsmith.compat.matrix import Matrix
from envsmith.compat.rules import Stack
from envsmith.model.request import name_of
from envsmith.model.target import Release

_PYTHON_TAG = re.compile(r"\.(cpython-|pypy)\d+")
_CUDA_IN_NAME = re.compile(r"(?<=[_-])cu(?:da)?(\d{2})(\d)(?=[_.-])")
_CUDA_MAJOR_IN_PATH = re.compile(r"(?<=[_/-])cu(?:da)?_?(1\d)(?=[_./-])")
_TORCH_IN_PATH = re.compile(r"(?<=[_/-])(?:torch|pt)_?([12])[_.]?(\d\d?)(?=[_./-])")
# Libraries that a repair tool copied in. They load with their users.
_BUNDLED = re.compile(r"\.libs/|-[0-9a-f]{8}\.so|\.[0-9a-f]{8}\.so")
# For other hardware or systems, or the data of tests.
_NEVER_LOADED = re.compile(r"[_/-](rocm|hip|xpu|npu|hpu|mps|amd)[\d_./-]|-darwin\.|(^|/)tests?/")


@dataclass(frozen=True)
class Selection:
    """The libraries of one package that are to be checked."""

    paths: list[str]
    # Those of them that were chosen for torch's CUDA version.
    chosen: list[str]
    # The library that the package would look for, if it has none for that version.
    absent: str | None = None


def is_for_torch(package: PackageFiles, matrix: Matrix) -> bool:
    return package.name in matrix.follow_torch or "torch" in map(name_of, package.requires)


def _variants_for(paths: list[str], pattern: re.Pattern[str], wanted: Sequence[int]) -> list[str]:
    """Of the files whose paths differ only in a version, a package loads the one that fits."""
    matches = {path: match for path in paths if (match := pattern.search(path))}
    sizes = Counter(pattern.sub("", path) for path in matches)
    return [
        path
        for path in paths
        if path not in matches
        or sizes[pattern.sub("", path)] == 1
        or list(map(int, matches[path].groups())) == list(wanted)
    ]


def select(package: PackageFiles, stack: Stack, matrix: Matrix) -> Selection:
    if package.name == "torch" or package.name.startswith("nvidia-"):
        return Selection([], [])  # These are checked as far as something loads them.
    python, cuda = stack.target.python, stack.cuda
    every, paths = package.library_paths, []
    if torch := stack.versions.get("torch"):
        every = _variants_for(every, _TORCH_IN_PATH, (torch.major, torch.minor))
    if cuda:
        every = _variants_for(every, _CUDA_MAJOR_IN_PATH, [cuda.major])
    families: defaultdict[str, dict[Release, str]] = defaultdict(dict)
    for path in every:
        tag = _PYTHON_TAG.search(path)
        is_for_another_python = tag and tag[0] != f".cpython-{python.major}{python.minor}"
        if is_for_another_python or _BUNDLED.search(path) or _NEVER_LOADED.search(path):
            continue
        folder, name = posixpath.split(path)
        if version := _CUDA_IN_NAME.search(name):
            pattern = f"{folder}/{name[: version.start(1)]}{{}}{name[version.end(2) :]}"
            families[pattern][Release(int(version[1]), int(version[2]))] = path
        elif not path.startswith("../"):
            paths.append(path)
    if not families or cuda is None:
        return Selection(paths, [])
    # A longer name marks a variant, such as one for GPUs with no tensor cores.
    pattern = min(families, key=len)
    family, choices = families[pattern], [cuda]
    first_with_fallback = matrix.profile(package.name).cuda_fallback_since
    if first_with_fallback is None or package.version >= first_with_fallback:
        same_major = [version for version in family if version.major == cuda.major]
        choices += sorted(same_major, key=lambda v: (v > cuda, abs(v.minor - cuda.minor)))
    if chosen := [family[version] for version in choices if version in family][:1]:
        return Selection([*chosen, *paths], chosen)
    if first_with_fallback is None:  # How this package chooses is not known; let the loader say.
        return Selection([family[max(family)], *paths], [])
    return Selection(paths, [], pattern.format(f"{cuda.major}{cuda.minor}"))
