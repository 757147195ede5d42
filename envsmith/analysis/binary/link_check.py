"""The binary check: load torch and then each package's libraries, in a model of the loader."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.analysis.binary import torch_versions as provenance
from envsmith.analysis.binary.kernels import judge_kernels
from envsmith.analysis.binary.link_errors import LinkJudge
from envsmith.analysis.binary.loader import Load, Placed
from envsmith.analysis.binary.numpy_abi import numpy_faults
from envsmith.analysis.binary.torch_process import import_torch
from envsmith.analysis.binary.used_libraries import Selection
from envsmith.analysis.imports.import_check import ImportReport
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site
from envsmith.compat.matrix import Matrix
from envsmith.errors import BrokenError
from envsmith.findings import BrokenLink, Finding, by_importance, finding
from envsmith.model.request import name_of

Verdict = Literal["fails", "matches", "unproven"]
_TORCH_FAULTS = ("torch-abi-mismatch", "cxx11-abi-mismatch", "cuda-library-missing")


@dataclass(frozen=True)
class Extension:
    package: str
    file: str
    verdict: Verdict


@dataclass
class BinaryReport:
    findings: list[Finding] = field(default_factory=list)
    extensions: list[Extension] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # What compiling PTX calls for.
    drivers: list[Version] = field(default_factory=list)
    # The libraries that torch or an extension loads, by their paths from site-packages.
    loaded: set[str] = field(default_factory=set)


class BinaryCheck:
    def __init__(self, site: Site, conditions: Conditions, matrix: Matrix) -> None:
        self._site, self._conditions, self._matrix = site, conditions, matrix
        self._lore, self._torch = matrix.binaries, site.packages.get("torch")
        self.report = BinaryReport()
        self._process, loads = import_torch(site, self._lore)
        self._judge = LinkJudge(site, conditions, self._lore, self._process)
        faults = [fault for load in loads for fault in self._judge.faults(load)]
        # torch's libraries need the same things, so each lack is said once, at its worst.
        for fault in by_importance(faults):
            if not any(_repeats(fault, said) for said in self.report.findings):
                self.report.findings.append(fault)
        scope = list(dict.fromkeys(placed for load in loads for placed in load.scope))
        self.report.loaded.update(map(site.shown, scope))
        if self._torch:
            own = [p for p in scope if p.owner == "torch" and p.name.startswith("libtorch")]
            self.report.findings += self._judge_kernels(self._torch, own)

    def examine(self, package: PackageFiles, selection: Selection, imports: ImportReport) -> None:
        if selection.absent:
            self.report.findings.append(self._no_library_for_cuda(package, selection.absent))
        loads, faults, found = self._load_each(package, selection.paths)
        extensions = [p for p, load in loads.items() if p in selection.chosen or _links_torch(load)]
        if self._torch is None and "torch" in {*self._site.unread, *self._site.other_modules}:
            for path in extensions:
                self.report.extensions.append(Extension(package.name, path, "unproven"))
                self.report.unchecked.append(f"{path} is not link-checked: torch was not read")
                del faults[path], loads[path]
            extensions = []
        # Where none of a package's libraries loads, they cannot all be optional.
        is_used = package.name in {*self._conditions.requested, *imports.packages}
        all_fail = is_used and all(_fails(faults[path]) for path in loads)
        for path, its in faults.items():
            is_the_only_kind = all_fail and (path in loads or not loads)
            is_needed = path in imports.libraries or (
                is_the_only_kind and path not in imports.optional_libraries
            )
            found += self._weighed(its, is_needed=is_needed, is_extension=path in extensions)
        found = self._with_torch_releases(package, _one_codec_note(found), loads, extensions)
        found += numpy_faults(self._site, package, loads, imports)
        found += self._judge_kernels(package, [load.scope[0] for load in loads.values()])
        self.report.findings += found
        failed = {one.file for one in found if one.severity == "error"}
        unproven = []
        lacking = {
            f.file for f in found if (f.cause, f.severity) == ("gpu-arch-unsupported", "warning")
        }
        for path in selection.paths:
            if path in failed:
                self.report.extensions.append(Extension(package.name, path, "fails"))
            elif path in extensions:
                is_sound = not faults[path] and path not in lacking
                is_proven = is_sound and self._was_built_for_this(package, loads[path])
                verdict: Verdict = "matches" if is_proven else "unproven"
                self.report.extensions.append(Extension(package.name, path, verdict))
                self.report.loaded.update(map(self._site.shown, loads[path].scope))
                unproven += [] if is_proven or not is_sound else [path]
        if unproven and not failed:
            self.report.findings.append(self._unproven(package, unproven))

    def _load_each(
        self, package: PackageFiles, paths: list[str]
    ) -> tuple[dict[str, Load], dict[str, list[Finding]], list[Finding]]:
        """The loads, each library's faults, and the damage that kept any from being read."""
        loads, faults, damage = {}, {}, list[Finding]()
        for path in paths:
            try:
                if root := self._site.placed(package, path):
                    loads[path] = self._load(package, root)
                faults[path] = self._faults(package, path, loads.get(path))
            except BrokenError as error:
                loads.pop(path, None)
                if error.findings[0].cause == "package-oversized":
                    self.report.unchecked.append(f"{path} is not link-checked: {error}")
                else:
                    damage += error.findings
        return loads, faults, damage

    def _load(self, package: PackageFiles, root: Placed) -> Load:
        def preloaded(name: str) -> Placed | None:
            """Packages open each other's libraries in an order that works.

            Those of torch and CUDA are the exception: an extension counts on torch to have done it.
            """
            holders = self._site.by_file_name.get(name, [])
            if holders and self._lore.supplier_of(name) in ("torch", "cuda"):
                declared = {package.name, *map(name_of, package.requires)} - {"torch"}
                holders = [(holder, path) for holder, path in holders if holder.name in declared]
            elif self._lore.supplier_of(name) != "system":
                holders = [(holder, path) for holder, path in holders if holder is package]
            holders = sorted(holders, key=lambda held: held[0] is not package)
            return self._site.placed(*holders[0]) if holders else None

        return self._process.fork().dlopen(root, preloaded=preloaded)

    def _faults(self, package: PackageFiles, path: str, load: Load | None) -> list[Finding]:
        machine = load.scope[0].library.machine if load else None
        if load and machine == self._conditions.target.machine:
            return self._judge.faults(load)
        if not (".cpython-" in path or ".abi3." in path or posixpath.basename(path)[0] == "_"):
            return []  # Data, a linker script, or one of several platforms' copies.
        what = f"is built for {machine}" if machine else "is not a Linux shared library"
        message = f"{path} of {package} {what}"
        fix = f"Install a build of {package.name} for Linux on {self._conditions.target.machine}."
        return [finding("package-damaged", message, fix=fix, packages=[package.name], file=path)]

    def _weighed(
        self, faults: list[Finding], *, is_needed: bool, is_extension: bool
    ) -> Iterator[Finding]:
        """Most packages have optional libraries, which are meant to fail on some machines."""
        for fault in faults:
            is_system = fault.cause == "system-library-missing"
            if is_needed or (is_extension and not is_system):
                yield fault
            elif is_extension:
                yield replace(fault, severity="warning")
            elif not is_system and fault.packages[0] in self._conditions.requested:
                yield replace(
                    fault, severity="warning", message=f"{fault.message}; it may be optional"
                )

    def _judge_kernels(self, package: PackageFiles, libraries: list[Placed]) -> list[Finding]:
        code = {self._site.shown(p): p.library.gpu_code for p in libraries if p.library.fatbins}
        judged = list(judge_kernels(package, code, self._conditions, self._matrix))
        self.report.drivers += [driver for _, driver in judged if driver]
        return [found for found, _ in judged]

    def _with_torch_releases(
        self,
        package: PackageFiles,
        found: list[Finding],
        loads: Mapping[str, Load],
        extensions: list[str],
    ) -> list[Finding]:
        wrong = [f for f in found if f.cause in _TORCH_FAULTS and f.file in extensions]
        libraries = [loads[path].scope[0].library for path in extensions]
        if not wrong or not any(map(provenance.torch_symbols, libraries)):
            return found
        releases = provenance.linkable_releases(libraries, self._matrix)
        built = self._built_for(package)
        facts = [f"was built for torch{built}"] if built else []
        if releases and not (self._torch and self._torch.version in releases):
            facts.append(f"links against torch {provenance.as_ranges(releases, self._matrix)}")
        if not facts:
            return found
        advice = f"{package} {' and '.join(facts)}"
        fix = f"Use that torch, or the release of {package.name} that was built for this one."
        return [
            replace(f, message=f"{f.message}. {advice}", fix=fix) if f in wrong else f
            for f in found
        ]

    def _built_for(self, package: PackageFiles) -> SpecifierSet | None:
        return provenance.built_for(package, self._conditions.target, self._matrix)

    def _was_built_for_this(self, package: PackageFiles, load: Load) -> bool:
        own = [placed.library for placed in load.scope if placed.owner == package.name]
        if not _links_torch(load):
            return True  # It was chosen for torch's CUDA, and needs nothing else of torch.
        if self._torch is None:
            return False
        version, built = self._torch.version.public, self._built_for(package)
        if built is not None:
            return built.contains(version, prereleases=True)
        users = [library for library in own if provenance.torch_symbols(library)]
        wanted = package.requirement_on("torch", self._conditions.target)
        is_allowed = wanted is None or wanted.specifier.contains(version, prereleases=True)
        return is_allowed and bool(users) and all(map(provenance.uses_stable_abi, users))

    def _unproven(self, package: PackageFiles, paths: list[str]) -> Finding:
        built = self._built_for(package)
        origin = (
            f"was built for torch{built}" if built else "does not say which torch it was built for"
        )
        return finding(
            "extension-unproven",
            f"{package} links against {self._torch}, but {origin}; it may still crash or misbehave",
            severity="warning" if built else "note",
            packages=[package.name, "torch"],
            file=paths[0],
        )

    def _no_library_for_cuda(self, package: PackageFiles, path: str) -> Finding:
        name, cuda = posixpath.basename(path), self._site.torch_cuda
        return finding(
            "cuda-library-missing",
            f"{package} has no {name}, which it looks for beside {self._torch} (CUDA {cuda})",
            fix=f"Use a release of {package.name} that has a library for CUDA {cuda}.",
            packages=[package.name, "torch"],
            file=path,
            evidence=[name],
            link=BrokenLink(package.name, package.name, (name,)),
        )


