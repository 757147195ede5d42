"""Resolve with uv, running no package's code."""

from __future__ import annotations

import logging
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomli_w
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envsmith.errors import BrokenError, UnfinishedError, UsageError
from envsmith.resolve.backend import OverlayFile, Picked, ResolverInput
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.failures import Unsolvable
from envsmith.resolve.uv_cache import CacheUse
from envsmith.secrets.redaction import redact
from envsmith.sources.links import Link, preference
from envsmith.util.cache.store import cache_key
from envsmith.util.urls import file_name
from envsmith.util.uv import UNTRUSTED_FIX, run_uv

_NO_SOLUTION = "No solution found when resolving dependencies"
_WHEELS_REQUIRED = re.compile(r"Wheels are required for `([^`]+)`")
_ABSENT = re.compile(r"was not found in the|there (are|is) no versions? of")
_UNKNOWN_EXTRA = re.compile(r"`([\w.-]+)==[^`]+` does not have an extra named `([^`]+)`")
_INDEX_REFUSED = re.compile(r"could not be queried|\b40[13] (Unauthorized|Forbidden)")
_FAILED_FILE = re.compile(r"Failed to (?:read|download) `([\w.-]+)==")
_DAMAGED = re.compile(
    r"Failed to (extract archive|unzip wheel|read metadata|parse metadata)|(?i:zip file)"
)
# uv says that it went back for lack of a wheel only in its log, as a search that selects nothing.
_LOG_OF_THE_SEARCH = {"RUST_LOG": "uv_resolver=debug"}
_SEARCH = re.compile(r"Searching for a compatible version of ([\w.-]+).* \((.*)\)")
_DEPENDENCY = re.compile(r"Adding transitive dependency for ([\w.-]+)\S*==(\S+): ([\w.-]+)")
_NOT_THE_ERROR = ("warning:", "DEBUG ", "INFO ", "WARN ")
# The glibc minors for which uv has a --python-platform.
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))
_log = logging.getLogger(__name__)


def resolve_with_uv(question: ResolverInput, catalog: Catalog) -> Picked | Unsolvable:
    target, remote, sources = question.target, catalog.remote, catalog.remote.sources
    as_of = question.relaxation.as_of
    described = [f"{sdist.name}{sdist.described}" for sdist in question.sdists]
    glibc = max(minor for minor in _UV_GLIBC_MINORS if minor <= max(target.glibc.minor, 17))
    caching = catalog.uv_cache.next_use([*question.extra_indexes, *question.find_links])
    with remote.cache.scratch() as folder:
        output = folder / "pylock.toml"
        inputs = {
            "requirements.in": "\n".join(map(str, question.requirements)),
            "constraints.txt": "\n".join([*map(str, question.constraints), *described]),
            "uv.toml": tomli_w.dumps(_configuration(question, folder, caching)),
            **({output.name: _as_preferences(question.preferred)} if question.preferred else {}),
        }
        for name, text in inputs.items():
            (folder / name).write_text(text, encoding="utf-8")
        _log_question(question)
        index = sources.chosen_index if sources.has_index else _empty_index(folder)
        named = {"UV_DEFAULT_INDEX": index} if index and not caching.main_index else {}
        result = run_uv(
            *("pip", "compile", "requirements.in", "--constraints", "constraints.txt"),
            *("--config-file", "uv.toml", "--cache-dir", caching.folder),
            *("--only-binary", ":all:", *(f"--no-binary={s.name}" for s in question.sdists)),
            *("--python", sys.executable, "--python-version", str(target.python)),
            *("--python-platform", f"{target.machine}-manylinux_2_{glibc}"),
            *("--output-file", output, "--no-header"),
            *([] if question.relaxation.has_dependencies else ["--no-deps"]),
            *([f"--exclude-newer={as_of.isoformat()}"] if as_of else []),
            cwd=folder,
            # Not an argument, which other users of the machine could read.
            environment={**_LOG_OF_THE_SEARCH, **named, **caching.variables},
            when_slow=lambda: _require_answers([sources.index_url, *question.extra_indexes]),
        )
        skipped = tuple(dict.fromkeys(_skipped(result.stderr)))
        if result.returncode == 0:
            packages = tomllib.loads(output.read_text(encoding="utf-8")).get("packages", ())
            links = tuple(_link(package, question, folder) for package in packages)
            extras = tuple(sorted(_UNKNOWN_EXTRA.findall(result.stderr)))
            needs = reversed(_DEPENDENCY.findall(result.stderr))
            needed_by = {needed: (name, version) for name, version, needed in needs}
            return Picked(links, extras, skipped, needed_by)
    return replace(_failure(_tidy(result.stderr), sources.index_url, question), skipped=skipped)


def _skipped(log: str) -> Iterator[Requirement]:
    steps = [line for line in log.splitlines() if line.startswith(("DEBUG Searching", "DEBUG Sel"))]
    for step, following in zip(steps, [*steps[1:], ""], strict=False):
        if (search := _SEARCH.search(step)) and not following.startswith("DEBUG Selecting"):
            # It writes `<1.0+` for "up to 1.0 and its local versions".
            for versions in re.sub(r"<([^,|]+)\+", r"<=\1", search[2]).replace("+", "").split("|"):
                with suppress(InvalidRequirement):
                    yield Requirement(search[1] + versions.strip().removeprefix("*"))


