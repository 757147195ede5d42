"""Resolve requirements for a target with uv, running no package's code."""

from __future__ import annotations

import re
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.lockfile import Artifact, LockedPackage
from envsmith.matrix.model import Sdist
from envsmith.request import name_of
from envsmith.sources.cache import Cache
from envsmith.target import Target
from envsmith.urls import redact
from envsmith.uvtool import run_uv

_NO_SOLUTION = "No solution found when resolving dependencies"
_WHEELS_REQUIRED = re.compile(r"Wheels are required for `([^`]+)`")
_UNKNOWN_EXTRA = re.compile(r"`([\w.-]+)==[^`]+` does not have an extra named `([^`]+)`")
_INDEX_REFUSED = re.compile(r"could not be queried|\b40[13] (Unauthorized|Forbidden)")
_FILE_AT_FAULT = re.compile(r"Failed to (?:read|download) `([\w.-]+)( @|==)")
_DAMAGED = re.compile(
    r"Failed to (extract archive|unzip wheel|read metadata|parse metadata)|(?i:zip file)"
)
# The glibc minors for which uv has a --python-platform.
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Resolved:
    packages: tuple[LockedPackage, ...]
    # Extras that were asked for and do not exist, as (package, extra).
    unknown_extras: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Unsolvable:
    explanation: str

    @property
    def without_wheels(self) -> list[str]:
        """Packages that the resolver passed over because they come only as source."""
        return [canonicalize_name(name) for name in _WHEELS_REQUIRED.findall(self.explanation)]


@dataclass(frozen=True)
class UvEngine:
    index_url: str
    sdists: Mapping[str, Sdist]
    cache: Cache
    # Pins to keep wherever they still fit.
    preferred: tuple[LockedPackage, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    # The rest serve to judge a set that no installer would accept.
    has_dependencies: bool = True
    excluded: frozenset[str] = frozenset()
    overrides: tuple[Requirement, ...] = ()
    # A name, a version, and the requirements to assume in place of its own.
    metadata: tuple[tuple[str, Version, tuple[str, ...]], ...] = ()

    def resolve(
        self, target: Target, requirements: Iterable[object], constraints: Iterable[object] = ()
    ) -> Resolved | Unsolvable:
        wanted, bounds = (
            list(map(str, requirements)),
            list(map(str, (*constraints, *self.constraints))),
        )
        as_source = {name for name, sdist in self.sdists.items() if not sdist.last_resort}
        as_source -= {name_of(r) for r in map(Requirement, wanted) if r.url}
        while True:
            result = self._compile(target, wanted, bounds, as_source)
            passed_over = result.without_wheels if isinstance(result, Unsolvable) else ()
            if not (described := (self.sdists.keys() & passed_over) - as_source):
                return result
            as_source |= described

    def _compile(
        self, target: Target, requirements: list[str], constraints: list[str], as_source: set[str]
    ) -> Resolved | Unsolvable:
        sdists = [self.sdists[name] for name in sorted(as_source)]
        described = [f"{sdist.name}{sdist.described}" for sdist in sdists]
        glibc = max(minor for minor in _UV_GLIBC_MINORS if minor <= max(target.glibc.minor, 17))
        with self.cache.scratch() as folder:
            (folder / "requirements.in").write_text("\n".join(requirements))
            (folder / "constraints.txt").write_text("\n".join(constraints + described))
            (folder / "uv.toml").write_text(tomli_w.dumps(self._configuration(sdists)))
            output = folder / "pylock.toml"
            if self.preferred:
                output.write_text(_as_preferences(self.preferred))
            result = run_uv(
                *("pip", "compile", "requirements.in", "--constraints", "constraints.txt"),
                *("--config-file", "uv.toml", "--cache-dir", self.cache.entry("uv", "")),
                *("--only-binary", ":all:", *(f"--no-binary={name}" for name in as_source)),
                *("--python", sys.executable, "--python-version", str(target.python)),
                *("--python-platform", f"{target.machine}-manylinux_2_{glibc}"),
                *("--output-file", output),
                *([] if self.has_dependencies else ["--no-deps"]),
                cwd=folder,
                # Not an argument, which other users of the machine could read.
                environment={"UV_DEFAULT_INDEX": self.index_url},
            )
            if result.returncode == 0:
                extras = tuple(sorted(_UNKNOWN_EXTRA.findall(result.stderr)))
                return Resolved(tuple(_locked_packages(output, target)), extras)
        complaint = _tidy(result.stderr)
        if "parse requirement in" in complaint:
            message = "uv cannot read one of the requirements"
            raise UsageError.because("bad-input", message, evidence=complaint.splitlines())
        if _NO_SOLUTION in complaint and not _INDEX_REFUSED.search(complaint):
            return Unsolvable(complaint.partition(_NO_SOLUTION)[2].lstrip(": \n"))
        named = _FILE_AT_FAULT.search(complaint)
        if named and _DAMAGED.search(complaint):
            message = f"the wheel of {named[1]} is truncated or corrupt"
            fix = f"Fetch {named[1]} again; if that changes nothing, use another release."
            packages = [canonicalize_name(named[1])]
            raise BrokenError.because(
                "package-damaged", message, fix, packages=packages, evidence=complaint.splitlines()
            )
        subject = (
            f"the wheel of {named[1]}"
            if named and named[2] == " @"
            else f"the package index at {self.index_url}"
        )
        message = f"{subject} could not be read"
        raise UnfinishedError.because(
            "source-unreachable", message, evidence=complaint.splitlines()
        )

    def _configuration(self, sdists: list[Sdist]) -> dict[str, Any]:
        requires = {(s.name, v): s.requirements_of(v) for s in sdists for v in s.releases}
        requires |= {(name, version): list(lines) for name, version, lines in self.metadata}
        entries = [
            {"name": name, "version": str(version), "requires-dist": lines}
            for (name, version), lines in requires.items()
        ]
        # Without these, uv would run the setup.py of a release between two listed ones.
        entries += [
            {"name": sdist.name, "requires-dist": sdist.requirements_of(max(sdist.releases))}
            for sdist in sdists
        ]
        return {
            "dependency-metadata": entries,
            "exclude-dependencies": sorted(self.excluded),
            "override-dependencies": list(map(str, self.overrides)),
        }


def _as_preferences(packages: Iterable[LockedPackage]) -> str:
    pins = [{"name": package.name, "version": str(package.version)} for package in packages]
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "envsmith", "packages": pins})


def _tidy(stderr: str) -> str:
    lines = (re.sub(r"^[^\w`]+", "", line).strip() for line in redact(stderr).splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("warning:"))


def _locked_packages(path: Path, target: Target) -> list[LockedPackage]:
    pylock = Pylock.from_dict(tomllib.loads(path.read_text(encoding="utf-8")))
    rank = {tag: position for position, tag in enumerate(reversed(target.wheel_tags()))}

    def preference(wheel: PackageWheel) -> tuple[int, tuple[()] | tuple[int, str]]:
        _, _, build, tags = parse_wheel_filename(wheel.filename)
        return max(rank.get(tag, -1) for tag in tags), build

    packages = []
    for package in pylock.packages:
        usable = [wheel for wheel in package.wheels or () if preference(wheel)[0] >= 0]
        file = max(usable, key=preference) if usable else package.sdist or package.archive
        artifact = _artifact(package, file, path.parent)
        packages.append(LockedPackage(package.name, Version(str(package.version)), artifact))
    return packages


def _artifact(
    package: Package, file: PackageWheel | PackageSdist | PackageArchive | None, folder: Path
) -> Artifact:
    if file is None or "sha256" not in file.hashes:
        raise UnfinishedError.because(
            "source-unreachable",
            f"the index has no file with a sha256 for {package.name} {package.version}",
            "Use an index that publishes hashes.",
        )
    url = redact(file.url) if file.url else (folder / str(file.path)).resolve().as_uri()
    is_direct = isinstance(file, PackageArchive)
    name = unquote(urlsplit(url).path.rpartition("/")[2]) if is_direct else file.filename  # type: ignore[union-attr]
    return Artifact(name, url, file.hashes["sha256"], file.size)
