"""Recognise a torch extension in its source, and tell what compiling it involves."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from envsmith.model.request import name_of

_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt")
_IMPORTS_TORCH = re.compile(r"(?m)^\s*(import|from)\s+torch\b")
_USES_CUDA = re.compile(r"CUDAExtension|CUDA_HOME|CUDAToolkit|\.cu\b|LANGUAGES[^)]*CUDA")
_ASKS_FOR_A_GPU = re.compile(r"cuda\.(is_available|get_device_(capability|properties))")
# flash-attn's setup.py has been copied widely, with its download of a wheel.
_FORCE_BUILD = re.compile(r"""["']([A-Z][A-Z0-9_]*_FORCE_BUILD)["']""")
_NOT_ITS_OWN = re.compile(r"(^|/)(third[_-]?party|3rdparty|cutlass|tests?|examples?|benchmarks?)/")


@dataclass(frozen=True)
class ExtensionSource:
    """What compiling a torch extension involves."""

    uses_cuda: bool
    cpp_files: int
    cuda_files: int
    # What makes it compile, with no network and no GPU.
    environment: Mapping[str, str]


def extension_in(
    paths: Collection[str],
    texts: Mapping[str, str],
    build_requires: Iterable[str],
    requires: Iterable[str],
) -> ExtensionSource | None:
    """For source that compiles something. None if that is not done against torch."""
    script = "\n".join(texts.get(name, "") for name in _BUILD_FILES)
    own = [path for path in paths if not _NOT_ITS_OWN.search(path)]
    cpp, cuda = (_compiled(own, kinds, script) for kinds in ((".cpp", ".cc", ".c"), (".cu",)))
    has_kernels_for_torch = cuda and names_torch(requires)
    if not (_IMPORTS_TORCH.search(script) or names_torch(build_requires) or has_kernels_for_torch):
        return None
    # Where the build files name no source, they leave that to other files.
    uses_cuda = bool(_USES_CUDA.search(script) or (cuda and "Extension(" not in script))
    environment = dict.fromkeys(_FORCE_BUILD.findall(script), "TRUE")
    if uses_cuda:
        environment["FORCE_CUDA"] = "1"
    if uses_cuda and _ASKS_FOR_A_GPU.search(script) and "FORCE_CUDA" not in script:
        environment["ENVSMITH_ANSWER_AS_GPU"] = "1"
    return ExtensionSource(uses_cuda, cpp, cuda if uses_cuda else 0, environment)


def _compiled(paths: Iterable[str], suffixes: tuple[str, ...], script: str) -> int:
    """Those that the build files name; all, if they name none."""
    found = [path for path in paths if path.endswith(suffixes)]
    return sum(posixpath.basename(path) in script for path in found) or len(found)


def names_torch(lines: Iterable[str]) -> bool:
    return any(name_of(Requirement(line)) == "torch" for line in lines)
