"""Load the compiled code of every package, the way the dynamic loader will during a job.

Importing a package is not enough: bitsandbytes, xformers and torchvision all catch a library's
failure to load and carry on.
"""

from __future__ import annotations

import ctypes
import importlib
import mmap
import os
import re
from dataclasses import replace
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Iterable

import torch

from .failures import in_fork
from .installed import Package, RecordedFile, installed_packages, numbers
from .outcome import Outcome, Problem, passed
from .plan import Plan

_HAVE_THEIR_OWN_CHECKS = ("torch", "triton", "pytorch-triton")
_TORCH_LIBRARIES = (b"libc10.so\0", b"libtorch.so\0", b"libtorch_cpu.so\0")
_DRIVER_MISSING = re.compile(r"lib(cuda|nvidia-ml)\.so[.\d]*: cannot open")
# torchaudio and torchcodec ship one library per FFmpeg or SoX, and use whichever the host has.
# The driver's video libraries are optional too.
_CODEC_MISSING = re.compile(r"lib(av\w+|sw\w+|sox|nvidia-encode|nvcuvid)\.so[.\d]*: cannot open")
_SYSTEM_LIBRARY_MISSING = re.compile(r"lib(?!cu|nv|nccl|torch|c10)\S+\.so[.\d]*: cannot open")
# Of files such as addon_torch28-cuda.so, a package loads the one named for the running torch.
_FOR_ONE_TORCH = re.compile(r"torch_?(\d)[._]?(\d{1,2})(?!\d)")


def check(plan: Plan) -> Outcome:
    problems: list[Problem] = []
    loaded: list[str] = []
    not_loaded = modules = 0
    for package in installed_packages().values():
        if package.name in _HAVE_THEIR_OWN_CHECKS or package.is_cuda_library:
            continue
        libraries = _for_this_torch([file for file in package.libraries if _is_usable_here(file)])
        if package.name == "bitsandbytes":
            extensions, found = _bitsandbytes_libraries(package, plan)
        else:
            extensions, found = [file for file in libraries if _links_torch(file)], []
        for file in extensions:
            failures = in_fork(partial(_load_extension, package, file), package, file)
            if any(_is_host_condition(failure, plan) for failure in failures):
                not_loaded += 1
            elif failures:
                found += [_as_optional(f) if len(extensions) > 1 else f for f in failures]
            else:
                loaded.append(file.name)
        plain = [file for file in libraries if file not in extensions and _is_module(file)]
        if plain and not found:
            failures = in_fork(partial(_load_modules, package, plain), package, None)
            found += [failure for failure in failures if not _is_host_condition(failure, plan)]
            modules += len(plain)
        problems += found

    reason = f"loaded {', '.join(loaded)} and " if loaded else "loaded "
    reason += f"{modules} compiled Python modules"
    if not_loaded:
        reason += f"; {not_loaded} libraries need a GPU driver or a codec and were not loaded"
    return passed(reason, *problems)


def _is_usable_here(file: RecordedFile) -> bool:
    """Leave out bundled dependencies, which load with their users, and other Pythons' modules."""
    if ".libs/" in file.name or not os.path.isfile(file.path) or not os.path.getsize(file.path):
        return False
    return ".cpython-" not in file.name or file.name.endswith(EXTENSION_SUFFIXES[0])


def _for_this_torch(files: list[RecordedFile]) -> list[RecordedFile]:
    """Where a package has a library for each of several torches, leave out those of the others."""
    matches = {file.name: _FOR_ONE_TORCH.search(file.name) for file in files}
    named = {name: match.groups() for name, match in matches.items() if match}
    if len(set(named.values())) < 2:
        return files
    running = tuple(torch.__version__.split(".")[:2])
    return [file for file in files if named.get(file.name, running) == running]


def _is_module(file: RecordedFile) -> bool:
    """Python also imports a bare NAME.so, which only its entry point tells from a library."""
    if file.name.endswith((EXTENSION_SUFFIXES[0], ".abi3.so")):
        return True
    stem, _, suffix = os.path.basename(file.name).partition(".")
    return suffix == "so" and _mentions(file, [f"PyInit_{stem}\0".encode()])


