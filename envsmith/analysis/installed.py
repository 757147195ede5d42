"""The packages of a virtual or conda environment, on this machine or in an image."""

from __future__ import annotations

import csv
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envsmith.analysis.binary.library import Library, is_library_name
from envsmith.analysis.file_tree import Tree, text_at
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import UNOWNED_FILES, Site
from envsmith.analysis.system import System
from envsmith.errors import UsageError
from envsmith.findings import Finding, finding
from envsmith.model.target import Release
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import Cache, cache_key

_INFO = re.compile(r"[^/]+\.dist-info/METADATA|([^/]+\.egg-info|EGG-INFO)(/PKG-INFO)?")


@dataclass(frozen=True)
class Installation:
    site: Site
    python: Release
    machine: str
    # The packages that the installer was asked for by name.
    requested: frozenset[str]


@dataclass(frozen=True)
class _Files:
    tree: Tree
    root: str
    checksums: Mapping[str, str]
    metadata_text: str

    def listing(self) -> Mapping[str, str]:
        return self.checksums

    def read(self, path: str) -> bytes:
        return self.tree.read(f"{self.root}/{path}")

    def library(self, path: str) -> Library:
        return self.tree.library(f"{self.root}/{path}")

    def metadata(self) -> str:
        return self.metadata_text


class _Record(NamedTuple):
    name: str
    version: Version
    metadata: str
    files: dict[str, str]


@dataclass
class _Survey:
    tree: Tree
    cache: Cache
    packages: dict[str, PackageFiles] = field(default_factory=dict)
    requested: set[str] = field(default_factory=set)
    other_modules: set[str] = field(default_factory=set)
    unchecked: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)

    def add_site(self, folder: str) -> None:
        root = self.tree.resolve(folder)
        if root is None or root in self._seen:
            return
        self._seen.add(root)
        stamps = self.tree.walk(root)
        by_top: defaultdict[str, list[str]] = defaultdict(list)
        for path in stamps:
            by_top[path.partition("/")[0]].append(path)
        infos = [p for p in stamps if p.count("/") < 2 and "-" in p and _INFO.fullmatch(p)]
        owned = [self._distribution(root, path, stamps, by_top) for path in sorted(infos)]
        self._adopt_strays(root, self._merged([found for found in owned if found]), stamps, by_top)
        for path in sorted(by_top):
            if path.endswith(".pth"):
                self._follow(root, text_at(self.tree, f"{root}/{path}"))
            elif path.startswith("__editable__") and path.endswith("_finder.py"):
                mapping = re.search(r"MAPPING\b.*", text_at(self.tree, f"{root}/{path}"))
                self._note_unread(
                    re.findall(r"'(\w+)[\w.]*':", mapping[0] if mapping else ""), path
                )

    def add_loose_folder(self, folder: str) -> None:
        """A checkout may hold anything, so only the names of its modules are taken."""
        names = (child.partition(".")[0] for child in self.tree.children(folder))
        if self.tree.resolve(folder) not in self._seen:
            self._note_unread([name for name in names if name.isidentifier()], folder)

    def _note_unread(self, modules: list[str], origin: str) -> None:
        self.other_modules.update(modules)
        if modules:
            self.unchecked.append(f"the modules that {origin} puts on the path were not read")

    def _follow(self, root: str, pth: str) -> None:
        for line in map(str.strip, pth.splitlines()):
            if line and not line.startswith(("#", "import ", "import\t")):
                folder = posixpath.join(root, line)
                is_site = folder.rstrip("/").endswith((".egg", "-packages"))
                (self.add_site if is_site else self.add_loose_folder)(folder)

    def _distribution(
        self, root: str, info: str, stamps: Mapping[str, str], by_top: Mapping[str, list[str]]
    ) -> _Record | None:
        metadata = text_at(self.tree, f"{root}/{info}").replace("\r\n", "\n").partition("\n\n")[0]
        folder = f"{root}/{info.partition('/')[0]}"
        headers = dict(re.findall(r"^(Name|Version): *(\S+)", metadata, re.MULTILINE)[::-1])
        try:
            name, version = canonicalize_name(headers["Name"]), Version(headers["Version"])
        except (KeyError, InvalidVersion):
            self.unchecked.append(f"{folder} has no readable name and version")
            return None
        if self.tree.stamp(f"{folder}/REQUESTED"):
            self.requested.add(name)
        recorded = _recorded(text_at(self.tree, f"{folder}/RECORD"))
        if not recorded:
            tops = text_at(self.tree, f"{folder}/top_level.txt").split() or [name.replace("-", "_")]
            named = (paths for top, paths in by_top.items() if top.partition(".")[0] in tops)
            recorded = {path: "" for paths in named for path in paths}
        present = {path: checksum for path, checksum in recorded.items() if path in stamps}
        # conda rewrites and splits packages after their RECORD is made.
        if text_at(self.tree, f"{folder}/INSTALLER").strip() != "conda":
            self._note_gone(name, [path for path in recorded if path not in present])
        return _Record(name, version, metadata, present)

    def _note_gone(self, name: str, absent: list[str]) -> None:
        code = (path for path in absent if path.endswith(".py") or is_library_name(path))
        gone = [path for path in code if not re.match(r"\.\./|/|.*\btests?/", path)]
        if gone:
            self.findings.append(
                finding(
                    "package-damaged",
                    f"{name} lacks {len(gone)} of the files that it installed, such as {gone[0]}",
                    severity="warning",
                    fix=f"Install {name} again.",
                    packages=[name],
                    file=gone[0],
                    evidence=gone[:20],
                )
            )

    def _merged(self, records: list[_Record]) -> list[_Record]:
        """An interrupted upgrade leaves two records of a package, and likely the newer files."""
        newest: dict[str, _Record] = {}
        for record in sorted(records, key=lambda record: record.version, reverse=True):
            first = newest.setdefault(record.name, record)
            first.files.update({path: "" for path in record.files if path not in first.files})
            if first.version != record.version:
                message = f"{record.name} is installed as both {record.version} and {first.version}"
                fix = f"Uninstall {record.name} until it is gone, and install it again."
                self.findings.append(
                    finding(
                        "package-damaged",
                        message,
                        severity="warning",
                        fix=fix,
                        packages=[record.name],
                    )
                )
        return list(newest.values())

    def _adopt_strays(
        self,
        root: str,
        found: list[_Record],
        stamps: Mapping[str, str],
        by_top: Mapping[str, list[str]],
    ) -> None:
        """Python imports a file whether or not a RECORD lists it."""
        unowned: dict[str, str] = {}
        claimed = set[str]().union(*(files for *_, files in found))
        for paths in by_top.values():
            if strays := [path for path in paths if path not in claimed]:
                holders = [files for *_, files in found if not files.keys().isdisjoint(paths)]
                (holders[0] if len(holders) == 1 else unowned).update(dict.fromkeys(strays, ""))
        for name, version, metadata, files in [*found, (UNOWNED_FILES, Version("0"), "", unowned)]:
            if name == UNOWNED_FILES and name in self.packages:
                self.other_modules.update(
                    path.partition("/")[0].partition(".")[0] for path in files
                )
            elif name not in self.packages and (files or name != UNOWNED_FILES):
                state = "\n".join(f"{path} {stamps[path]}" for path in sorted(files))
                memo = Memo(self.cache, cache_key(root, metadata, state))
                contents = _Files(self.tree, root, files, metadata)
                self.packages[name] = PackageFiles(name, version, root, contents, memo)


