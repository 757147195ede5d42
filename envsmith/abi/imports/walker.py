"""Follow an import through every module that it is sure to execute."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envsmith.abi.imports import outline as kinds
from envsmith.abi.imports.absence import Absence
from envsmith.abi.imports.evaluator import Evaluator, Scope
from envsmith.abi.imports.finder import Distribution, Finder, Location, holds_module
from envsmith.abi.imports.models import models
from envsmith.abi.imports.namespaces import Namespaces, parse_statement
from envsmith.abi.imports.outline import Step
from envsmith.abi.imports.values import (
    Binding,
    Block,
    CannotTellError,
    External,
    FaultError,
    Imported,
    Module,
    Place,
)
from envsmith.target import Release

_DEEPEST_IMPORT = 100


@dataclass(frozen=True)
class Interpreter:
    python: Release
    machine: str
    standard_modules: Collection[str]
    # In the standard library, but not on Linux.
    foreign_modules: Collection[str]
    # Modules whose sources list the names that compiled code adds, but for those of the pattern.
    listed_modules: Mapping[str, str]
    # Whether a top-level module that no file supplies may come from somewhere else.
    may_appear: Callable[[str], bool]
    # Whether the script that is being run has a module of this name beside it.
    is_beside_script: Callable[[str], bool]


@dataclass(frozen=True)
class _Context:
    module: Module
    # Whether these steps surely run.
    is_certain: bool = True
    # In a `try`, a step that might raise makes those after it uncertain.
    is_guarded: bool = False
    handling: FaultError | None = None
    tests: tuple[str, ...] = ()


class Walker:
    def __init__(
        self, finder: Finder, interpreter: Interpreter, changes: Iterable[str] = ()
    ) -> None:
        """`changes` are those of the code that will do the importing, as in an outline."""
        self._changes = set(changes)
        self._finder, self._interpreter = finder, interpreter
        self.modules: dict[str, Module] = {}
        self._running: list[Module] = []
        # Modules whose failure to load would be caught by a `try` around their import.
        self.optional: set[str] = set()
        self._guards = 0
        known = models(
            finder, interpreter.python, interpreter.machine, self._can_import, self._changes
        )
        self.names = Namespaces(
            finder,
            self.modules,
            self.load,
            known,
            Absence(finder, interpreter.listed_modules),
            self._changes,
        )
        self._modelled = {m.rsplit(".", up)[0] for m in self.names.models for up in range(3)}
        # The packages that have edited sys.path, and so may have copies of others of their own.
        self._path_editors: set[Distribution] = set()
        self._handlers: dict[int, Callable[[Step, _Context], bool]] = {
            kinds.IMPORT: self._import,
            kinds.FROM: self._from,
            kinds.USE: self._use,
            kinds.BIND: self._bind,
            kinds.IF: self._if,
            kinds.TRY: self._try,
            kinds.RISK: self._risk,
            kinds.RAISE: self._raise,
            kinds.MAYBE: self._maybe,
            kinds.TYPING: lambda step, context: True,
            kinds.ANNOTATION: self._annotation,
            kinds.CLASS: self._nested,
            kinds.FUNCTION: self._nested,
        }

    def load(self, name: str) -> Module | External:
        """Import a module. Raises FaultError where Python would raise."""
        is_from_script = self._running and self._running[-1].name == "__main__"
        if is_from_script and self._interpreter.is_beside_script(name.partition(".")[0]):
            return Module(name, None)
        if name not in self.modules:
            parent_name, _, last = name.rpartition(".")
            parent = self.load(parent_name) if parent_name else None
            if isinstance(parent, External) or self._is_standard(name):
                return External(name)
            if name not in self.modules:
                self._execute(Module(name, self._locate(name, parent, last)))
        module = self.modules[name]
        if not self._guards:
            self.optional.discard(name)
        if module.fault:
            raise module.fault
        return module

    def load_name(self, module: str, name: str) -> None:
        """Import what a lazy module would for this name."""
        loaded = self.load(module)
        if isinstance(loaded, Module):
            self._resolve_lazily(loaded, name)

    def run_script(
        self, location: Location, steps: Sequence[Step]
    ) -> Iterator[tuple[Step, FaultError]]:
        """The fault of each top-level step, going on after it as if it had been mended."""
        context = _Context(Module("__main__", location))
        self._running.append(context.module)
        try:
            for step in steps:
                for part in _one_name_each(step):
                    try:
                        self._run([part], context)
                    except FaultError as fault:
                        self._run([part], replace(context, is_certain=False))
                        yield step, fault
        finally:
            self._running.pop()

    def _is_standard(self, name: str) -> bool:
        if name in self._interpreter.foreign_modules:
            raise FaultError("ModuleNotFoundError", is_reportable=False)
        return name in self._interpreter.standard_modules

    def _can_import(self, name: str) -> bool | None:
        top = name.partition(".")[0]
        if self._finder.find(name) or name in self._interpreter.standard_modules:
            return True
        return None if top != name or self._may_appear(top) else False

    def _locate(self, name: str, parent: Module | None, last: str) -> Location | None:
        user = self._running[-1] if self._running else Module("", None)
        location = self._finder.find(name) if parent is None or parent.location else None
        if location or name in self._changes:
            return location
        if parent is None and self._may_appear(name):
            return None
        if parent is not None:
            parts = parent.name.split(".")
            ancestors = [self.modules[".".join(parts[: n + 1])] for n in range(len(parts))]
            is_own = parent.owner == user.owner  # A file that its build makes, or an alias.
            if is_own or not self.names.absence.lacks_submodule(ancestors, last, user):
                return None
        supplier = parent.owner if parent else None
        raise FaultError("ModuleNotFoundError", f"No module named {name!r}", name, None, supplier)

    def _may_appear(self, name: str) -> bool:
        if self._interpreter.may_appear(name):
            return True
        return name in self._changes or any(holds_module(e, name) for e in self._path_editors)

    def _execute(self, module: Module) -> None:
        self.modules[module.name] = module
        if self._guards:
            self.optional.add(module.name)
        outline = module.location.outline if module.location else None
        if outline is None or len(self._running) > _DEEPEST_IMPORT:
            return
        self._changes |= outline.changes
        if module.location and "extends-path" in outline.tricks:
            self._path_editors.add(module.location.distribution)
        self._running.append(module)
        try:
            self._run(outline.steps, _Context(module))
        except FaultError as fault:
            module.fault = fault
        finally:
            self._running.pop()

    def _run(self, steps: Sequence[Step], context: _Context) -> bool:
        """Whether the steps are known to have raised nothing."""
        all_sure = True
        for step in steps:
            try:
                is_sure = self._handlers[step[0]](step, context)
            except FaultError as fault:
                raise _passing(fault, context.module, step[1]) from None
            if not is_sure and context.is_guarded and all_sure:
                context = replace(context, is_certain=False)
            all_sure = all_sure and is_sure
        return all_sure

    def _record(self, step: Step, names: dict[str, Binding] | str, context: _Context) -> None:
        context.module.add(Block(step[1], names, context.is_certain))

    def _bind(self, step: Step, context: _Context) -> bool:
        self._record(step, step[2], context)
        return True

    def _import(self, step: Step, context: _Context) -> bool:
        _, _, name, alias = step
        loaded = self.load(name) if context.is_certain else None
        # Which submodules the standard library has is not known.
        is_sure = loaded is not None and _is_seen(loaded)
        is_sure &= not isinstance(loaded, External) or "." not in name or name in self._modelled
        if context.module.name == "__main__" and not (loaded is not None and _is_seen(loaded)):
            context = replace(context, is_certain=False)
        top = name.partition(".")[0]
        self._record(step, {alias or top: Imported(name if alias else top)}, context)
        return is_sure

    def _from(self, step: Step, context: _Context) -> bool:
        _, _, relative, level, names = step
        name = context.module.absolute(relative, level)
        if level and context.module.name == "__main__":
            context = replace(context, is_certain=False)
        is_sure = context.is_certain
        if context.is_certain and name:
            source = self.load(name)
            for taken, _ in names:
                is_sure = self._take(source, taken, context) and is_sure
        bound: dict[str, Binding] = {alias: Imported(name, taken) for taken, alias in names}
        self._record(step, name if "*" in bound else bound, context)
        return is_sure

    def _take(self, source: Module | External, name: str, context: _Context) -> bool:
        dotted = f"{source.name}.{name}"
        if isinstance(source, External):
            return dotted in self._modelled
        if name == "*" or source.location is None:
            return _is_seen(source)
        bound = self.names.binding(source, name)
        if bound is None and source.location.is_package and self._finder.find(dotted):
            return _is_seen(self.load(dotted))
        if bound is None or not bound[1]:
            self._require(source, name, "ImportError", context)
        return bound is not None and bound[1]

    def _require(self, source: Module, name: str, kind: str, context: _Context) -> None:
        user = context.module.location
        assert user
        is_bound = name in source.latest
        if is_bound or self._resolve_lazily(source, name) or source.owner == user.distribution.name:
            return
        if self.names.has(source, name, user.distribution) is False:
            message = (
                f"cannot import name {name!r} from {source.name!r}"
                if kind == "ImportError"
                else f"module {source.name!r} has no attribute {name!r}"
            )
            raise FaultError(kind, message, source.name, name, source.owner)

    def _resolve_lazily(self, module: Module, name: str) -> bool:
        origin, seen = self.names.absence.lazy_origin(module, name), set()
        is_lazy = origin is not None
        while origin and origin.name and origin not in seen:
            seen.add(origin)
            try:
                source = self.load(origin.module)
            except FaultError as fault:
                # For an optional package that is not installed, the table has a placeholder.
                if fault.supplier is None:
                    break
                raise
            if isinstance(source, External) or self.names.binding(source, origin.name):
                break
            origin = self.names.absence.lazy_origin(source, origin.name)
        return is_lazy

    def _use(self, step: Step, context: _Context) -> bool:
        _, _, root, attributes = step
        bound = self.names.binding(context.module, root) if context.is_certain else None
        holder = self._module_of(bound[0]) if bound and bound[1] else None
        for name in attributes:
            if holder is None:
                break
            bound = self.names.binding(holder, name)
            submodule = self.modules.get(f"{holder.name}.{name}")
            if (bound is None or not bound[1]) and submodule is None:
                self._require(holder, name, "AttributeError", context)
            holder = self._module_of(bound[0]) if bound else submodule
        return True  # In a `try`, the statement's RISK step follows.

    def _module_of(self, binding: Binding) -> Module | None:
        if not isinstance(binding, Imported):
            return None
        source = self.modules.get(binding.module)
        if binding.name is None or source is None:
            return source
        other = self.names.binding(source, binding.name)
        if other is None or other[0] == binding:
            return self.modules.get(f"{binding.module}.{binding.name}")
        is_module = other[1] and isinstance(other[0], Imported) and other[0].name is None
        return self._module_of(other[0]) if is_module else None

    def _if(self, step: Step, context: _Context) -> bool:
        _, line, test, body, orelse = step
        node, truth = parse_statement(test) if context.is_certain else None, None
        if isinstance(node, ast.Expr):
            with self._guard(), contextlib.suppress(FaultError):
                truth = Evaluator(self.names).truth(node.value, Scope(context.module, line))
        if truth is None:
            self._run((*body, *orelse), replace(context, is_certain=False))
            return False
        return self._run(body if truth else orelse, replace(context, tests=(*context.tests, test)))

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        self._guards += 1
        try:
            yield
        finally:
            self._guards -= 1

    def _try(self, step: Step, context: _Context) -> bool:
        _, _, body, handlers, orelse, final = step
        inside = replace(context, is_guarded=context.is_guarded or bool(handlers))
        rest, after = orelse, context
        try:
            with self._guard():
                is_sure: bool | None = self._run(body, inside) or not handlers
        except FaultError as fault:
            answers = ((fault.caught_by(caught), steps) for caught, steps in handlers)
            is_sure, rest = next((a for a in answers if a[0] is not False), (False, ()))
            if is_sure is False:
                raise
            after = replace(context, handling=fault)
        else:
            # These handlers wait for a library that does not load, which no source shows.
            is_sure = is_sure and not any(
                {"OSError", "RuntimeError"} & set(caught) for caught, _ in handlers
            )
        if not is_sure:
            rest = (*(inner for _, steps in handlers for inner in steps), *orelse)
            after = replace(context, is_certain=False)
        return all([self._run(rest, after), self._run(final, context), is_sure])

    def _risk(self, step: Step, context: _Context) -> bool:
        location = context.module.location
        if not (context.is_certain and context.is_guarded and step[2] and location):
            return False
        node, evaluator = parse_statement(location.statement(step[2])), Evaluator(self.names)
        try:
            evaluator.run([node] if node else [], Scope(context.module, step[1]))
        except CannotTellError:
            return False
        except FaultError:
            if evaluator.doubts:
                return False
            raise
        return node is not None and not evaluator.doubts

    def _raise(self, step: Step, context: _Context) -> bool:
        _, _, kind, message = step
        if not context.is_certain:
            return False
        if context.handling:
            raise replace(context.handling, kind=kind or context.handling.kind)
        # A script that stops itself wants an argument or a setting, not another package.
        is_about_packages = bool(context.tests) or kind in ("ImportError", "ModuleNotFoundError")
        is_reportable = is_about_packages and context.module.name != "__main__"
        test = " and ".join(context.tests)
        raise FaultError(
            kind, f"{message} (as {test})" if test else message, is_reportable=is_reportable
        )

    def _annotation(self, step: Step, context: _Context) -> bool:
        return self._interpreter.python >= (3, 14) or self._run(step[2], context)

    def _maybe(self, step: Step, context: _Context) -> bool:
        return self._run(step[2], replace(context, is_certain=False))

    def _nested(self, step: Step, context: _Context) -> bool:
        outside = len(context.module.blocks)
        try:
            return self._run(step[2], context)
        finally:
            context.module.keep_only(outside)


def _is_seen(module: Module | External) -> bool:
    return isinstance(module, External) or module.location is not None


def _passing(fault: FaultError, module: Module, line: int) -> FaultError:
    """The fault, with this module on its trail."""
    assert module.location
    if fault.trail and fault.trail[-1][:2] == (module.owner, module.location.path):
        return fault
    return replace(fault, trail=(*fault.trail, Place(module.owner, module.location.path, line)))


def _one_name_each(step: Step) -> list[Step]:
    return [(*step[:4], (pair,)) for pair in step[4]] if step[0] == kinds.FROM else [step]