def _links_torch(file: RecordedFile) -> bool:
    return _mentions(file, _TORCH_LIBRARIES)


def _mentions(file: RecordedFile, names: Iterable[bytes]) -> bool:
    with open(file.path, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as elf:
        return any(elf.find(name) >= 0 for name in names)


def _is_host_condition(failure: Problem, plan: Plan) -> bool:
    no_driver = not plan.on_gpu and _DRIVER_MISSING.search(failure.message)
    return bool(no_driver or _CODEC_MISSING.search(failure.message))


def _as_optional(failure: Problem) -> Problem:
    """One of several libraries that lacks a system library serves one feature, such as a format."""
    is_optional = _SYSTEM_LIBRARY_MISSING.match(failure.message)
    return replace(failure, severity="warning") if is_optional else failure


def _bitsandbytes_libraries(
    package: Package, plan: Plan
) -> tuple[list[RecordedFile], list[Problem]]:
    """The library that bitsandbytes picks on a GPU. Without one it loads only its CPU library."""
    if torch.version.cuda is None:
        return [], []
    shipped = {
        int(match[1]): file
        for file in package.libraries
        for match in [re.search(r"/libbitsandbytes_cuda(\d+)\.so$", file.name)]
        if match
    }
    torch_cuda = int(os.environ.get("BNB_CUDA_VERSION") or torch.version.cuda.replace(".", ""))
    choices = [torch_cuda]
    if numbers(package.version) >= tuple(plan.cuda_fallback_since[package.name]):
        # It falls back within the CUDA major, downwards first.
        same_major = [cuda for cuda in shipped if cuda // 10 == torch_cuda // 10]
        choices += sorted(same_major, key=lambda cuda: (cuda > torch_cuda, abs(cuda - torch_cuda)))
    for cuda in choices:
        if cuda in shipped:
            return [shipped[cuda]], []
    name = f"libbitsandbytes_cuda{torch_cuda}.so"
    message = f"bitsandbytes {package.version} has no {name}, for torch's CUDA"
    packages = ["bitsandbytes", "torch"]
    return [], [Problem(message, "cuda-library-missing", packages, evidence=[name])]


def _import_package_of(file: RecordedFile) -> None:
    top_level = file.name.split("/")[0]
    if "/" in file.name and top_level.isidentifier():
        importlib.import_module(top_level)


def _load_with_siblings(package: Package, file: RecordedFile) -> None:
    """A library may count on its package to have loaded another of its own first."""
    while True:
        try:
            ctypes.CDLL(file.path)
            return
        except OSError as error:
            missing = str(error).partition(": cannot open")[0]
            sibling = next((f for f in package.libraries if f.name.endswith(f"/{missing}")), None)
            if sibling is None:
                raise
        # Each file is tried once, so that libraries which need each other end in an error.
        package = replace(package, files=[f for f in package.files if f != sibling])
        _load_with_siblings(package, sibling)


def _load_extension(package: Package, file: RecordedFile) -> list[Problem]:
    try:
        _load_with_siblings(package, file)
    except OSError as error:
        try:  # Some packages load a library's dependencies themselves, when imported.
            _import_package_of(file)
            ctypes.CDLL(file.path)
        except Exception:
            return [Problem(str(error), None, [package.name], file.name, [str(error)])]
    return []


def _loads_with_torchs_symbols(file: RecordedFile) -> bool:
    """A module that does not link torch can have its stable C functions made global first."""
    try:
        ctypes.CDLL(torch._C.__file__, ctypes.RTLD_GLOBAL)
        ctypes.CDLL(file.path)
    except OSError:
        return False
    return True


def _load_modules(package: Package, files: list[RecordedFile]) -> list[Problem]:
    problems = []
    for file in files:
        _import_package_of(file)
        try:
            _load_with_siblings(package, file)
        except OSError as error:
            if "symbol: aoti_torch_" in str(error) and _loads_with_torchs_symbols(file):
                continue
            # The package imported, so this is one of its optional parts.
            problems.append(Problem(str(error), file=file.name, severity="warning"))
    return problems