def _log_question(question: ResolverInput) -> None:
    overlay = (f"{name} ({len(files)} files)" for name, files in question.files.items())
    _log.debug(
        "asking uv, for Python %s\n  requirements: %s\n  constraints: %s\n  overlay: %s",
        question.target.python,
        ", ".join(map(str, question.requirements)),
        ", ".join(map(str, question.constraints)) or "none",
        ", ".join(overlay) or "none",
    )


def _empty_index(folder: Path) -> str:
    """uv's own --no-index would shut out the overlay too."""
    (folder / "no-index").mkdir()
    return (folder / "no-index").as_uri()


def _require_answers(index_urls: list[str]) -> None:
    from envsmith.sources.pages import require_an_answer  # Slow to import.

    for url in index_urls:
        require_an_answer(url)


def _failure(complaint: str, index_url: str, question: ResolverInput) -> Unsolvable:
    evidence = complaint.splitlines()
    if "parse requirement in" in complaint:
        message = "uv cannot read one of the requirements"
        raise UsageError.because("bad-input", message, evidence=evidence)
    if _NO_SOLUTION in complaint and not _INDEX_REFUSED.search(complaint):
        explanation = complaint.partition(_NO_SOLUTION)[2].lstrip(": \n")
        # The hints about the overlay's index would name a scratch folder.
        lines = (line for line in explanation.splitlines() if "/overlay" not in line)
        names = map(canonicalize_name, _WHEELS_REQUIRED.findall(explanation))
        is_absent = bool(_ABSENT.search(explanation))
        return Unsolvable("\n".join(lines), tuple(names), lacks_a_release=is_absent)
    named = _FAILED_FILE.search(complaint)
    if named and _DAMAGED.search(complaint):
        message = f"the wheel of {named[1]} is truncated or corrupt"
        fix = f"Fetch {named[1]} again; if that changes nothing, use another release."
        packages = [canonicalize_name(named[1])]
        raise BrokenError.because(
            "package-damaged", message, fix, packages=packages, evidence=evidence
        )
    indexes = " or ".join([index_url, *question.extra_indexes, *question.find_links])
    message = f"the package index at {indexes} could not be read"
    advice = UNTRUSTED_FIX if "certificate" in complaint else None
    raise UnfinishedError.because("source-unreachable", message, advice, evidence=evidence)


def _configuration(question: ResolverInput, folder: Path, caching: CacheUse) -> dict[str, Any]:
    requires = {(s.name, v): s.requirements_of(v) for s in question.sdists for v in s.releases}
    files = {(o.link.name, o.link.version): o for some in question.files.values() for o in some}
    requires |= {release: list(file.requires) for release, file in files.items()}
    requires |= {release: list(lines) for release, lines in question.relaxation.metadata.items()}
    entries: list[dict[str, Any]] = [
        {"name": name, "version": str(version), "requires-dist": lines}
        | ({"provides-extra": files[name, version].extras} if (name, version) in files else {})
        for (name, version), lines in requires.items()
    ]
    # Without these, uv would run the setup.py of a release between two listed ones.
    entries += [
        {"name": sdist.name, "requires-dist": sdist.requirements_of(max(sdist.releases))}
        for sdist in question.sdists
    ]
    # uv takes a project from the first index that has it, and adds what find-links has.
    indexes, links = list[str](), list[str]()
    for name, some in question.files.items():
        is_beside = name in question.beside_index
        page = folder / "overlay" / (f"{name}.html" if is_beside else f"{name}/index.html")
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text("".join(map(_anchor, some)))
        if is_beside:
            links.append(page.as_uri())
        else:
            indexes = [(folder / "overlay").as_uri()]
    return {
        "index": [
            *({"url": url} for url in indexes),
            *({"url": url, **caching.other_indexes} for url in question.extra_indexes),
            *([{**caching.main_index, "default": True}] if caching.main_index else []),
        ],
        "find-links": [*links, *question.find_links],
        "dependency-metadata": entries,
        "exclude-dependencies": sorted(question.relaxation.excluded),
        "override-dependencies": list(map(str, question.relaxation.overrides)),
    }


def _anchor(file: OverlayFile) -> str:
    # uv tells files apart by their hashes, and the real one may not be known yet.
    address = f"{quote(file.filename)}#sha256={cache_key(file.link.url)}"
    yanked = " data-yanked" if file.link.is_yanked else ""
    return f'<a href="{address}"{yanked}>{file.filename}</a>\n'


def _as_preferences(versions: Mapping[str, Version]) -> str:
    pins = [{"name": name, "version": str(version)} for name, version in versions.items()]
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "envsmith", "packages": pins})


def _tidy(stderr: str) -> str:
    lines = (re.sub(r"^[^\w`]+", "", line).strip() for line in redact(stderr).splitlines())
    return "\n".join(line for line in lines if line and not line.startswith(_NOT_THE_ERROR))


def _link(package: Mapping[str, Any], question: ResolverInput, folder: Path) -> Link:
    name, version = package["name"], Version(package["version"])
    for file in question.files.get(name, ()):
        if file.link.version == version:
            return file.link

    def link(file: Mapping[str, Any]) -> Link:
        url = redact(file["url"]) if "url" in file else (folder / file["path"]).resolve().as_uri()
        sha256, size = file.get("hashes", {}).get("sha256"), file.get("size")
        return Link(name, version, file.get("name") or file_name(url), url, "pypi", sha256, size)

    wheels = map(link, package.get("wheels", ()))
    ranks = {
        wheel: rank for wheel in wheels if (rank := preference(wheel.filename, question.target))
    }
    return max(ranks, key=ranks.__getitem__) if ranks else link(package["sdist"])
