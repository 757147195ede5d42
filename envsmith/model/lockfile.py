"""Read and write a lock: a PEP 751 pylock.toml with a [tool.envsmith] table."""

from __future__ import annotations

import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

import tomli_w
from packaging.pylock import Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envsmith.errors import UsageError
from envsmith.findings import Finding
from envsmith.model.apt_table import apt_from, apt_table
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.job_files import JobFiles, ModelFacts
from envsmith.model.lock import (
    FORMAT_VERSION,
    Artifact,
    BasePin,
    Behind,
    Compilation,
    Lock,
    LockedPackage,
    SourceBuild,
    Toolkit,
)
from envsmith.model.lock_paths import LocalPaths
from envsmith.model.request import Listing, Project, Request, driver_text, parse_apt, parse_variable
from envsmith.model.target import Gpu, Release, Target
from envsmith.secrets.placeholders import with_placeholders
from envsmith.secrets.redaction import redact_literal_password, redact_password
from envsmith.util.files import read_text
from envsmith.util.urls import GitUrl

_HEADER = "# Written by envsmith. Change it with `envsmith lock`, not by hand.\n"
_ESTIMATES = ("files", "seconds", "megabytes")
T = TypeVar("T")


def is_envsmith_lock(text: str) -> bool:
    return bool(re.search(r"""^created-by\s*=\s*["']envsmith["']""", text, re.MULTILINE))


def read_lock(path: Path) -> Lock:
    if not path.exists():
        raise UsageError.because(
            "bad-input", f"there is no lock at {path}", "Make one with `envsmith lock --gpu NAME`."
        )
    return parse_lock(read_text(path), str(path), path.parent)


