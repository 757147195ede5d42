"""Say what is wrong with one load, and whose fault it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from envsmith.analysis.binary.fingerprints import shipped_fingerprints
from envsmith.analysis.binary.loader import Load, Placed, Process, Unbound
from envsmith.analysis.binary.symbols import (
    demangle,
    is_torch_symbol,
    nvidia_supplier,
    string_abi,
    string_abi_of_torch,
)
from envsmith.analysis.package_set import Conditions, Site
from envsmith.compat.check_data import BinaryFacts
from envsmith.errors import BrokenError
from envsmith.findings import BrokenLink, Finding, Severity, finding
from envsmith.model.request import name_of
from envsmith.model.target import Release

# The interpreter's, the driver's and OpenMP's, and templates that a newer libstdc++ may hold.
_FROM_THE_HOST = re.compile(
    r"_?Py|cu[A-Z]|nvml|GOMP_|omp_|__kmpc_|_Z(T[VIST]|GV)?N?K?(St|9__gnu_cxx)"
)
_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d[\d.]*)")
_CUDA_MAJOR = re.compile(r"lib(?:cudart|cublas\w*|nvrtc|cupti|nvJitLink)\.so\.(\d+)")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


@dataclass(frozen=True)
class LinkJudge:
    site: Site
    conditions: Conditions
    lore: BinaryFacts
    # With torch imported.
    process: Process

    def faults(self, load: Load) -> list[Finding]:
        """The loader reports a missing library before any symbol, and so does this."""
        broken = [*self._missing(load), *self._versions(load), *self._symbols(load)]
        return [*self._shadows(load, broken), *broken]

    def _finding(
        self,
        cause: str,
        load: Load,
        message: str,
        missing: Sequence[str],
        others: Iterable[str | None] = (),
        severity: Severity = "error",
        fix: str | None = None,
        *,
        provider: str | None = None,
    ) -> Finding:
        root = load.scope[0]
        packages = filter(None, dict.fromkeys([root.owner, *others]))
        file = self.site.shown(root)
        return finding(
            cause,
            message,
            severity=severity,
            fix=fix,
            packages=packages,
            file=file,
            evidence=missing,
            link=BrokenLink(
                root.owner, provider if provider in self.site.packages else None, tuple(missing)
            ),
        )

    def _named(self, placed: Placed) -> str:
        owner = f" of {self.site.packages[placed.owner]}" if placed.owner else ""
        return self.site.shown(placed) + owner

    def _missing(self, load: Load) -> Iterator[Finding]:
        groups: dict[str, list[str]] = {}
        for name in load.missing:
            groups.setdefault(self.lore.supplier_of(name), []).append(name)
        groups.pop("driver", None)
        groups.pop("python", None)
        if self.site.system is None:
            groups.pop("runtime", None)
        torch = self.site.packages.get("torch")
        for supplier, names in groups.items():
            user = load.missing[names[0]]
            needs = f"{self._named(user)} needs {', '.join(names)}"
            holder = next(
                (self.site.by_file_name[n][0][0] for n in names if n in self.site.by_file_name),
                None,
            )
            where = (
                f"{holder} has where the loader does not look" if holder else "no package supplies"
            )
            if supplier == "torch":
                message = f"{needs}, which {torch} lacks" if torch else f"{needs}; torch is absent"
                cause = "cpu-only-torch" if self.site.torch_lacks_cuda else "torch-abi-mismatch"
                yield self._finding(cause, load, message, names, ["torch"], provider="torch")
            elif supplier == "cuda":
                yield self._missing_cuda(load, names, f"{needs}, which {where}", user)
            else:
                is_sure = self.site.system is not None and supplier != "codec"
                absence = "the system lacks" if self.site.system else "must come from the system"
                severity: Severity = "error" if is_sure else "warning"
                message = f"{needs}, which {absence}"
                yield self._finding("system-library-missing", load, message, names, (), severity)

    def _missing_cuda(self, load: Load, names: list[str], message: str, user: Placed) -> Finding:
        majors = {int(match[1]) for match in map(_CUDA_MAJOR.match, names) if match}
        cuda, nvcc = self.site.torch_cuda, self.conditions.nvcc
        if cuda and majors - {cuda.major}:
            message += f"; it is built for CUDA {max(majors)}, and torch for CUDA {cuda}"
        is_on_host = nvcc and majors == {nvcc.major} and not self.site.is_installed
        if is_on_host:
            message += f"; it loads only if the host's toolkit {nvcc} is on the loader's path"
        others = [user.owner, "torch" if "torch" in self.site.packages else None]
        fix = f"Use a build of {load.scope[0].owner} for torch's CUDA, or install what it needs."
        severity: Severity = "warning" if is_on_host else "error"
        return self._finding(
            "cuda-library-missing", load, message, names, others, severity, fix, provider="torch"
        )

    def _versions(self, load: Load) -> Iterator[Finding]:
        for user, supplier, versions in load.lacking_versions:
            is_runtime = self.lore.supplier_of(supplier.name) == "runtime"
            cause = "glibc-too-old" if is_runtime else self._conflict_cause(supplier.name)
            newest = max(versions, key=_numbers)
            message = f"{self._named(user)} needs {newest}, which {self._named(supplier)} lacks"
            yield self._finding(
                cause,
                load,
                message,
                versions,
                [user.owner, supplier.owner],
                provider=supplier.owner,
            )
        glibc, system = self.conditions.target.glibc, self.site.system
        if system is None or (system.glibc and glibc < system.glibc):
            yield from self._versions_beyond(glibc, load)

    def _versions_beyond(self, glibc: Release, load: Load) -> Iterator[Finding]:
        known = [names for floor, names in self.lore.libstdcxx.items() if floor <= glibc]
        ceilings = {name.partition("_")[0]: _numbers(name) for name in known[-1]} if known else {}
        ceilings["GLIBC"] = (*glibc, 99)
        beyond = {
            version: user
            for user in load.new
            for file, versions in user.library.versions_needed.items()
            if user.owner and file in load.missing
            for version in versions
            if (match := _VERSION.fullmatch(version))
            and _numbers(version) > ceilings.get(match[1], (99,))
        }
        if beyond:
            worst = max(beyond, key=lambda name: (name.startswith("GLIBC_"), _numbers(name)))
            is_sure = worst.startswith("GLIBC_") and self.conditions.knows_glibc
            lack = (
                f"the target has glibc {glibc}"
                if is_sure
                else f"a system with glibc {glibc} may lack it"
            )
            message = f"{self._named(beyond[worst])} needs {worst}, and {lack}"
            fix = "Use a newer system or base, or a release that was built on an older one."
            severity: Severity = "error" if is_sure else "warning"
            owner = [beyond[worst].owner]
            yield self._finding(
                "glibc-too-old", load, message, sorted(beyond), owner, severity, fix
            )

    def _conflict_cause(self, library: str) -> str:
        causes = {"cuda": "cuda-library-conflict", "torch": "torch-abi-mismatch"}
        return causes.get(self.lore.supplier_of(library), "undefined-symbol")

    def _symbols(self, load: Load) -> Iterator[Finding]:
        by_user: dict[Placed, list[str]] = {}
        suppliers: dict[Placed, Placed] = {}
        for unbound in load.unbound:
            if symbols := self._surely_undefined(unbound, load):
                by_user.setdefault(unbound.user, []).extend(symbols)
                if named := [p for p in load.scope if p.library.soname == unbound.versioned_by]:
                    suppliers[unbound.user] = named[0]
        for user, symbols in by_user.items():
            links_torch = "torch" in map(self.lore.supplier_of, user.library.needs)
            if links_torch and not all(map(nvidia_supplier, symbols)):
                yield self._torch_mismatch(load, user, symbols)
                continue
            supplier = suppliers.get(user)
            family = nvidia_supplier(symbols[0])
            cause = (
                "cuda-library-conflict"
                if family
                else self._conflict_cause(supplier.name if supplier else "")
            )
            lack = f"{self._named(supplier)} does not export" if supplier else "nothing exports"
            message = f"{self._named(user)} needs {_some(symbols)}, which {lack}"
            kin = [name for name in self.site.packages if family and name.startswith(family)]
            others = [user.owner, *([supplier.owner] if supplier else kin)]
            provider = supplier.owner if supplier else next(iter(kin), None)
            yield self._finding(cause, load, message, symbols, others, provider=provider)

    def _surely_undefined(self, unbound: Unbound, load: Load) -> list[str]:
        if unbound.versioned_by:
            is_runtime = self.lore.supplier_of(unbound.versioned_by) == "runtime"
            return [] if is_runtime else list(unbound.symbols)
        symbols = [name for name in unbound.symbols if not _FROM_THE_HOST.match(name)]
        unseen = set(map(self.lore.supplier_of, load.missing)) - {"runtime", "driver", "python"}
        if not symbols or "torch" in unseen:
            return []
        if unseen:  # A library that cannot be seen may hold anything but torch's own.
            symbols = list(filter(is_torch_symbol, symbols))
        owner = self.site.packages.get(unbound.user.owner or "")
        if owner is None or all(map(is_torch_symbol, symbols)):
            return symbols if owner else [name for name in symbols if nvidia_supplier(name)]

        def in_runtime() -> list[str]:
            return [name for name in symbols if name in shipped_fingerprints().system_symbols]

        left = set(symbols) - set(owner.memo.get(f"runtime {symbols}", in_runtime))
        # The package, or one that it depends on, may open another library globally first.
        names = (owner.name, *map(name_of, owner.requires))
        near = (self.site.packages.get(n) for n in names if not re.match("torch$|nvidia-", n))
        for package in filter(None, near):
            for path in self.site.library_paths(package):
                with suppress(BrokenError):  # Its damage is no concern of this library's.
                    if left and (other := package.library(path)):
                        left -= {n for n in left if n in other.exports and not is_torch_symbol(n)}
        return sorted(left)

    def _torch_mismatch(self, load: Load, user: Placed, symbols: list[str]) -> Finding:
        torch = self.site.packages.get("torch")
        message = f"{self._named(user)} needs {_some(symbols)}, which {torch} does not export"
        c10 = self.process.loaded.get("libc10.so") or self.process.loaded.get("libtorch_cpu.so")
        theirs = string_abi_of_torch(c10.library.exports) if c10 else None
        differing = [name for name in symbols if string_abi(name) not in (None, theirs)]
        cause = "torch-abi-mismatch"
        if c10 and differing:
            settings = "C++11 string ABI, and torch the old one"
            settings = settings if theirs == "old" else "old string ABI, and torch the C++11 one"
            message += f"; it uses the {settings}"
            rest = set(symbols) - set(differing)
            # A function that only returns a string differs by a tag alone.
            tagged = (n for p in load.scope for n in p.library.exports if rest and "B5cxx11" in n)
            if not rest - {name.replace("B5cxx11", "") for name in tagged}:
                cause = "cxx11-abi-mismatch"
        return self._finding(cause, load, message, symbols, [user.owner, "torch"], provider="torch")

    def _shadows(self, load: Load, broken: list[Finding]) -> Iterator[Finding]:
        system = self.site.system
        for placed in load.scope if system else ():
            assert system
            if placed.owner or self.lore.supplier_of(placed.name) not in ("cuda", "torch"):
                continue
            holders = self.site.by_file_name.get(placed.name)
            if not holders or any(placed.path.startswith(f"{f}/") for f in system.own_folders):
                continue
            package, path = holders[0]
            folders = {
                system.canonical(f"{folder}/{placed.name}") for folder in system.library_path
            }
            way = "LD_LIBRARY_PATH" if placed.path in folders else "the system's library path"
            harm = [found for found in broken if placed.path in found.message]
            if not harm and placed not in load.new:
                continue
            yield self._finding(
                "cuda-library-conflict",
                load,
                f"{placed.path}, on {way}, is loaded in place of {path} of {package}",
                [placed.path, *(line for found in harm for line in found.evidence)],
                [package.name],
                "error" if harm else "warning",
                f"Take its folder off {way}, or put the wheel's folder first on LD_LIBRARY_PATH.",
                provider=package.name,
            )


def _some(symbols: list[str]) -> str:
    first = demangle(min(symbols, key=len))
    return first if len(symbols) == 1 else f"{first} and {len(symbols) - 1} more"
