"""A model of the import system: which module a name leads to, each executed once."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from envsmith.analysis.imports.finder import (
    Distribution,
    Finder,
    Location,
    bundles_module,
    holds_module,
    mentions,
)
from envsmith.analysis.imports.missing_names import MissingNames
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.standard_library import standard_library
from envsmith.analysis.imports.values import Module, SimulatedError, StdlibName
from envsmith.compat.check_data import ImportFacts
from envsmith.model.target import Target

_DEEPEST_IMPORT = 100


@dataclass(frozen=True)
class Interpreter:
    """The target's Python, and where else its modules may come from."""

    target: Target
    facts: ImportFacts
    # Whether a top-level module that no file supplies may come from somewhere else.
    may_appear: Callable[[str], bool]
    # Whether the script that is being run has a module of this name beside it.
    is_beside_script: Callable[[str], bool]
    # It is told of each module that has a file, before that is executed.
    on_reach: Callable[[Module], None]


class Importer:
    """The model's sys.modules, which has the walker run each module once."""

    def __init__(
        self,
        finder: Finder,
        interpreter: Interpreter,
        missing_names: MissingNames,
        run: Callable[[Module, Sequence[Step]], object],
        side_effects: Iterable[str],
    ) -> None:
        self._finder, self._interpreter = finder, interpreter
        self._missing_names, self._run = missing_names, run
        self._standard = standard_library(interpreter.target.python)
        self.modules: dict[str, Module] = {}
        # Those whose failure to load would be caught by a `try` around their import.
        self.optional: set[str] = set()
        # What the modules so far have set outside themselves, as in an outline.
        self.side_effects = set(side_effects)
        self._running: list[Module] = []
        self._guards = 0
        # The packages that have edited sys.path, and so may import their own copies of others.
        self._path_editors: set[Distribution] = set()

    def load(self, name: str) -> Module | StdlibName:
        """Import a module. Raises SimulatedError where Python would raise."""
        is_from_script = self._running and self._running[-1].name == "__main__"
        if is_from_script and self._interpreter.is_beside_script(name.partition(".")[0]):
            return Module(name, None)
        if name not in self.modules:
            parent_name, _, last = name.rpartition(".")
            parent = self.load(parent_name) if parent_name else None
            if isinstance(parent, StdlibName) and self.lacks_standard(name):
                message = f"No module named {name!r}"
                raise SimulatedError("ModuleNotFoundError", message, module=name)
            if isinstance(parent, StdlibName) or self._is_standard(name):
                return StdlibName(name)
            if name not in self.modules:
                self._execute(Module(name, self._locate(name, parent, last)))
        module = self.modules[name]
        if not self._guards:
            self.optional.discard(name)
        if module.error:
            raise module.error
        return module

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Whatever is first imported in here may fail without harm."""
        self._guards += 1
        try:
            yield
        finally:
            self._guards -= 1

    @contextlib.contextmanager
    def running(self, module: Module) -> Iterator[None]:
        self._running.append(module)
        try:
            yield
        finally:
            self._running.pop()

    def _is_standard(self, name: str) -> bool:
        if name in self._interpreter.facts.not_on_linux:
            raise SimulatedError("ModuleNotFoundError", is_reportable=False)
        return name in self._standard.modules

    def lacks_standard(self, dotted: str) -> bool:
        """Whether only other Pythons have this name, and nothing so far has put it in place."""
        # Under a guard it stays in doubt, which spares a search of the sources.
        if dotted not in self._standard.lacks or self._guards:
            return False
        *_, holder, name = dotted.split(".")
        patches = {dotted, f".{name}", f".{holder}.{name}", f".{holder}.*"}
        if not patches.isdisjoint(self.side_effects):
            return False
        # An outline has no assignments that are inside functions.
        users = {module.location.distribution for module in self._running if module.location}
        return not any(mentions(u, dotted, rf"\b{re.escape(dotted)}\s*=[^=]") for u in users)

    def can_import(self, name: str) -> bool | None:
        """None if that cannot be told."""
        top = name.partition(".")[0]
        is_standard = name in self._standard.modules
        is_standard &= name not in self._interpreter.facts.not_on_linux
        if self._finder.find(name) or is_standard:
            return True
        return None if top != name or self._may_appear(top) else False

    def _locate(self, name: str, parent: Module | None, last: str) -> Location | None:
        user = self._running[-1] if self._running else Module("", None)
        location = self._finder.find(name) if parent is None or parent.location else None
        if location or name in self.side_effects:
            return location
        if parent is None and self._may_appear(name):
            return None
        if name == "cython" and user.location and user.location.is_also_compiled:
            return None  # Only its compiler read that line.
        if parent is not None:
            parts = parent.name.split(".")
            ancestors = [self.modules[".".join(parts[: n + 1])] for n in range(len(parts))]
            is_own = parent.owner == user.owner  # A file that its build makes, or an alias.
            if is_own or not self._missing_names.lacks_submodule(ancestors, last, user):
                return None
        message, provider = f"No module named {name!r}", parent.owner if parent else None
        raise SimulatedError("ModuleNotFoundError", message, module=name, provider=provider)

    def _may_appear(self, name: str) -> bool:
        if self._interpreter.may_appear(name) or name in self.side_effects:
            return True
        # Other packages see only what it bundles, and not each of its files of that name.
        running = {module.location.distribution for module in self._running if module.location}
        return any(
            (holds_module if editor in running else bundles_module)(editor, name)
            for editor in self._path_editors
        )

    def _execute(self, module: Module) -> None:
        self.modules[module.name] = module
        if self._guards:
            self.optional.add(module.name)
        if module.location and module.location.kind != "namespace":
            self._interpreter.on_reach(module)
        outline = module.outline
        if outline is None or len(self._running) > _DEEPEST_IMPORT:
            return
        self.side_effects |= outline.side_effects
        if module.location and "extends-path" in outline.features:
            self._path_editors.add(module.location.distribution)
        try:
            with self.running(module):
                self._run(module, outline.steps)
        except SimulatedError as error:
            module.error = error
