"""Modules that were compiled for NumPy 1, beside a NumPy that refuses them."""

from __future__ import annotations

from collections.abc import Mapping

from envsmith.analysis.binary.loader import Load
from envsmith.analysis.imports.import_check import ImportReport
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Site
from envsmith.findings import BrokenLink, Finding, finding


def numpy_faults(
    site: Site, package: PackageFiles, loads: Mapping[str, Load], imports: ImportReport
) -> list[Finding]:
    """One finding for the package, about a module that is sure to be imported if there is one."""
    numpy = site.packages.get("numpy")
    if numpy is None or numpy.version.major < 2:
        return []
    old = [path for path, load in loads.items() if any(p.library.needs_numpy_1 for p in load.scope)]
    needed = [path for path in old if path in imports.libraries]
    # Where that is all of a package's libraries, they cannot all be optional.
    if not needed and len(old) == len(loads) and package.name in imports.packages:
        needed = [path for path in old if path not in imports.optional_libraries]
    return [
        finding(
            "numpy-abi-mismatch",
            f"{path} of {package} was compiled for NumPy 1, and cannot use {numpy}",
            severity="error" if needed else "warning",
            fix=f"Use numpy<2, or a release of {package.name} that was built for NumPy 2.",
            packages=[package.name, "numpy"],
            file=path,
            link=BrokenLink(package.name, "numpy", ()),
        )
        for path in (needed or old)[:1]
    ]
