"""Resolve with pip-compile.

Left to itself, pip downloads each wheel that it considers and runs each sdist's setup.py. So it
is given an index on loopback whose wheels hold only the real files' metadata.
"""

from __future__ import annotations

import html
import io
import os
import platform
import re
import sys
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from envsmith.errors import UnfinishedError, UsageError
from envsmith.model.request import name_of, pinned_version
from envsmith.model.target import Release, Target
from envsmith.resolve.backend import OverlayFile, Picked, ResolverInput
from envsmith.resolve.catalog import Catalog
from envsmith.resolve.failures import Unsolvable
from envsmith.sources.links import Link, usable
from envsmith.sources.pages import page_links
from envsmith.util.programs import capture

_IMPOSSIBLE = re.compile(r"ResolutionImpossible|DistributionNotFound|ResolutionTooDeep")
_UNKNOWN_EXTRA = re.compile(r"([\w.-]+) \S+ does not provide the extra '([^']+)'")


def require_own_interpreter(target: Target) -> None:
    """pip evaluates markers for the interpreter that runs it, and for no other."""
    own = (platform.system(), platform.machine(), Release(*sys.version_info[:2]))
    if own != ("Linux", target.machine, target.python) or sys.implementation.name != "cpython":
        raise UsageError.because(
            "host-unsuitable",
            f"pip-tools resolves only for the interpreter that runs it, which is Python {own[2]} "
            f"on {own[1]} {own[0]}; the target has Python {target.python} "
            f"on {target.machine} Linux",
            "Run envsmith under the target's Python, or use --resolver uv.",
        )


def resolve_with_pip(question: ResolverInput, catalog: Catalog) -> Picked | Unsolvable:
    require_own_interpreter(question.target)
    index = _MetadataIndex(question, catalog)
    with index, catalog.remote.cache.scratch() as folder:
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        lines = [*map(str, question.requirements), "-c constraints.txt"]
        (folder / "requirements.in").write_text("\n".join(lines))
        constraints = (
            f"{r.name}{r.specifier}" for r in question.constraints if question.target.admits(r)
        )
        (folder / "constraints.txt").write_text("\n".join(constraints))
        output = folder / "requirements.txt"
        output.write_text("".join(f"{n}=={v}\n" for n, v in index.preferences()))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "PYTHON"))}
        result = capture(
            [
                *(sys.executable, "-m", "piptools", "compile", "requirements.in"),
                *("--index-url", f"http://127.0.0.1:{index.server_port}/", "--no-config"),
                *("--allow-unsafe", "--strip-extras", "--no-annotate", "--no-header"),
                *("--no-emit-options", "--cache-dir", "cache", "--output-file", output),
                "--pip-args=--no-cache-dir --retries=0 --timeout=600",
            ],
            cwd=folder,
            env=inherited | {"PIP_CONFIG_FILE": os.devnull, "no_proxy": "127.0.0.1"},
        )
        index.shutdown()
        pins = [Requirement(line) for line in output.read_text().splitlines() if "==" in line]
    if index.errors:
        raise index.errors[0]
    if result.returncode == 0:
        links = [index.links[name_of(pin)][pinned_version(pin) or Version("0")] for pin in pins]
        extras = tuple(sorted(set(_UNKNOWN_EXTRA.findall(result.stderr))))
        return Picked(tuple(links), extras, tuple(index.skipped(links)))
    if not _IMPOSSIBLE.search(result.stderr):
        evidence = result.stderr.splitlines()[-20:]
        raise UnfinishedError.because("internal-error", "pip-compile failed", evidence=evidence)
    refusal = Unsolvable("\n".join(_explanation(result.stderr)))
    return replace(
        refusal,
        without_wheels=tuple(filter(refusal.mentions, index.with_sdists)),
        lacks_a_release="Could not find a version" in refusal.explanation,
    )