def _recorded(record: str) -> dict[str, str]:
    try:
        rows = list(csv.reader(record.splitlines()))
    except csv.Error:
        return {}
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _pythons_in(tree: Tree, prefix: str) -> list[Release]:
    """Those with a folder there. conda's python3.1 is only a link to python3.11."""
    names = (
        posixpath.basename(tree.resolve(f"{prefix}/lib/{n}") or "")
        for n in tree.children(f"{prefix}/lib")
        if n.startswith("python3.")
    )
    minors = (re.fullmatch(r"python3\.(\d+)t?", name) for name in names)
    return sorted({Release(3, int(match[1])) for match in minors if match})


def _settings(tree: Tree, prefix: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w-]+)\s*=\s*(.*\S)", text_at(tree, f"{prefix}/pyvenv.cfg")))


def _site_folders(tree: Tree, prefix: str, python: Release) -> Iterator[str]:
    # Debian's Python looks in /usr/local first, and calls the folder dist-packages.
    for root in ("/usr/local", prefix) if prefix == "/usr" else (prefix,):
        for version in (f"python{python}", f"python{python}t", "python3"):
            for kind in ("site-packages", "dist-packages"):
                yield from (f"{root}/{lib}/{version}/{kind}" for lib in ("lib", "lib64"))
    settings = _settings(tree, prefix)
    base = posixpath.dirname(settings.get("home", ""))
    is_shared = settings.get("include-system-site-packages", "").lower() == "true"
    if is_shared and base and not tree.stamp(f"{base}/pyvenv.cfg"):
        yield from _site_folders(tree, base, python)


def _python_of(tree: Tree, prefix: str) -> Release | None:
    pythons = _pythons_in(tree, prefix)
    interpreter = (
        tree.resolve(f"{prefix}/bin/python3") or tree.resolve(f"{prefix}/bin/python") or ""
    )
    named = (python for python in pythons if interpreter.endswith(f"/python{python}"))
    return next(named, pythons[-1] if pythons else None)


def prefix_on_path(tree: Tree, search_path: str) -> str | None:
    """The environment of the `python` that a command would start."""
    for name in ("python", "python3"):
        for folder in search_path.split(":"):
            if interpreter := tree.resolve(f"{folder}/{name}"):
                prefix = posixpath.dirname(folder.rstrip("/"))
                is_venv = tree.stamp(f"{prefix}/pyvenv.cfg")
                return prefix if is_venv else posixpath.dirname(posixpath.dirname(interpreter))
    return None


def read_installation(
    tree: Tree, prefix: str, variables: Mapping[str, str], machine: str, cache: Cache
) -> Installation:
    python = _python_of(tree, prefix)
    if python is None:
        message = f"{prefix} is not a virtual or conda environment: it has no lib/python3.X"
        raise UsageError.because("bad-input", message, "Name the folder that holds bin/python.")
    survey = _Survey(tree, cache)
    for folder in _site_folders(tree, prefix, python):
        survey.add_site(folder)
    if not survey.packages.keys() - {UNOWNED_FILES}:
        survey.unchecked.append(f"no installed package was found in {prefix}")
    for folder in filter(None, variables.get("PYTHONPATH", "").split(":")):
        survey.add_loose_folder(folder)
    homes = (prefix, posixpath.dirname(_settings(tree, prefix).get("home", "")))
    own_folders = [f"{home}/lib" for home in homes if tree.resolve(f"{home}/conda-meta")]
    system = System(tree, Memo(cache, cache_key("system", prefix)), machine, variables, own_folders)
    if system.glibc is None:
        survey.unchecked.append("the system's libraries: no glibc was found in the usual places")
    site = Site(
        survey.packages,
        system if system.glibc else None,
        is_installed=True,
        other_modules=frozenset(survey.other_modules),
        unchecked=tuple(survey.unchecked),
        findings=tuple(survey.findings),
    )
    return Installation(site, python, machine, frozenset(survey.requested))