def parse_lock(text: str, origin: str, folder: Path = Path()) -> Lock:
    """Parse a lock whose relative paths start from `folder`."""
    fix = "Restore it from version control, or make it again with `envsmith lock --gpu NAME`."
    try:
        document = tomllib.loads(text)
        Pylock.from_dict(document)
        for package in document["packages"]:
            _spell_paths_as_urls(package)
        tool = document.get("tool", {}).get("envsmith")
        if tool is None:
            message = f"{origin} was not made by envsmith, so it names no GPU"
            raise UsageError.because("bad-input", message, "Make a lock with `envsmith lock`.")
        if tool["format"] > FORMAT_VERSION:
            message = f"{origin} has format {tool['format']}; this envsmith reads {FORMAT_VERSION}"
            raise UsageError.because("bad-input", message, "Upgrade envsmith.")
        paths = LocalPaths(tool.get("paths-from") == "lock")
        packages, tool = _mapped([document["packages"], tool], lambda x: paths.read_urls(x, folder))
        lock = _lock_from(packages, tool)
        _require_one_of_each(lock)
        request = lock.request.with_paths(lambda path: paths.read_path(path, folder))
        return replace(lock, request=request, paths=paths)
    except KeyError as error:
        raise UsageError.because("bad-input", f"{origin} lacks the key {error}", fix) from error
    except (PylockValidationError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError.because("bad-input", f"{origin} is damaged: {error}", fix) from error


def _require_one_of_each(lock: Lock) -> None:
    """Refuse a lock from a bad merge, which lists a package twice or lacks torch."""
    names = (*(package.name for package in lock.packages), *lock.project_builds)
    counts = Counter(map(canonicalize_name, names))
    if lock.project_builds.keys() != {p.name for p in lock.request.projects if p.name}:
        raise ValueError("its folders are not those of its request")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"it lists {', '.join(repeated)} more than once")
    if "torch" not in lock.versions:
        raise ValueError("it has no torch")
    if bool(lock.request.apt) != bool(lock.apt):
        raise ValueError("its request and its pins disagree on whether it has system packages")


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a document, with each of its texts changed."""
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _files_in(package: Mapping[str, Any]) -> list[dict[str, Any]]:
    others = (package[key] for key in ("sdist", "archive", "vcs") if key in package)
    return [*package.get("wheels", []), *others]


def _spell_paths_as_urls(package: Mapping[str, Any]) -> None:
    for file in _files_in(package):
        if "url" not in file:
            file["url"] = f"file:{quote(file['path'])}"


def _spell_urls_as_paths(package: Mapping[str, Any]) -> None:
    """To an installer, a relative file is a `path`."""
    for file in _files_in(package):
        if re.match("file:(?!/)", file["url"]):
            file["path"] = unquote(file.pop("url").removeprefix("file:"))


def with_texts(lock: Lock, change: Callable[[str], str]) -> Lock:
    """The lock with every address and message changed."""
    # Before it is written, which would drop a login that is not yet a placeholder.
    document = _document(replace(lock, request=lock.request.with_urls(change)))
    packages, tool = _mapped([document["packages"], document["tool"]["envsmith"]], change)
    files = (table for table in packages if "directory" not in table)
    for table, package in zip(files, lock.packages, strict=True):
        if package.artifact.commit:  # Its table does not show that the URL is git's.
            table["vcs"]["url"] = GitUrl.parse(change(package.artifact.url)).repository
    return replace(_lock_from(packages, tool), newest_format=lock.newest_format, paths=lock.paths)


def format_lock(lock: Lock) -> str:
    request = lock.request.with_paths(lock.paths.written_path)
    document = _mapped(_document(replace(lock, request=request)), lock.paths.written_urls)
    for package in document["packages"]:
        _spell_urls_as_paths(package)
    return _HEADER + tomli_w.dumps(document)


def _document(lock: Lock) -> dict[str, Any]:
    target = lock.target
    archives = [p for p in lock.packages if p.may_be_renamed and lock.newest_format >= 2]
    has_placeholders = any("${" in file.url for file in lock.artifacts)
    # An older release would look for these in the wrong place.
    leaves_its_folder = lock.paths.start_at_lock and any(
        p.startswith("..") for p in lock.request.paths
    )
    needs_format_2 = archives or has_placeholders or lock.paths.urls or leaves_its_folder
    needed = 3 if lock.request.ignore or lock.request.jobs else 2 if needs_format_2 else 1
    listing = lock.request.listing or Listing(())
    has_more = listing.projects or listing.extras or listing.groups or listing.overrides
    needed = 4 if lock.request.apt or has_more else needed
    return {
        "lock-version": "1.0",
        "environments": [f"sys_platform == 'linux' and platform_machine == '{target.machine}'"],
        "requires-python": f"=={target.python}.*",
        "created-by": "envsmith",
        "tool": {
            "envsmith": {
                "format": min(needed, lock.newest_format),
                **({"paths-from": "lock"} if lock.paths.start_at_lock else {}),
                "cuda": str(lock.cuda),
                "min-driver": driver_text(lock.min_driver),
                "degraded": lock.degraded,
                **_present({"unreachable": list(lock.unreachable)}),
                **_present({"from-extras": list(lock.from_extras)}),
                "request": request_table(lock.request),
                "target": {
                    "machine": target.machine,
                    "python": str(target.python),
                    "glibc": str(target.glibc),
                    "gpus": [
                        {"name": g.name, "capability": str(g.capability)} for g in target.gpus
                    ],
                },
                "base": _present(vars(lock.base)),
                **_present({"toolkit": lock.toolkit and _toolkit_table(lock.toolkit)}),
                **_present({"apt": _maybe(apt_table, lock.apt)}),
                "left-out": dict(lock.left_out),
                "bounds": dict(lock.bounds),
                **_present({"behind": behind_table(lock) or None}),
                "notes": [_present(note.to_dict()) for note in lock.notes],
            }
        },
        "packages": [
            *(_package_table(p, as_archive=p in archives) for p in lock.packages),
            *(_project_table(p, lock.project_builds[p.name]) for p in listing.projects if p.name),
        ],
    }


def behind_table(lock: Lock) -> dict[str, dict[str, str]]:
    return {
        name: {"newest": str(behind.newest), "reason": behind.reason}
        for name, behind in sorted(lock.behind.items())
    }


def comparable(request: Request) -> dict[str, Any]:
    """Return the request without logins and with normalised paths, to compare it with another."""
    plain = request.with_urls(with_placeholders).with_urls(redact_password)
    # Another model with the same needs is no change.
    plain = replace(plain, jobs=plain.jobs and replace(plain.jobs, models=()))
    return request_table(plain.with_paths(os.path.normpath))


def request_table(request: Request) -> dict[str, Any]:
    request = request.with_urls(redact_literal_password)
    return _present(
        {
            "gpu": list(request.gpus),
            "cuda": _maybe(str, request.cuda),
            "driver": _maybe(driver_text, request.driver),
            "python": _maybe(str, request.python),
            "glibc": _maybe(str, request.glibc),
            "with": list(map(str, request.required)),
            "without": list(request.without),
            "base": request.base,
            "apt": list(request.apt),
            "resolver": request.resolver,
            "matrix": request.matrix,
            "toolkit": request.toolkit or None,
            "deepspeed-ops": request.deepspeed_ops or None,
            "build-env": [f"{name}={value}" for name, value in request.build_environment],
            "run-setup": list(request.run_setup),
            "wheelhouse": request.wheelhouse or None,
            "ignore": list(request.ignore),
            "listing": _maybe(_listing_table, request.listing),
            "for": _maybe(_jobs_table, request.jobs),
        }
    )


def _listing_table(listing: Listing) -> dict[str, Any]:
    return _present(
        {
            "files": list(listing.files),
            "requirements": list(map(str, listing.requirements)),
            "constraints": list(map(str, listing.constraints)),
            "index": listing.index,
            "no-index": listing.no_index or None,
            "extra-indexes": list(listing.extra_indexes),
            "find-links": list(listing.find_links),
            "cuda": _maybe(str, listing.cuda),
            "python": str(listing.pythons) or None,
            "extras": list(listing.extras),
            "groups": list(listing.groups),
            "overrides": list(map(str, listing.overrides)),
            "projects": list(map(_folder_table, listing.projects)),
        }
    )


def _folder_table(project: Project) -> dict[str, Any]:
    lists = {"extras": list(project.extras), "tools": list(project.build_requires)}
    return _present({"folder": project.folder, "name": project.name, **lists})


def _folder_from(table: Mapping[str, Any]) -> Project:
    tools, extras = (tuple(table.get(key, ())) for key in ("tools", "extras"))
    return Project(os.fspath(table["folder"]), table.get("name"), tools, extras)


def _listing_from(table: Mapping[str, Any]) -> Listing:
    return Listing(
        files=tuple(table["files"]),
        requirements=tuple(map(Requirement, table.get("requirements", ()))),
        constraints=tuple(map(Requirement, table.get("constraints", ()))),
        index=table.get("index"),
        extra_indexes=tuple(table.get("extra-indexes", ())),
        find_links=tuple(table.get("find-links", ())),
        cuda=_maybe(Release.parse, table.get("cuda")),
        pythons=SpecifierSet(table.get("python", "")),
        no_index=table.get("no-index", False),
        extras=tuple(table.get("extras", ())),
        groups=tuple(table.get("groups", ())),
        overrides=tuple(map(Requirement, table.get("overrides", ()))),
        projects=tuple(map(_folder_from, table.get("projects", ()))),
    )


def _jobs_table(jobs: JobFiles) -> dict[str, Any]:
    models = [
        {"name": m.name, "type": m.type, "has-code": m.has_code, "quantization": m.quantization}
        for m in jobs.models
    ]
    requirements = list(map(str, jobs.requirements))
    return _present({"files": list(jobs.files), "requirements": requirements, "models": models})


def _jobs_from(table: Mapping[str, Any]) -> JobFiles:
    models = tuple(
        ModelFacts(m["name"], m["type"], m["has-code"], m["quantization"])
        for m in table.get("models", ())
    )
    requirements = tuple(map(Requirement, table.get("requirements", ())))
    return JobFiles(tuple(table["files"]), requirements, models)


def _maybe(convert: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else convert(value)


def _present(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, [])}


def _file_table(file: Artifact) -> dict[str, Any]:
    table = _present({"name": file.filename, "url": file.url or None, "size": file.size})
    return table | {"hashes": {"sha256": file.sha256}}


def _file_from(table: Mapping[str, Any], source: str) -> Artifact:
    url, sha256 = table.get("url", ""), table["hashes"]["sha256"]
    return Artifact(table["name"], url, sha256, table.get("size"), source)


def _toolkit_table(toolkit: Toolkit) -> dict[str, Any]:
    files = list(map(_file_table, toolkit.files))
    return _present({"release": str(toolkit.release), "origin": toolkit.origin, "files": files})


def _toolkit_from(table: Mapping[str, Any]) -> Toolkit:
    files = tuple(_file_from(file, table["origin"]) for file in table.get("files", ()))
    return Toolkit(Release.parse(table["release"]), table["origin"], files)


def _compilation_table(compilation: Compilation) -> dict[str, Any]:
    return {
        "uses-cuda": compilation.uses_cuda,
        "needs-kernels": compilation.needs_kernels,
        "architectures": list(map(str, compilation.architectures)),
        "flags": dict(compilation.flags),
        "estimate": {name: getattr(compilation, name) for name in _ESTIMATES},
        **_present({"wheel": _maybe(_file_table, compilation.wheel)}),
    }


def _compilation_from(table: Mapping[str, Any] | None) -> Compilation:
    """A lock may say only that a package compiles. It opens, and `build` asks for a new one."""
    if table is None:
        return Compilation()
    files, seconds, megabytes = (int(table["estimate"][name]) for name in _ESTIMATES)
    return Compilation(
        table["uses-cuda"],
        table["needs-kernels"],
        tuple(map(Release.parse, table["architectures"])),
        dict(table["flags"]),
        *(files, seconds, megabytes),
        wheel=_file_from(table["wheel"], "url") if "wheel" in table else None,
    )


def _package_table(package: LockedPackage, *, as_archive: bool = False) -> dict[str, Any]:
    artifact = package.artifact
    table: dict[str, Any] = {"name": package.name}
    own: dict[str, Any] = {}
    if commit := artifact.commit:
        # PEP 751 gives a source tree no version, since only building it tells.
        own["version"] = str(package.version)
        repository = {"type": "git", "url": commit.repository, "commit-id": commit.revision}
        table["vcs"] = _present({**repository, "subdirectory": commit.subdirectory})
    else:
        file = _file_table(artifact)
        # pip discards a wheel whose metadata has another version than its entry or its name,
        # unless it is an archive.
        (own if as_archive else table)["version"] = str(package.version)
        if artifact.is_wheel and not as_archive:
            table["wheels"] = [file]
        elif artifact.is_wheel or artifact.source == "url":
            own["name"] = file.pop("name")
            if as_archive and artifact.url.startswith("file:"):  # uv would try to download it.
                file = {"path": unquote(urlsplit(artifact.url).path), **file}
            table["archive"] = file
        else:
            table["sdist"] = file
        own |= {} if artifact.source == "pypi" else {"source": artifact.source}
    if build := package.source_build:
        own |= _build_table(build)
    return table | ({"tool": {"envsmith": own}} if own else {})


def _project_table(project: Project, build: SourceBuild) -> dict[str, Any]:
    directory = {"path": project.folder, "editable": True}
    return {"name": project.name, "directory": directory, "tool": {"envsmith": _build_table(build)}}


def _build_table(build: SourceBuild) -> dict[str, Any]:
    return {
        "compiles": build.compiles,
        "build-environment": dict(build.environment),
        **_present({"compilation": _maybe(_compilation_table, build.compilation)}),
        "build-requires": [_package_table(tool) for tool in build.requires],
    }


def _build_from(table: Mapping[str, Any]) -> SourceBuild:
    requires = tuple(map(_package_from, table["build-requires"]))
    compilation = _compilation_from(table.get("compilation")) if table["compiles"] else None
    return SourceBuild(requires, dict(table["build-environment"]), compilation)


def _package_from(table: Mapping[str, Any]) -> LockedPackage:
    name, own = table["name"], table.get("tool", {}).get("envsmith", {})
    canonicalize_name(name, validate=True)  # Pylock does not see the names in build-requires.
    files = _files_in(table)
    if len(files) != 1:
        raise ValueError(f"{name} has {len(files)} files, not one")
    file = files[0]
    if "vcs" in table:
        commit = GitUrl(file["url"], file["commit-id"], file.get("subdirectory"))
        artifact = Artifact.of_commit(name, commit)
    else:
        named = {**file, "name": own.get("name") or file["name"], "url": file["url"]}
        artifact = _file_from(named, own.get("source", "pypi"))
    build = None if artifact.is_wheel else _build_from(own)
    return LockedPackage(name, Version(own.get("version") or table["version"]), artifact, build)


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
            apt=tuple(map(parse_apt, request.get("apt", ()))),
            listing=_maybe(_listing_from, request.get("listing")),
            jobs=_maybe(_jobs_from, request.get("for")),
            resolver=request.get("resolver"),
            matrix=request.get("matrix"),
            toolkit=request.get("toolkit"),
            deepspeed_ops=request.get("deepspeed-ops"),
            build_environment=tuple(map(parse_variable, request.get("build-env", ()))),
            run_setup=tuple(request.get("run-setup", ())),
            wheelhouse=request.get("wheelhouse"),
            ignore=tuple(map(str, request.get("ignore", ()))),
        ),
        target=Target(gpus, Release.parse(target["python"]), Release.parse(target["glibc"])),
        packages=tuple(_package_from(table) for table in packages if "directory" not in table),
        cuda=Release.parse(tool["cuda"]),
        min_driver=Version(tool["min-driver"]),
        base=BasePin(**tool["base"]),
        left_out=dict(tool["left-out"]),
        bounds=dict(tool["bounds"]),
        notes=tuple(map(Finding.from_dict, tool["notes"])),
        degraded=tool["degraded"],
        unreachable=tuple(tool.get("unreachable", ())),
        toolkit=_maybe(_toolkit_from, tool.get("toolkit")),
        behind={
            name: Behind(Version(table["newest"]), table["reason"])
            for name, table in tool.get("behind", {}).items()
        },
        from_extras=tuple(tool.get("from-extras", ())),
        apt=_maybe(apt_from, tool.get("apt")),
        project_builds={
            table["name"]: _build_from(table["tool"]["envsmith"])
            for table in packages
            if "directory" in table
        },
        newest_format=tool["format"],
    )


def lock_here() -> Lock | None:
    is_ours = DEFAULT_LOCK.is_file() and is_envsmith_lock(read_text(DEFAULT_LOCK))
    return read_lock(DEFAULT_LOCK) if is_ours else None


def sound_lock_here() -> Lock | None:
    """Return this folder's lock, or None if it is absent or damaged."""
    try:
        return lock_here()
    except UsageError:
        return None
