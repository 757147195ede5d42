"""What a shared library needs and exports."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from envsmith.analysis.binary.fatbin import GpuCode

_SHARED_OBJECT = re.compile(r"\.so(\.\d\w*)*$")


def is_library_name(path: str) -> bool:
    return ".so" in path and _SHARED_OBJECT.search(path) is not None


@dataclass(frozen=True, eq=False)
class Library:
    """All that the checks use of a shared library, in values that can be cached."""

    machine: str
    soname: str | None
    needs: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    # The symbols that the loader must find, under the library that versions them ("" for none).
    imports: Mapping[str, tuple[str, ...]]
    versions_needed: Mapping[str, tuple[str, ...]]
    versions_defined: tuple[str, ...]
    # One name a line: torch has 100,000, and most libraries' are never looked at.
    export_lines: str
    fatbins: Mapping[tuple[str, ...], int]
    # It uses the C interface of NumPy 1, which NumPy 2 refuses.
    needs_numpy_1: bool = False

    @cached_property
    def exports(self) -> frozenset[str]:
        return frozenset(self.export_lines.split("\n"))

    @property
    def symbol_bytes(self) -> int:
        imported = sum(len(name) + 64 for names in self.imports.values() for name in names)
        return len(self.export_lines) + imported

    @property
    def gpu_code(self) -> GpuCode:
        return GpuCode(self.fatbins)

    def to_plain(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
