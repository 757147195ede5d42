"""The import check: do the requested packages, and the user's code, find every name they take?"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from envsmith.analysis.collisions import STRAY_FOLDERS
from envsmith.analysis.imports import outline
from envsmith.analysis.imports.finder import Finder, Location, holds_module
from envsmith.analysis.imports.importer import Interpreter
from envsmith.analysis.imports.lookahead import Lookahead
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.standard_library import standard_library
from envsmith.analysis.imports.user_code import USER_CODE, UserCode
from envsmith.analysis.imports.values import Module, SimulatedError
from envsmith.analysis.imports.walker import Walker
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.package_set import Conditions, Site
from envsmith.analysis.sdists import MODULE_NAMES
from envsmith.compat.matrix import Matrix
from envsmith.findings import BrokenLink, Finding, Severity, finding
from envsmith.util.python_source import UNPARSABLE, decode

_log = logging.getLogger(__name__)
_MOST_MODULES_OF_A_PACKAGE = 3


@dataclass
class ImportReport:
    """The import check's findings, and what the imports load."""

    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # What an import loads with no `try` around it: compiled modules, and packages.
    libraries: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    # Those whose failure is caught.
    optional_libraries: set[str] = field(default_factory=set)
    optional_packages: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Attempt:
    """An import statement or a command, with the call that simulates it."""

    statement: str
    load: Callable[[], object]
    # Why its failure is only a warning.
    doubt: str = ""
    # Many a library has a command whose packages come only with an extra.
    may_need_an_extra: bool = False


