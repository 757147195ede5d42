"""Which of a package's link errors a job would meet. The others are warnings at most."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from envsmith.analysis.binary.loader import Load
from envsmith.analysis.binary.used_libraries import is_for_torch
from envsmith.analysis.imports.import_check import ImportReport
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.usage import Usage
from envsmith.compat.matrix import Matrix
from envsmith.findings import Finding

_ANOTHER_TORCH = ("torch-abi-mismatch", "cxx11-abi-mismatch", "cpu-only-torch")
_CUDA_RUNTIME = re.compile(r"libcudart\.so")


@dataclass(frozen=True)
class Reach:
    """One package's libraries, their errors, and what is known of its use."""

    package: PackageFiles
    imports: ImportReport
    usage: Usage
    matrix: Matrix
    loads: Mapping[str, Load]
    errors: Mapping[str, list[Finding]]
    # The libraries that link torch, or were chosen for its CUDA.
    extensions: Collection[str]

    @property
    def is_used(self) -> bool:
        """Whether a job is sure to import the package."""
        return self.package in self.usage.in_use or self.package.name in self.imports.packages

    @cached_property
    def is_reached(self) -> bool:
        """Also through a guard or in a function, where a failure costs its kernels in silence."""
        if self.matrix.profile(self.package.name).optional_kernels:
            return self.package in self.usage.in_use
        if self.is_used or self.package.name in self.imports.optional_packages:
            return True
        return self.usage.is_imported_by_a_dependent(self.package)

    def findings(self) -> Iterator[Finding]:
        for path, errors in self.errors.items():
            for error in errors:
                is_system = error.cause == "system-library-missing"
                if self._is_surely_loaded(path):
                    yield error
                elif path in self.extensions and is_system:
                    yield replace(error, severity="warning")
                elif path in self.extensions and self._spoils_the_package(error):
                    yield error if self.is_reached else as_unreached(error)
                elif path in self.extensions or (
                    not is_system and self.package in self.usage.in_use
                ):
                    message = f"{error.message}; it may be optional"
                    yield replace(error, severity="warning", message=message)

    def _is_surely_loaded(self, path: str) -> bool:
        if path in self.imports.libraries:
            return True
        # Where none of a package's libraries loads, they cannot all be optional.
        is_candidate = path in self.loads or not self.loads
        is_guarded = path in self.imports.optional_libraries
        return self.is_used and is_candidate and not is_guarded and self._all_fail(self.loads)

    def _spoils_the_package(self, error: Finding) -> bool:
        """Extensions are loaded in ways that cannot be followed, but were all built together."""
        is_a_side_feature = 2 * len(self.extensions) < len(self.loads)
        if is_a_side_feature and not is_for_torch(self.package, self.matrix):
            return False
        if error.cause in _ANOTHER_TORCH or self._all_fail(self.extensions):
            return True
        # Unless another of its libraries does find a runtime: then this one is for another CUDA.
        return any(map(_CUDA_RUNTIME.match, error.evidence)) and not any(
            _CUDA_RUNTIME.match(name) and not _fails(self.errors[path])
            for path in self.extensions
            for name in self.loads[path].scope[0].library.needs
        )

    def _all_fail(self, paths: Collection[str]) -> bool:
        return all(_fails(self.errors[path]) for path in paths)


def as_unreached(error: Finding) -> Finding:
    message = f"{error.message}, but nothing was seen to need it"
    return replace(error, severity="warning", message=message)


def _fails(errors: list[Finding]) -> bool:
    return any(
        error.severity == "error" or error.cause == "system-library-missing" for error in errors
    )
