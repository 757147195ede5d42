"""Choose, among the compilers of a base or a host, those that suit the lock."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from envsmith.compat.toolkits import Toolkits
from envsmith.errors import BrokenError
from envsmith.lock.compile_notes import way_to_a_toolkit
from envsmith.model.lock import Lock
from envsmith.model.target import Release


@dataclass(frozen=True)
class Toolchain:
    """The compilers chosen for one package."""

    # Where gcc, g++ and the system's nvcc are. A pinned nvcc is in the environment.
    paths: Mapping[str, str]
    # What shapes a wheel, beyond what the lock pins.
    versions: Mapping[str, str]


def choose_toolchain(
    survey: Mapping[str, Any], where: str, lock: Lock, known: Toolkits, *, uses_cuda: bool
) -> Toolchain:
    """`survey` is what inside/survey.py printed."""
    needs = {"g++": survey["compilers"], "Python.h": survey["has_headers"]}
    if missing := " and ".join(name for name, is_there in needs.items() if not is_there):
        raise BrokenError.because("build-tool-missing", f"{where} lacks {missing} to compile with")
    compilers: dict[str, str] = survey["compilers"]
    paths, versions = {}, {"glibc": survey["glibc"]}
    if uses_cuda and lock.toolkit:
        release = lock.toolkit.release
        if lock.toolkit.origin == "system":
            paths["nvcc"] = _system_nvcc(survey["nvccs"], where, lock)
            versions["nvcc"] = survey["nvccs"][paths["nvcc"]]
            release = _release(versions["nvcc"])
        compilers = _supported_by(release, known.newest_gcc(release), compilers, where)
    cxx, versions["gcc"] = next(iter(compilers.items()))
    return Toolchain({**paths, "g++": cxx, "gcc": "gcc".join(cxx.rsplit("g++", 1))}, versions)


def _release(version: str) -> Release:
    return Release(*Version(version).release[:2])


def _system_nvcc(found: Mapping[str, str], where: str, lock: Lock) -> str:
    assert lock.toolkit
    locked = lock.toolkit.release
    usable = [path for path, version in found.items() if _release(version).major == locked.major]
    if not usable:
        raise BrokenError.because(
            "toolkit-needed",
            f"{where} has no nvcc of CUDA {locked.major}",
            way_to_a_toolkit(lock),
            evidence=[f"{path} is {version}" for path, version in found.items()],
        )
    return min(usable, key=lambda path: _release(found[path]) != locked)


def _supported_by(
    nvcc: Release, newest: int, found: Mapping[str, str], where: str
) -> dict[str, str]:
    """Keep the compilers that this nvcc supports: the default first, and then the newest."""
    default, *others = found
    in_order = [default, *sorted(others, key=lambda path: Version(found[path]), reverse=True)]
    supported = {path: found[path] for path in in_order if Version(found[path]).major <= newest}
    if not supported:
        present = " and ".join(dict.fromkeys(found.values()))
        message = f"nvcc {nvcc} takes gcc up to {newest}, and {where} has {present}"
        fix = f"Install g++-{newest} there; envsmith finds it by that name."
        raise BrokenError.because("host-compiler-unsupported", message, fix)
    return supported
