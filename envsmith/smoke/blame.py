"""Give each of the probe's problems a cause, and name the packages that disagree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envsmith.analysis.binary.symbols import demangle, nvidia_supplier, string_abi
from envsmith.findings import Finding, Severity, finding
from envsmith.model.error_causes import cause_in, missing_library_in, undefined_symbol_in
from envsmith.model.request import name_of
from envsmith.smoke.probe.outcome import Problem

_MILDER: dict[str, Severity] = {"warning": "warning", "note": "note"}


@dataclass(frozen=True)
class Installed:
    versions: Mapping[str, str]
    requires: Mapping[str, list[str]]
    torch_has_cxx11_abi: bool | None

    def named(self, package: str) -> str:
        return f"{package} {self.versions.get(package, '')}".strip()

    def torch_wanted_by(self, package: str) -> SpecifierSet | None:
        """The package's requirement on torch, if the installed torch does not meet it."""
        for text in self.requires.get(package, []):
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            is_on_torch = name_of(requirement) == "torch" and "torch" in self.versions
            versions = requirement.specifier
            if is_on_torch and not requirement.marker:
                return None if versions.contains(self.versions["torch"], True) else versions
        return None


def findings_for(problem: Problem, installed: Installed) -> Iterator[Finding]:
    severity = _MILDER.get(problem.severity, "error")
    cause = problem.cause or _recognise(problem)
    message, packages, evidence = problem.message, list(problem.packages), list(problem.evidence)
    owner = packages[0] if packages else None
    if cause == "not-simulated":  # Whatever the error says, it is no package's.
        yield finding(cause, message, severity=severity, evidence=evidence)
        return

    if symbol := undefined_symbol_in(problem.message):
        evidence = [symbol, *evidence]
        cause, supplier = _symbol_fault(symbol, cause, installed)
        user = f"{problem.file} of {installed.named(owner)}" if owner else problem.file
        message = f"{user} needs {demangle(symbol)}, which "
        message += f"{installed.named(supplier)} does not export" if supplier else "nothing exports"
        packages = list(dict.fromkeys(filter(None, [owner, supplier])))
    elif library := missing_library_in(problem.message):
        evidence = [library, *evidence]
        user = problem.file or (installed.named(owner) if owner else "the environment")
        message = f"{user} needs {library}, which the loader cannot find"

    # Whatever the loader tripped on first, a library built for another torch is the root.
    wanted = (
        installed.torch_wanted_by(owner) if owner and problem.file and not problem.cause else None
    )
    if owner and wanted is not None:
        root = (
            f"{installed.named(owner)} was built for torch{wanted}, not {installed.named('torch')}"
        )
        yield finding(
            "torch-abi-mismatch",
            f"{root}: {message}",
            severity=severity,
            fix=f"Run `envsmith lock --with {owner}` for a release that suits, then build.",
            packages=[owner, "torch"],
            file=problem.file,
            evidence=evidence,
        )
        if cause != "cuda-library-missing":
            return
    fix = None
    if cause == "package-api-mismatch" and len(packages) == 2:
        user, other = packages
        fix = (
            f"Replace {installed.named(user)} or {installed.named(other)} with a release from "
            "the other's time: `envsmith lock --with 'NAME<VERSION'` holds one back."
        )
    elif cause == "build-tool-missing" and owner and ("CUDA_HOME" in message or "nvcc" in message):
        fix = f"{installed.named(owner)} needs nvcc. Lock with --toolkit, or set CUDA_HOME."
    yield finding(
        cause,
        message,
        severity=severity,
        fix=fix,
        packages=packages,
        file=problem.file,
        evidence=evidence,
    )


def _recognise(problem: Problem) -> str:
    from_message = cause_in(problem.message)
    if from_message not in (None, "native-crash"):
        return from_message
    # A process that died may have said why first.
    from_log = cause_in("\n".join(problem.evidence))
    if from_message and from_log == "package-api-mismatch":  # Logs are full of caught ones.
        return from_message
    return from_log or from_message or "unknown"


def _symbol_fault(symbol: str, cause: str, installed: Installed) -> tuple[str, str | None]:
    """The cause of an undefined symbol, and the package that should have supplied it."""
    if cause == "torch-abi-mismatch":
        abi = string_abi(symbol)
        is_known = abi is not None and installed.torch_has_cxx11_abi is not None
        differs = is_known and (abi == "cxx11") != installed.torch_has_cxx11_abi
        return "cxx11-abi-mismatch" if differs else cause, "torch"
    family = nvidia_supplier(symbol)
    return cause, next((n for n in installed.versions if n.split("-cu1")[0] == family), None)
