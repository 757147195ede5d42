"""Tell a cell that cannot exist from one that merely could not be locked."""

from __future__ import annotations

import re

from envsmith.errors import BrokenError, EnvsmithError
from envsmith.findings import Finding

# Each says that things which exist do not go together. Any other cause fails the cell.
_INCOMPATIBILITIES = frozenset(
    {
        *("no-torch-build", "gpu-arch-unsupported", "dtype-unsupported"),
        *("driver-too-old", "glibc-too-old", "toolkit-mismatch", "host-compiler-unsupported"),
        *("torch-abi-mismatch", "cxx11-abi-mismatch", "numpy-abi-mismatch", "undefined-symbol"),
        *("cuda-library-conflict", "cuda-library-missing", "package-api-mismatch"),
        "requirement-conflict",
    }
)
# How uv and pip say that a package, or its pinned release, is on no index or is unreadable there.
_UNAVAILABLE = re.compile(
    r"not found in the package registry|there (is|are) no versions? of|Could not find a version"
    r"|has (an )?invalid (package format|metadata)|has inconsistent metadata"
)


def is_impossible(error: EnvsmithError) -> bool:
    return isinstance(error, BrokenError) and all(map(_is_incompatibility, error.findings))


def _is_incompatibility(found: Finding) -> bool:
    if found.cause == "requirement-conflict" and not found.packages:
        return False  # The search gave up, or had nothing to choose from.
    explanation = " ".join(" ".join(found.evidence).split())
    return found.cause in _INCOMPATIBILITIES and not _UNAVAILABLE.search(explanation)
