"""Follow an import through every module that it is sure to execute."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from envsmith.analysis.imports import outline as kinds
from envsmith.analysis.imports.evaluator import Evaluator, Scope
from envsmith.analysis.imports.finder import Finder, Location
from envsmith.analysis.imports.importer import Importer, Interpreter
from envsmith.analysis.imports.missing_names import Absence
from envsmith.analysis.imports.namespaces import Namespaces, parse_statement
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.target_answers import models
from envsmith.analysis.imports.values import (
    Binding,
    Block,
    CannotTellError,
    CodePlace,
    External,
    FaultError,
    Imported,
    Module,
)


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
        self._finder, self._python = finder, interpreter.python
        absence = Absence(finder, interpreter.listed_modules)
        self.importer = importer = Importer(finder, interpreter, absence, self._execute, changes)
        self.modules, self.load = importer.modules, importer.load
        known = models(
            finder, self._python, interpreter.machine, importer.can_import, importer.changes
        )
        self.names = Namespaces(finder, self.modules, self.load, known, absence, importer.changes)
        self._modelled = {m.rsplit(".", up)[0] for m in self.names.models for up in range(3)}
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
        with self.importer.running(context.module):
            for step in steps:
                for part in _one_name_each(step):
                    try:
                        self._run([part], context)
                    except FaultError as fault:
                        self._run([part], replace(context, is_certain=False))
                        yield step, fault

    def _execute(self, module: Module, steps: Sequence[Step]) -> None:
        self._run(steps, _Context(module))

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
            for taken, _ in names if context.is_guarded or self._matters(source, context) else ():
                is_sure = self._take(source, taken, context) and is_sure
        bound: dict[str, Binding] = {alias: Imported(name, taken) for taken, alias in names}
        self._record(step, name if "*" in bound else bound, context)
        return is_sure

    def _matters(self, source: Module | External, context: _Context) -> bool:
        """Whether taking a name from it could import anything, or find a fault to report."""
        if isinstance(source, External) or source.location is None:
            return False
        return source.location.is_package or source.owner != context.module.owner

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
            with self.importer.guard(), contextlib.suppress(FaultError):
                truth = Evaluator(self.names).truth(node.value, Scope(context.module, line))
        if truth is None:
            self._run((*body, *orelse), replace(context, is_certain=False))
            return False
        return self._run(body if truth else orelse, replace(context, tests=(*context.tests, test)))

    def _try(self, step: Step, context: _Context) -> bool:
        _, _, body, handlers, orelse, final = step
        inside = replace(context, is_guarded=context.is_guarded or bool(handlers))
        rest, after = orelse, context
        try:
            with self.importer.guard():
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
        return self._python >= (3, 14) or self._run(step[2], context)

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
    return replace(fault, trail=(*fault.trail, CodePlace(module.owner, module.location.path, line)))


def _one_name_each(step: Step) -> list[Step]:
    return [(*step[:4], (pair,)) for pair in step[4]] if step[0] == kinds.FROM else [step]