class ImportCheck:
    """One run of the import check over a set of packages."""

    def __init__(
        self,
        site: Site,
        conditions: Conditions,
        matrix: Matrix,
        on_reach: Callable[[str], None] = lambda name: None,
    ) -> None:
        """`on_reach` is told at once of each package that those in use reach."""
        self._on_reach: Callable[[str], None] | None = on_reach
        self._site, self._conditions, self._matrix = site, conditions, matrix
        target = conditions.target
        self._code = UserCode(conditions.code) if conditions.code else None
        self._script = ""
        self._cut_short: list[str] = []
        self._finder = Finder(list(site.packages.values()), target.python)
        self._lookahead = Lookahead(self._finder)
        interpreter = Interpreter(
            target, matrix.imports, self._may_appear, self._is_beside_script, self._reached
        )
        self.walker = Walker(
            self._finder, interpreter, self._code.side_effects if self._code else ()
        )

    def run(self, only_listed: Sequence[PackageFiles] = ()) -> ImportReport:
        """`only_listed` are tried last, and give only warnings."""
        with self._lookahead:
            report = self._run(only_listed)
        # A search makes many walks, and the collector is slow to find that this one is over.
        self.walker.modules.clear()
        return report

    def _run(self, only_listed: Sequence[PackageFiles]) -> ImportReport:
        report, packages = ImportReport(), self._site.packages
        # Extensions expect torch to have been imported.
        names = sorted(
            packages.keys() & self._conditions.requested, key=lambda n: (n != "torch", n)
        )
        in_use = [packages[name] for name in names]
        reported: set[object] = set()
        attempts = [attempt for package in in_use for attempt in self._imports_of(package)]
        attempts += [attempt for package in in_use for attempt in self._scripts_of(package)]
        report.findings += self._findings(attempts, reported)
        modules = self.walker.modules.values()
        if self._code:
            self._check_code(self._code, report, reported)
        _log.debug("followed the imports through %d modules", len(modules))
        for module in modules:
            is_optional = module.name in self.walker.importer.optional
            if module.location and module.location.kind == "compiled":
                libraries = report.optional_libraries if is_optional else report.libraries
                libraries.add(module.location.path)
            if module.owner and module.location and module.location.kind != "namespace":
                (report.optional_packages if is_optional else report.packages).add(module.owner)
        self._on_reach = None
        attempts = [
            replace(attempt, doubt=f"but nothing was seen to import {package.name}")
            for package in only_listed
            for attempt in self._imports_of(package)
        ]
        report.findings += self._findings(attempts, reported)
        report.unchecked += self._cut_short + [
            f"{m.location.path} of {m.owner}: too large, or too new for this Python to parse"
            for m in modules
            if m.location and m.location.kind == "source" and m.outline is None
        ]
        return report

    def _reached(self, module: Module) -> None:
        if self._on_reach and module.owner:
            self._on_reach(module.owner)
        self._lookahead.reach(module)

    def _imports_of(self, package: PackageFiles) -> Iterator[_Attempt]:
        for module in self.modules_of(package):
            yield _Attempt(f"import {module}", partial(self.walker.load, module))
            for entry, needs in self._lazy_names(module).items():
                if self._site.packages.keys() >= set(needs):
                    load = partial(self.walker.load_name, module, entry)
                    yield _Attempt(f"from {module} import {entry}", load)

        profile = self._matrix.profile(package.name)
        # Where it has names to follow, they say what else each part needs.
        for module in () if profile.lazy_names else profile.lazy_modules:
            if self._finder.find(module):
                yield _Attempt(f"import {module}", partial(self.walker.load, module))

    def _scripts_of(self, package: PackageFiles) -> Iterator[_Attempt]:
        """A framework's command imports far more than its lazy top-level module does."""
        if package.name in self._matrix.default_stack:
            return  # They are libraries, whose commands a job can do without.
        own_names = {package.name, *package.top_level}
        has_one = len(set(package.scripts.values())) == 1
        has_extras = len(package.requirement_lines) > len(package.requires)
        for name, module in package.scripts.items():
            is_main = has_one or name.removesuffix("-cli") in own_names
            if is_main and self._finder.find(module):
                load = partial(self.walker.load, module)
                yield _Attempt(name, load, may_need_an_extra=has_extras)

    def _findings(self, attempts: Sequence[_Attempt], reported: set[object]) -> list[Finding]:
        """The errors that are not yet among those `reported`, to which they are added."""
        # Every package that imports a broken one meets its error. The nearest is the clearest.
        met = sorted(self._errors(attempts), key=lambda m: (bool(m[0].doubt), len(m[1].traceback)))
        nearest = {error.identity: (attempt, error) for attempt, error in reversed(met)}
        findings = []
        order = [attempt.statement for attempt in attempts]
        for attempt, error in sorted(nearest.values(), key=lambda m: order.index(m[0].statement)):
            if error.identity not in reported:
                found = self._describe(error, attempt.statement)
                findings.append(_doubted(found, attempt.doubt) if attempt.doubt else found)
        reported.update(nearest)
        return findings

    def _errors(self, attempts: Sequence[_Attempt]) -> Iterator[tuple[_Attempt, SimulatedError]]:
        for attempt in attempts:
            statement, doubt = attempt.statement, attempt.doubt
            try:
                attempt.load()
            except RecursionError:
                self._cut_short.append(f"`{statement}`: it is nested too deeply to follow")
            except SimulatedError as error:
                _log.debug("`%s` raises %s: %s", statement, error.kind, error.message)
                if attempt.may_need_an_extra and error.provider is None and not error.name:
                    doubt = "but that command may be optional"
                if error.is_reportable and error.traceback:
                    yield replace(attempt, doubt=doubt), error
                elif error.traceback:
                    _, path, line = error.traceback[0]
                    reason = f"`{statement}` beyond {path}:{line}, which may raise {error.kind}"
                    self._cut_short.append(reason)

    def _lazy_names(self, module: str) -> Mapping[str, Sequence[str]]:
        name = self._matrix.package_of(module) or module.replace("_", "-")
        return self._matrix.profile(name).lazy_names

    def modules_of(self, package: PackageFiles) -> list[str]:
        """The module that is named after the package; else its few public ones."""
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
        """Whether a top-level module that no file supplies may exist all the same."""
        packages = self._site.packages
        if module in self._site.other_modules or (self._code and self._code.has_anywhere(module)):
            return True
        unread = (*self._site.unread, *self._conditions.own)
        if any(module in (name.replace("-", "_"), *name.split("-")) for name in unread):
            return True
        is_made_at_startup = module in self._matrix.imports.made_at_startup
        if is_made_at_startup and self._matrix.package_of(module) in packages:
            return True
        # One package's .pth file may open a folder that others install into.
        opened = {word for package in packages.values() for word in package.path_file_words}
        return any(
            module in (package.name.replace("-", "_"), *package.text(MODULE_NAMES).split())
            if package.is_source
            else (package.path_file_words or opened & package.top_level)
            and holds_module(package, module)
            for package in packages.values()
        )

    def _is_beside_script(self, module: str) -> bool:
        return self._code is not None and self._code.has_beside(self._script, module)

    def _check_code(self, code: UserCode, report: ImportReport, reported: set[object]) -> None:
        for path in code.files:
            try:
                steps = outline.outline(decode(code.read(path)), whole=True).steps
            except UNPARSABLE as reason:
                report.unchecked.append(f"{code.shown(path)}: cannot be parsed ({reason})")
                continue
            self._script = path
            for step, error in self.walker.run_script(Location(code, path, "source"), steps):
                if not error.is_reportable or error.identity in reported:
                    continue
                reported.add(error.identity)
                found = self._describe(error, None)
                if doubt := _doubt_about(step, error, code, path):
                    found = _doubted(found, doubt)
                report.findings.append(found)

    def _describe(self, error: SimulatedError, statement: str | None) -> Finding:
        packages, code = self._site.packages, self._code

        def shown(owner: str | None, path: str) -> str:
            return code.shown(path) if code and owner == USER_CODE else path

        user, path, line = error.traceback[0]
        path = shown(user, path)
        place = f"{path}:{line}" + (f" of {packages[user]}" if user and user in packages else "")
        provider = error.provider or self._matrix.package_of(error.module or "")
        providers, fix = [provider], None
        lacked = f"{error.module}.{error.name}" if error.name else error.module
        severity: Severity = "error"
        cause, python = "package-api-mismatch", self._conditions.target.python
        # A package may supply a module that Python has dropped, and lack a part of it.
        pythons = None if error.provider else standard_library(python).lacks.get(lacked or "")
        if error.module is None:
            message = f"{place} raises {error.kind}: {' '.join(error.message.split())}"
            words = set(re.findall(r"\w+", error.message.lower()))
            named = [name for name, p in packages.items() if p.top_level & words - STRAY_FOLDERS]
            providers += [name for name in named if name != user]
        elif pythons:
            cause = "python-version-unsupported"
            message = f"{place} needs {lacked}, which Python {python} does not have"
            change = f"another release of {user}" if user in packages else "something else there"
            fix = f"Use Python{pythons}, or {change}."
            fix += f" Adding {provider} also supplies it." if provider else ""
        elif provider and provider in packages:
            message = f"{place} needs {lacked}, which {packages[provider]} does not have"
        else:
            message = f"{place} imports {error.module}, which no package supplies"
            absent = provider or f"the package that supplies {error.module}"
            fix = f"Add {absent} to the requirements."
        is_absent = error.module and not (error.provider or error.name or provider in packages)
        if is_absent and self._site.unread and not (pythons and "." in str(error.module)):
            message, severity = f"{message}, unless a package that was not read has it", "warning"
        link = BrokenLink(
            user if user in packages else None,
            next((name for name in providers if name in packages), None),
            (lacked or error.message, error.kind),
            error.module if error.module and not (error.provider or error.name) else None,
        )
        return finding(
            cause,
            f"`{statement}` fails: {message}" if statement else message,
            severity=severity,
            fix=fix,
            packages=[
                name for name in dict.fromkeys([user, *providers]) if name and name in packages
            ],
            file=path,
            evidence=[
                *(
                    f"{shown(owner, path)}:{line}"
                    for owner, path, line in reversed(error.traceback)
                ),
                f"{error.kind}: {error.message}",
            ],
            link=link,
        )


def _doubted(found: Finding, doubt: str) -> Finding:
    return replace(found, severity="warning", message=f"{found.message}, {doubt}")


def _doubt_about(step: Step, error: SimulatedError, code: UserCode, path: str) -> str | None:
    if step[0] == outline.FUNCTION:
        return "if that function is called"
    if step[0] == outline.IF and "__main__" in step[2] and code.is_imported(path):
        return "if that file is run as a script"
    if code.edits_path and error.module and error.provider is None and not error.name:
        return "unless it is in a folder that your code puts on sys.path"
    return None
