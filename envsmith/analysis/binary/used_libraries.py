"""Which of a package's libraries a job on the target could load."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass

from envsmith.analysis.package import PackageFiles
from envsmith.compat.matrix import Matrix
from envsmith.model.target import Release

_PYTHON_TAG = re.compile(r"\.(cpython-|pypy)\d+")
_CUDA_IN_NAME = re.compile(r"(?<=[_-])cu(?:da)?(\d{2})(\d)(?=[_.-])")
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


def select(
    package: PackageFiles, python: Release, cuda: Release | None, matrix: Matrix
) -> Selection:
    if package.name == "torch" or package.name.startswith("nvidia-"):
        return Selection([], [])  # These are checked as far as something loads them.
    paths = []
    families: defaultdict[str, dict[Release, str]] = defaultdict(dict)
    for path in package.library_paths:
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
