"""Whether a package's libraries hold code that the target's GPUs can run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.version import Version

from envsmith.analysis.binary.fatbin import Coverage, GpuCode
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions
from envsmith.compat.matrix import Matrix
from envsmith.findings import Finding, Severity, finding
from envsmith.model.request import driver_meets, driver_text
from envsmith.model.target import Gpu

# Below the first share of its source files, an architecture is a leftover of some default.
_USABLE_SHARE, _UNREMARKABLE_SHARE = 0.1, 0.4


def _is_usable(coverage: Coverage) -> bool:
    return coverage.runnable >= _USABLE_SHARE * coverage.total


def _ptx_driver(coverage: Coverage, matrix: Matrix) -> Version | None:
    """The driver that can compile the PTX, if most of a library would run only that way."""
    if coverage.ptx is None or coverage.through_ptx <= coverage.native or not _is_usable(coverage):
        return None
    known = matrix.binaries.cuda_of_ptx
    cuda = known[max((v for v in known if v <= coverage.ptx), default=min(known))]
    released = matrix.driver_released_with
    return released[min((v for v in released if v >= cuda), default=max(released))]


def check_kernels(
    package: PackageFiles,
    code: Mapping[str, GpuCode],
    conditions: Conditions,
    matrix: Matrix,
    is_used: bool,
) -> Iterator[tuple[Finding, Version | None]]:
    """Each finding, with the minimum driver that it implies."""
    is_requested = package.name in {"torch", *conditions.requested}
    is_needed = is_requested and not matrix.profile(package.name).optional_kernels
    for gpu in conditions.target.gpus:
        coverages = {path: found.coverage(gpu.capability) for path, found in code.items()}
        main = max(code, key=lambda path: coverages[path].total, default="")
        for path, coverage in coverages.items():
            if not _is_usable(coverage):
                others_run = any(map(_is_usable, coverages.values()))
                is_core = (path == main and package.name == "torch") or not others_run
                yield _unsupported(package, path, code[path], gpu, is_needed, is_core), None
            elif driver := _ptx_driver(coverage, matrix):
                # Beside libraries with machine code for this GPU, it is likely for older ones.
                others_run = any(
                    _is_usable(other) and not _ptx_driver(other, matrix)
                    for other in coverages.values()
                )
                is_core = is_used and (package.name == "torch" or not others_run)
                found = _through_ptx(package, path, gpu, driver, conditions, is_core)
                yield found, driver if is_core else None
            elif coverage.runnable < _UNREMARKABLE_SHARE * coverage.total:
                message = (
                    f"only {coverage.runnable} of the {coverage.total} sets of kernels in {path} "
                    f"of {package} run on {gpu}"
                )
                yield _about(package, path, code[path], message, "warning"), None


def _about(
    package: PackageFiles, path: str, code: GpuCode, message: str, severity: Severity
) -> Finding:
    return finding(
        "gpu-arch-unsupported",
        message,
        severity=severity,
        fix=f"Use a release or build of {package.name} that has kernels for this GPU.",
        packages=[package.name],
        file=path,
        evidence=code.counts(),
    )


def _unsupported(
    package: PackageFiles, path: str, code: GpuCode, gpu: Gpu, is_needed: bool, is_core: bool
) -> Finding:
    coverage, names = code.coverage(gpu.capability), " ".join(code.counts())
    amount = f"only {coverage.runnable} of {coverage.total} sets of" if coverage.runnable else "no"
    message = f"{path} of {package} has {amount} kernels for {gpu}; it has {names}"
    # A library that is all for one generation is an option, which its package tests for.
    is_option = all(name.endswith(("a", "f")) for name in code.counts())
    severity: Severity = "error" if is_needed and not is_option else "warning"
    return _about(package, path, code, message, severity if is_core else "note")


def _through_ptx(
    package: PackageFiles,
    path: str,
    gpu: Gpu,
    minimum: Version,
    conditions: Conditions,
    is_core: bool,
) -> Finding:
    driver = conditions.driver
    message = (
        f"{path} of {package} has only PTX for {gpu}, which needs driver {driver_text(minimum)} "
        "or newer to compile, at the first launch"
    )
    severity: Severity = "warning" if driver is None else "note"
    if driver and not driver_meets(driver, minimum):
        message += f"; the target has {driver_text(driver)}"
        severity = "error" if is_core else "warning"
    cause = "driver-too-old" if severity == "error" else "ptx-only"
    fix = f"Use a driver that new, or a release of {package.name} with machine code for this GPU."
    return finding(cause, message, severity=severity, fix=fix, packages=[package.name], file=path)
