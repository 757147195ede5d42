"""The import check: do the requested packages, and the user's code, find every name they take?"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from envsmith.analysis.collisions import STRAY_FOLDERS
from envsmith.analysis.imports import outline
from envsmith.analysis.imports.finder import Finder, Location, holds_module
from envsmith.analysis.imports.importer import Interpreter
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.parsing import UNPARSABLE, decode
from envsmith.analysis.imports.user_code import USER_CODE, UserCode
from envsmith.analysis.imports.values import FaultError
from envsmith.analysis.imports.walker import Walker
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site
from envsmith.analysis.sdists import MODULE_NAMES
from envsmith.compat.matrix import Matrix
from envsmith.findings import BrokenLink, Finding, Severity, finding

_MOST_MODULES_OF_A_PACKAGE = 3


@dataclass
class ImportReport:
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # What an import loads with no `try` around it: compiled modules, and packages.
    libraries: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    # Compiled modules whose failure is caught.
    optional_libraries: set[str] = field(default_factory=set)


class ImportCheck:
    def __init__(self, site: Site, conditions: Conditions, matrix: Matrix) -> None:
        self._site, self._conditions, self._matrix = site, conditions, matrix
        lore = matrix.imports
        python = conditions.target.python
        self._code = UserCode(conditions.code) if conditions.code else None
        self._script = ""
        self._cut_short: list[str] = []
        self._finder = Finder(list(site.packages.values()), python)
        interpreter = Interpreter(
            python,
            conditions.target.machine,
            lore.standard_modules(python),
            lore.not_on_linux,
            lore.listed,
            self._may_appear,
            self._is_beside_script,
        )
        self.walker = Walker(self._finder, interpreter, self._code.changes if self._code else ())

    def run(self) -> ImportReport:
        report = ImportReport()
        # Every package that imports a faulty one meets its fault. The nearest is the clearest.
        faults: dict[object, tuple[FaultError, str]] = {}
        for statement, fault in self._package_faults():
            key = (fault.message, fault.trail[:1])
            if key not in faults or len(fault.trail) < len(faults[key][0].trail):
                faults[key] = fault, statement
        report.findings += [self._describe(*found) for found in faults.values()]
        modules = self.walker.modules.values()
        for module in modules:
            is_optional = module.name in self.walker.importer.optional
            if module.location and module.location.kind == "compiled":
                (report.optional_libraries if is_optional else report.libraries).add(
                    module.location.path
                )
            if module.owner and not is_optional:
                report.packages.add(module.owner)
        if self._code:
            self._check_code(self._code, report, set(faults))
        report.unchecked += self._cut_short + [
            f"{m.location.path} of {m.owner}: too large, or too new for this Python to parse"
            for m in modules
            if m.location and m.location.kind == "source" and m.location.outline is None
        ]
        return report

    def _package_faults(self) -> Iterator[tuple[str, FaultError]]:
        # Extensions expect torch to have been imported.
        for name in sorted(self._conditions.requested, key=lambda name: (name != "torch", name)):
            package = self._site.packages.get(name)
            for module in self.modules_of(package) if package else ():
                attempts = {f"import {module}": partial(self.walker.load, module)}
                for entry, needs in self._lazy_names(module).items():
                    if self._site.packages.keys() >= set(needs):
                        attempt = partial(self.walker.load_name, module, entry)
                        attempts[f"from {module} import {entry}"] = attempt  # type: ignore[assignment]
                for statement, load in attempts.items():
                    try:
                        load()
                    except RecursionError:
                        self._cut_short.append(f"`{statement}`: it is nested too deeply to follow")
                    except FaultError as fault:
                        if fault.is_reportable and fault.trail:
                            yield statement, fault
                        elif fault.trail:
                            _, path, line = fault.trail[0]
                            self._cut_short.append(
                                f"`{statement}` beyond {path}:{line}, which may raise {fault.kind}"
                            )

    def _lazy_names(self, module: str) -> Mapping[str, Sequence[str]]:
        name = self._matrix.package_of(module) or module.replace("_", "-")
        return self._matrix.profile(name).lazy_names

    def modules_of(self, package: PackageFiles) -> list[str]:
        """The one that is named after it; else the few public ones that it has."""
        located = {top: self._finder.find(top) for top in package.top_level if top.isidentifier()}
        tops = sorted(
            top
            for top, location in located.items()
            if location and location.distribution is package and location.kind != "namespace"
        )
        named = [top for top in tops if top.lower() == package.name.replace("-", "_")]
        public = [top for top in tops if top not in STRAY_FOLDERS and not top.startswith("_")]
        return named or (public if len(public) <= _MOST_MODULES_OF_A_PACKAGE else [])

    def _may_appear(self, module: str) -> bool:
        packages = self._site.packages
        if module in self._site.other_modules or (self._code and self._code.has_anywhere(module)):
            return True
        if any(module in (name.replace("-", "_"), *name.split("-")) for name in self._site.unread):
            return True
        is_made_at_startup = module in self._matrix.imports.made_at_startup
        if is_made_at_startup and self._matrix.package_of(module) in packages:
            return True
        return any(
            module in (package.name.replace("-", "_"), *package.text(MODULE_NAMES).split())
            if package.is_source
            else package.has_path_file and holds_module(package, module)
            for package in packages.values()
        )

    def _is_beside_script(self, module: str) -> bool:
        return self._code is not None and self._code.has_beside(self._script, module)

    def _check_code(self, code: UserCode, report: ImportReport, said: set[object]) -> None:
        for path in code.files:
            try:
                steps = outline.outline(decode(code.read(path)), whole=True).steps
            except UNPARSABLE as error:
                report.unchecked.append(f"{code.shown(path)}: cannot be parsed ({error})")
                continue
            self._script = path
            for step, fault in self.walker.run_script(Location(code, path, "source"), steps):
                key = (fault.message, fault.trail[:1])
                if not fault.is_reportable or key in said:
                    continue
                said.add(key)
                found = self._describe(fault, None)
                if doubt := _doubt_about(step, fault, code, path):
                    found = replace(found, severity="warning", message=f"{found.message}, {doubt}")
                report.findings.append(found)

    def _describe(self, fault: FaultError, statement: str | None) -> Finding:
        packages, code = self._site.packages, self._code

        def shown(owner: str | None, path: str) -> str:
            return code.shown(path) if code and owner == USER_CODE else path

        user, path, line = fault.trail[0]
        path = shown(user, path)
        place = f"{path}:{line}" + (f" of {packages[user]}" if user and user in packages else "")
        supplier = fault.supplier or self._matrix.package_of(fault.module or "")
        providers, fix = [supplier], None
        lacked = f"{fault.module}.{fault.name}" if fault.name else fault.module
        severity: Severity = "error"
        if fault.module is None:
            message = f"{place} raises {fault.kind}: {' '.join(fault.message.split())}"
            words = set(re.findall(r"\w+", fault.message.lower()))
            named = [name for name, p in packages.items() if p.top_level & words - STRAY_FOLDERS]
            providers += [name for name in named if name != user]
        elif supplier and supplier in packages:
            message = f"{place} needs {lacked}, which {packages[supplier]} does not have"
        else:
            message = f"{place} imports {fault.module}, which no package supplies"
            absent = supplier or f"the package that supplies {fault.module}"
            fix = f"Add {absent} to the requirements."
            if self._site.unread:
                message, severity = f"{message}, unless one that was not read does", "warning"
        link = BrokenLink(
            user if user in packages else None,
            next((name for name in providers if name in packages), None),
            (lacked or fault.message, fault.kind),
        )
        return finding(
            "package-api-mismatch",
            f"`{statement}` fails: {message}" if statement else message,
            severity=severity,
            fix=fix,
            packages=[
                name for name in dict.fromkeys([user, *providers]) if name and name in packages
            ],
            file=path,
            evidence=[
                *(f"{shown(owner, path)}:{line}" for owner, path, line in reversed(fault.trail)),
                f"{fault.kind}: {fault.message}",
            ],
            link=link,
        )


def _doubt_about(step: Step, fault: FaultError, code: UserCode, path: str) -> str | None:
    if step[0] == outline.FUNCTION:
        return "if that function is called"
    if step[0] == outline.IF and "__main__" in step[2] and code.is_imported(path):
        return "if that file is run as a script"
    if code.edits_path and fault.module and fault.supplier is None:
        return "unless it is in a folder that your code puts on sys.path"
    return None