def _links_torch(load: Load) -> bool:
    names = (*(placed.name for placed in load.scope[1:]), *load.missing)
    root = load.scope[0].library
    return (
        "libc10.so" in names
        or "libtorch_cpu.so" in names
        or "libtorch.so" in names
        or bool(provenance.torch_symbols(root))
    )


def _repeats(fault: Finding, said: Finding) -> bool:
    return fault.cause == said.cause and set(fault.evidence) <= set(said.evidence)


def _fails(faults: list[Finding]) -> bool:
    return any(
        fault.severity == "error" or fault.cause == "system-library-missing" for fault in faults
    )


def _one_codec_note(found: list[Finding]) -> list[Finding]:
    """A package has one library for each FFmpeg, and so most of them miss theirs."""
    hosts = [f for f in found if f.cause == "system-library-missing" and f.severity == "warning"]
    if len(hosts) < 2:
        return found
    names = tuple(dict.fromkeys(name for one in hosts for name in one.evidence))
    stems = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
    message = (
        f"{len(hosts)} libraries of {hosts[0].packages[0]} load only if the system has {stems}"
    )
    link = BrokenLink(hosts[0].packages[0], None, names)
    note = replace(hosts[0], severity="note", message=message, evidence=names, file=None, link=link)
    return [*(one for one in found if one not in hosts), note]
