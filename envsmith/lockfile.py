"""The lock, and its form on disk: a PEP 751 pylock.toml with a [tool.envsmith] table."""

from __future__ import annotations

import hashlib
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import tomli_w
from packaging.pylock import Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.errors import UsageError
from envsmith.files import read_text
from envsmith.findings import Finding
from envsmith.request import Request, driver_text
from envsmith.target import Gpu, Release, Target

DEFAULT_LOCK = Path("pylock.toml")
FORMAT_VERSION = 1
_HEADER = "# Written by envsmith. Change it with `envsmith lock`, not by hand.\n"
T = TypeVar("T")


@dataclass(frozen=True)
class Artifact:
    filename: str
    url: str
    sha256: str
    size: int | None

    def __post_init__(self) -> None:
        # Both become parts of paths in the cache.
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise ValueError(f"{self.filename} has no valid sha256")
        if not re.fullmatch(r"\w[\w.+!-]*", self.filename):
            raise ValueError(f"{self.filename!r} is not a file name")

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


@dataclass(frozen=True)
class SourceBuild:
    """How an sdist becomes a wheel."""

    requires: tuple[LockedPackage, ...]
    environment: Mapping[str, str]
    compiles: bool


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version
    artifact: Artifact
    source_build: SourceBuild | None = None


@dataclass(frozen=True)
class BasePin:
    reference: str
    # A manifest's digest in a registry or layout; an image id in an engine.
    digest: str | None = None
    location: Literal["registry", "engine", "layout"] = "registry"


@dataclass(frozen=True)
class Lock:
    request: Request
    target: Target
    packages: tuple[LockedPackage, ...]
    cuda: Release
    min_driver: Version
    base: BasePin
    left_out: Mapping[str, str]
    # Ceilings that the matrix set, such as numpy<2, and the reason for each.
    bounds: Mapping[str, str]
    notes: tuple[Finding, ...]
    degraded: bool = False

    @property
    def versions(self) -> dict[str, Version]:
        return {package.name: package.version for package in self.packages}

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(format_lock(self).encode()).hexdigest()


def is_envsmith_lock(text: str) -> bool:
    return bool(re.search(r"""^created-by\s*=\s*["']envsmith["']""", text, re.MULTILINE))


def read_lock(path: Path) -> Lock:
    if not path.exists():
        raise UsageError.because(
            "bad-input", f"there is no lock at {path}", "Make one with `envsmith lock --gpu NAME`."
        )
    return parse_lock(read_text(path), str(path))


def parse_lock(text: str, origin: str) -> Lock:
    fix = "Restore it from version control, or make it again with `envsmith lock --gpu NAME`."
    try:
        document = tomllib.loads(text)
        Pylock.from_dict(document)
        tool = document.get("tool", {}).get("envsmith")
        if tool is None:
            message = f"{origin} was not made by envsmith, so it names no GPU"
            raise UsageError.because("bad-input", message, "Make a lock with `envsmith lock`.")
        if tool["format"] > FORMAT_VERSION:
            message = f"{origin} has format {tool['format']}; this envsmith reads {FORMAT_VERSION}"
            raise UsageError.because("bad-input", message, "Upgrade envsmith.")
        return _lock_from(document["packages"], tool)
    except KeyError as error:
        raise UsageError.because("bad-input", f"{origin} lacks the key {error}", fix) from error
    except (PylockValidationError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError.because("bad-input", f"{origin} is damaged: {error}", fix) from error


def format_lock(lock: Lock) -> str:
    request, target = lock.request, lock.target
    document = {
        "lock-version": "1.0",
        "environments": [f"sys_platform == 'linux' and platform_machine == '{target.machine}'"],
        "requires-python": f"=={target.python}.*",
        "created-by": "envsmith",
        "tool": {
            "envsmith": {
                "format": FORMAT_VERSION,
                "cuda": str(lock.cuda),
                "min-driver": driver_text(lock.min_driver),
                "degraded": lock.degraded,
                "request": _present(
                    {
                        "gpu": list(request.gpus),
                        "cuda": _maybe(str, request.cuda),
                        "driver": _maybe(driver_text, request.driver),
                        "python": _maybe(str, request.python),
                        "glibc": _maybe(str, request.glibc),
                        "with": [str(requirement) for requirement in request.required],
                        "without": list(request.without),
                        "base": request.base,
                    }
                ),
                "target": {
                    "machine": target.machine,
                    "python": str(target.python),
                    "glibc": str(target.glibc),
                    "gpus": [
                        {"name": g.name, "capability": str(g.capability)} for g in target.gpus
                    ],
                },
                "base": _present(vars(lock.base)),
                "left-out": dict(lock.left_out),
                "bounds": dict(lock.bounds),
                "notes": [_present(note.to_dict()) for note in lock.notes],
            }
        },
        "packages": [_package_table(package) for package in lock.packages],
    }
    return _HEADER + tomli_w.dumps(document)


def _maybe(convert: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else convert(value)


def _present(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, [])}


def _package_table(package: LockedPackage) -> dict[str, Any]:
    artifact = package.artifact
    file = _present({"name": artifact.filename, "url": artifact.url, "size": artifact.size})
    file["hashes"] = {"sha256": artifact.sha256}
    table: dict[str, Any] = {"name": package.name, "version": str(package.version)}
    table.update({"wheels": [file]} if artifact.is_wheel else {"sdist": file})
    if build := package.source_build:
        table["tool"] = {
            "envsmith": {
                "compiles": build.compiles,
                "build-environment": dict(build.environment),
                "build-requires": [_package_table(tool) for tool in build.requires],
            }
        }
    return table


def _package_from(table: Mapping[str, Any]) -> LockedPackage:
    files = [*table.get("wheels", []), *([table["sdist"]] if "sdist" in table else [])]
    if len(files) != 1:
        raise ValueError(f"{table['name']} has {len(files)} files, not one")
    file = files[0]
    artifact = Artifact(file["name"], file["url"], file["hashes"]["sha256"], file.get("size"))
    build = None
    if not artifact.is_wheel:
        tool = table["tool"]["envsmith"]
        requires = tuple(map(_package_from, tool["build-requires"]))
        build = SourceBuild(requires, dict(tool["build-environment"]), tool["compiles"])
    return LockedPackage(table["name"], Version(table["version"]), artifact, build)


def _lock_from(packages: list[Mapping[str, Any]], tool: Mapping[str, Any]) -> Lock:
    request, target = tool["request"], tool["target"]
    gpus = tuple(
        Gpu(gpu["name"], Release.parse(gpu["capability"]), target["machine"])
        for gpu in target["gpus"]
    )
    if not gpus:
        raise ValueError("it names no GPU")
    return Lock(
        request=Request(
            gpus=tuple(request.get("gpu", ())),
            cuda=_maybe(Release.parse, request.get("cuda")),
            driver=_maybe(Version, request.get("driver")),
            python=_maybe(Release.parse, request.get("python")),
            glibc=_maybe(Release.parse, request.get("glibc")),
            required=tuple(map(Requirement, request.get("with", ()))),
            without=tuple(request.get("without", ())),
            base=request.get("base"),
        ),
        target=Target(gpus, Release.parse(target["python"]), Release.parse(target["glibc"])),
        packages=tuple(map(_package_from, packages)),
        cuda=Release.parse(tool["cuda"]),
        min_driver=Version(tool["min-driver"]),
        base=BasePin(**tool["base"]),
        left_out=dict(tool["left-out"]),
        bounds=dict(tool["bounds"]),
        notes=tuple(map(Finding.from_dict, tool["notes"])),
        degraded=tool["degraded"],
    )