def _explanation(stderr: str) -> Iterator[str]:
    for line in stderr.partition("Traceback")[0].splitlines():
        if line.strip() and not line.strip().startswith("Discarding"):
            yield re.sub(r" \(from (versions:|-r ).*", "", line.strip().removeprefix("ERROR: "))
    for requirement in dict.fromkeys(re.findall(r"SpecifierRequirement\('([^']+)'\)", stderr)):
        yield f"{requirement} is required"


class _MetadataIndex(ThreadingHTTPServer):
    def __init__(self, question: ResolverInput, catalog: Catalog) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._question, self._catalog = question, catalog
        self._sdists = {sdist.name: sdist for sdist in question.sdists}
        self.links: dict[str, dict[Version, Link]] = {}
        # Projects that have releases with no wheel, which pip was not shown, and the newest such.
        self.with_sdists: dict[str, Version] = {}
        self.errors: list[Exception] = []

    def preferences(self) -> Iterator[tuple[str, Version]]:
        """Yield the old pins that still fit. pip-compile restarts for each other one."""
        question = self._question
        for name, version in question.preferred.items():
            bounds = (
                r for r in (*question.requirements, *question.constraints) if name_of(r) == name
            )
            if all(version in bound.specifier for bound in bounds):
                yield name, version

    def skipped(self, picked: list[Link]) -> Iterator[Requirement]:
        """Yield the hidden releases that pip might have taken in place of those that it picked."""
        versions = {link.name: link.version for link in picked}
        for name, hidden in self.with_sdists.items():
            if name not in versions or versions[name] < hidden or versions[name].is_prerelease:
                yield Requirement(f"{name}=={hidden}")

    def page(self, name: str) -> bytes:
        self.links[name] = {link.version: link for link in self._choices(name)}
        anchors = []
        for link in self.links[name].values():
            filename = OverlayFile(link, ()).filename
            yanked = ' data-yanked=""' if link.is_yanked else ""
            anchors.append(f'<a href="/{quote(filename)}"{yanked}>{html.escape(filename)}</a>\n')
        return f"<!DOCTYPE html>\n{''.join(anchors)}".encode()

    def _choices(self, name: str) -> list[Link]:
        question, client = self._question, self._catalog.remote.client
        overlaid = [file.link for file in question.files.get(name, ())]
        if name in question.files and name not in question.beside_index:
            return overlaid
        links = list(self._catalog.listed(name, question.extra_indexes))
        for url in question.find_links:
            links += [link for link in page_links(client, url, "pypi") or () if link.name == name]
        if sdist := self._sdists.get(name):
            sources = (x for x in links if not x.is_wheel and x.version in sdist.described)
            return list(usable(sources, question.target))
        best = list(usable(links, question.target))
        if versions := [link.version for link in best if not link.is_wheel]:
            self.with_sdists[name] = max(versions)
        return [*overlaid, *(link for link in best if link.is_wheel)]

    def wheel(self, filename: str) -> bytes:
        name, version, _, _ = parse_wheel_filename(filename)
        link = self.links[name][version]
        file = next((o for o in self._question.files.get(name, ()) if o.link == link), None)
        if file is None and name in self._sdists:
            file = OverlayFile(link, tuple(self._sdists[name].requirements_of(version)))
        file = file or OverlayFile(link, self._catalog.describe(link).requires or ())
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in file.extras]
        # pip would fetch a URL, and build what it finds there.
        lines += [f"Requires-Dist: {line}" for line in file.requires if " @ " not in line]
        data, folder = io.BytesIO(), f"{name.replace('-', '_')}-{version}.dist-info"
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr(f"{folder}/METADATA", "\n".join(lines))
            archive.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        return data.getvalue()


class _Handler(BaseHTTPRequestHandler):
    server: _MetadataIndex

    def do_GET(self) -> None:
        name = unquote(self.path.strip("/"))
        is_wheel = name.endswith(".whl")
        try:
            index = self.server
            body = (
                index.wheel(name)
                if is_wheel
                else index.page(canonicalize_name(name, validate=True))
            )
        except Exception as error:  # pip would take a failure for a project with no files.
            self.server.errors.append(error)
            self.send_error(500)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/zip" if is_wheel else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass
