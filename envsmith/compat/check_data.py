"""What the static checks must know that no file of a package says."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.model.target import Release
from envsmith.util.yaml_nodes import Node


@dataclass(frozen=True)
class BinaryLore:
    suppliers: Mapping[str, str]
    cuda_fallback: Mapping[str, Version]
    build_records: Mapping[str, str]
    cuda_of_ptx: Mapping[Release, Release]
    libstdcxx: Mapping[Release, tuple[str, ...]]
    optional_kernels: frozenset[str]

    @classmethod
    def parse(cls, node: Node) -> BinaryLore:
        keys = ("suppliers", "cuda-fallback", "build-records", "ptx", "libstdc++")
        fields = node.fields(["source", "optional-kernels", *keys])
        suppliers, fallback, records, ptx, libstdcxx = (fields[key].mapping() for key in keys)
        return cls(
            {kind: pattern.text() for kind, pattern in suppliers.items()},
            {name: version.parse(Version) for name, version in fallback.items()},
            {name: path.text() for name, path in records.items()},
            {Release.parse(language): cuda.parse(Release.parse) for language, cuda in ptx.items()},
            {Release.parse(glibc): versions.texts() for glibc, versions in libstdcxx.items()},
            frozenset(fields["optional-kernels"].texts()),
        )

    def supplier_of(self, library: str) -> str:
        """torch, python, driver, cuda, runtime or codec; else system."""
        kinds = (kind for kind, pattern in self.suppliers.items() if re.match(pattern, library))
        return next(kinds, "system")


@dataclass(frozen=True)
class ImportLore:
    standard: Mapping[SpecifierSet, tuple[str, ...]]
    not_on_linux: frozenset[str]
    supplied_by: Mapping[str, str]
    made_at_startup: frozenset[str]
    listed: Mapping[str, str]
    entry_points: Mapping[str, Mapping[str, tuple[str, ...]]]

    @classmethod
    def parse(cls, node: Node) -> ImportLore:
        keys = (
            "standard-modules",
            "not-on-linux",
            "supplied-by",
            "made-at-startup",
            "listed-modules",
            "entry-points",
        )
        fields = node.fields(["source", *keys])
        standard, foreign, supplied, at_startup, listed, entry_points = (
            fields[key] for key in keys
        )
        return cls(
            {SpecifierSet(range_): names.texts() for range_, names in standard.mapping().items()},
            frozenset(foreign.texts()),
            {module: name.text() for module, name in supplied.mapping().items()},
            frozenset(at_startup.texts()),
            {module: pattern.text() for module, pattern in listed.mapping().items()},
            {
                module: {name: needs.texts() for name, needs in names.mapping().items()}
                for module, names in entry_points.mapping().items()
            },
        )

    def standard_modules(self, python: Release) -> set[str]:
        modules = set(sys.stdlib_module_names) - self.not_on_linux
        for versions, names in self.standard.items():
            modules = modules | set(names) if str(python) in versions else modules - set(names)
        return modules
