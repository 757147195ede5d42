"""The packages of a virtual or conda environment, on this machine or in an image."""

from __future__ import annotations

import csv
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
# A folder's files: each with its stamp, and grouped by the first part of their paths.
_Stamps = Mapping[str, str]
_ByTop = Mapping[str, list[str]]


@dataclass(frozen=True)
class Installation:
    """An installed environment."""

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
class _Scan:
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
        self._add_packages(root, self._merged(list(filter(None, owned))), stamps, by_top)
        for path in sorted(by_top):
            if path.endswith(".pth"):
                self._follow_pth(root, text_at(self.tree, f"{root}/{path}"))
            elif path.startswith("__editable__") and path.endswith("_finder.py"):
                mapping = re.search(r"MAPPING\b.*", text_at(self.tree, f"{root}/{path}"))
                if mapping:
                    self._note_unread(re.findall(r"'(\w+)[\w.]*':", mapping[0]), path)

    def add_loose_folder(self, folder: str) -> None:
        """A checkout may hold anything, so only the names of its modules are taken."""
        names = (child.partition(".")[0] for child in self.tree.children(folder))
        if self.tree.resolve(folder) not in self._seen:
            self._note_unread([name for name in names if name.isidentifier()], folder)

    def _note_unread(self, modules: list[str], origin: str) -> None:
        self.other_modules.update(modules)
        if modules:
            self.unchecked.append(f"the modules that {origin} puts on the path were not read")

    def _follow_pth(self, root: str, pth: str) -> None:
        for line in map(str.strip, pth.splitlines()):
            if line and not line.startswith(("#", "import ", "import\t")):
                folder = posixpath.join(root, line)
                if folder.rstrip("/").endswith((".egg", "-packages")):
                    self.add_site(folder)
                else:
                    self.add_loose_folder(folder)

    def _distribution(
        self, root: str, info: str, stamps: _Stamps, by_top: _ByTop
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
            message = f"{name} lacks {len(gone)} of the files that it installed, such as {gone[0]}"
            self._note_damage(name, message, f"Install {name} again.", gone[:20])

    def _note_damage(self, name: str, message: str, fix: str, files: Sequence[str] = ()) -> None:
        found = finding("package-damaged", message, fix=fix, packages=[name], evidence=files)
        self.findings.append(replace(found, severity="warning", file=files[0] if files else None))

    def _merged(self, records: list[_Record]) -> list[_Record]:
        """An interrupted upgrade leaves two records of a package, and likely the newer files."""
        newest: dict[str, _Record] = {}
        for record in sorted(records, key=lambda record: record.version, reverse=True):
            first = newest.setdefault(record.name, record)
            first.files.update({path: "" for path in record.files if path not in first.files})
            if first.version != record.version:
                message = f"{record.name} is installed as both {record.version} and {first.version}"
                fix = f"Uninstall {record.name} until it is gone, and install it again."
                self._note_damage(record.name, message, fix)
        return list(newest.values())

    def _add_packages(
        self, root: str, records: list[_Record], stamps: _Stamps, by_top: _ByTop
    ) -> None:
        """Python imports a file whether or not a RECORD lists it."""
        unowned: dict[str, str] = {}
        claimed = {path for record in records for path in record.files}
        for paths in by_top.values():
            if strays := [path for path in paths if path not in claimed]:
                holders = [r.files for r in records if not r.files.keys().isdisjoint(paths)]
                files = holders[0] if len(holders) == 1 else unowned
                files.update(dict.fromkeys(strays, ""))
        if UNOWNED_FILES in self.packages:  # Those of an earlier folder.
            self.other_modules.update(path.partition("/")[0].partition(".")[0] for path in unowned)
        elif unowned:
            records = [*records, _Record(UNOWNED_FILES, Version("0"), "", unowned)]
        for name, version, metadata, files in records:
            if name not in self.packages:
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
    program = tree.resolve(f"{prefix}/bin/python3") or tree.resolve(f"{prefix}/bin/python") or ""
    named = (python for python in pythons if program.endswith(f"/python{python}"))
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
    scan = _Scan(tree, cache)
    for folder in _site_folders(tree, prefix, python):
        scan.add_site(folder)
    if not scan.packages.keys() - {UNOWNED_FILES}:
        scan.unchecked.append(f"no installed package was found in {prefix}")
    for folder in filter(None, variables.get("PYTHONPATH", "").split(":")):
        scan.add_loose_folder(folder)
    homes = (prefix, posixpath.dirname(_settings(tree, prefix).get("home", "")))
    own_folders = [f"{home}/lib" for home in homes if tree.resolve(f"{home}/conda-meta")]
    system = System(tree, Memo(cache, cache_key("system", prefix)), machine, variables, own_folders)
    if system.glibc is None:
        scan.unchecked.append("the system's libraries: no glibc was found in the usual places")
    site = Site(
        scan.packages,
        system if system.glibc else None,
        is_installed=True,
        other_modules=frozenset(scan.other_modules),
        unchecked=tuple(scan.unchecked),
        findings=tuple(scan.findings),
    )
    return Installation(site, python, machine, frozenset(scan.requested))
