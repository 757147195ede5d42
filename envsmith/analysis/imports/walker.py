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
from envsmith.analysis.imports.missing_names import MissingNames
from envsmith.analysis.imports.namespaces import Namespaces, parse_statement
from envsmith.analysis.imports.outline import Step
from envsmith.analysis.imports.target_answers import target_answers
from envsmith.analysis.imports.values import (
    Binding,
    Block,
    CannotTellError,
    CodePlace,
    Imported,
    Module,
    SimulatedError,
    StdlibName,
)


@dataclass(frozen=True)
class _Context:
    module: Module
    # Whether these steps surely run.
    is_certain: bool = True
    # In a `try`, a step that might raise makes those after it uncertain.
    is_guarded: bool = False
    # The error whose `except` block these steps are.
    handling: SimulatedError | None = None
    # The conditions of the `if`s around them.
    tests: tuple[str, ...] = ()


class Walker:
    """Runs outlines. Each step's method returns whether the step is known to raise nothing."""

    def __init__(
        self, finder: Finder, interpreter: Interpreter, side_effects: Iterable[str] = ()
    ) -> None:
        """`side_effects` are those of the code that will do the importing, as in an outline."""
        self._finder, self._python = finder, interpreter.target.python
        missing_names = MissingNames(finder, interpreter.facts.listed)
        self.importer = importer = Importer(
            finder, interpreter, missing_names, self._execute, side_effects
        )
        self.modules, self.load = importer.modules, importer.load
        effects = importer.side_effects
        known = target_answers(finder, interpreter.target, importer.can_import, effects)
        self.names = Namespaces(finder, self.modules, self.load, known, missing_names, effects)
        # The modelled names and their modules, which the standard library is known to have.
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
        """Import what a lazy module would for a name that needs no optional package."""
        loaded = self.load(module)
        if isinstance(loaded, Module):
            self._resolve_lazily(loaded, name, may_be_optional=False)

    def run_script(
        self, location: Location, steps: Sequence[Step]
    ) -> Iterator[tuple[Step, SimulatedError]]:
        """The error of each top-level step, going on after it as if it had been fixed."""
        context = _Context(Module("__main__", location))
        with self.importer.running(context.module):
            for step in steps:
                for part in _one_name_each(step):
                    try:
                        self._run([part], context)
                    except SimulatedError as error:
                        self._run([part], replace(context, is_certain=False))
                        yield step, error

    def _execute(self, module: Module, steps: Sequence[Step]) -> None:
        self._run(steps, _Context(module))

    def _run(self, steps: Sequence[Step], context: _Context) -> bool:
        """Whether the steps are known to have raised nothing."""
        all_sure = True
        for step in steps:
            try:
                is_sure = self._handlers[step[0]](step, context)
            except SimulatedError as error:
                raise _with_frame(error, context.module, step[1]) from None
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
        is_visible = loaded is not None and _has_visible_code(loaded)
        if context.module.name == "__main__" and not is_visible:
            context = replace(context, is_certain=False)
        top = name.partition(".")[0]
        self._record(step, {alias or top: Imported(name if alias else top)}, context)
        if isinstance(loaded, StdlibName) and name != top:
            return name in self._modelled  # Not every standard submodule is known.
        return is_visible

    def _from(self, step: Step, context: _Context) -> bool:
        _, _, relative, level, names = step
        name = context.module.absolute(relative, level)
        if level and context.module.name == "__main__":
            context = replace(context, is_certain=False)
        is_sure = context.is_certain
        if context.is_certain and name:
            source = self.load(name)
            if context.is_guarded or self._matters(source, context):
                for taken, _ in names:
                    is_sure &= self._take(source, taken, context)
        bound: dict[str, Binding] = {alias: Imported(name, taken) for taken, alias in names}
        self._record(step, name if "*" in bound else bound, context)
        return is_sure

    def _matters(self, source: Module | StdlibName, context: _Context) -> bool:
        """Whether taking a name from it could import anything, or find an error to report."""
        if isinstance(source, StdlibName) or source.location is None:
            return isinstance(source, StdlibName)
        return source.location.is_package or source.owner != context.module.owner

    def _take(self, source: Module | StdlibName, name: str, context: _Context) -> bool:
        dotted = f"{source.name}.{name}"
        if isinstance(source, StdlibName):
            self._require_standard(source.name, name, "ImportError")
            return dotted in self._modelled
        if name == "*" or source.location is None:
            return _has_visible_code(source)
        bound = self.names.binding(source, name)
        if bound is None and source.location.is_package and self._finder.find(dotted):
            return _has_visible_code(self.load(dotted))
        if bound is None or not bound.is_certain:
            self._require(source, name, "ImportError", context)
        return bound is not None and bound.is_certain

    def _require(self, source: Module, name: str, kind: str, context: _Context) -> None:
        user = context.module.location
        assert user
        is_bound = name in source.latest
        if is_bound or self._resolve_lazily(source, name) or source.owner == user.distribution.name:
            return
        if self.names.has(source, name, user.distribution) is False:
            raise _lacking(kind, source.name, name, source.owner)

    def _require_standard(self, module: str, name: str, kind: str) -> None:
        if self.importer.lacks_standard(f"{module}.{name}"):
            raise _lacking(kind, module, name, None)

    def _resolve_lazily(self, module: Module, name: str, *, may_be_optional: bool = True) -> bool:
        origin, seen = self.names.missing_names.lazy_origin(module, name), set()
        is_lazy = origin is not None
        while origin and origin.name and origin not in seen:
            seen.add(origin)
            try:
                source = self.load(origin.module)
            except SimulatedError as error:
                # For an optional package that is not installed, the table has a placeholder.
                if error.provider is None and may_be_optional:
                    break
                raise
            if isinstance(source, StdlibName) or self.names.binding(source, origin.name):
                break
            origin = self.names.missing_names.lazy_origin(source, origin.name)
        return is_lazy

    def _use(self, step: Step, context: _Context) -> bool:
        _, _, root, attributes = step
        bound = self.names.binding(context.module, root) if context.is_certain else None
        holder = self._module_of(bound.to) if bound and bound.is_certain else None
        if bound and holder is None and isinstance(bound.to, Imported) and not bound.to.name:
            module = bound.to.module
            for name in attributes:
                self._require_standard(module, name, "AttributeError")
                module += f".{name}"
        for name in attributes:
            if holder is None:
                break
            bound = self.names.binding(holder, name)
            submodule = self.modules.get(f"{holder.name}.{name}")
            if (bound is None or not bound.is_certain) and submodule is None:
                self._require(holder, name, "AttributeError", context)
            holder = self._module_of(bound.to) if bound else submodule
        return True  # In a `try`, the statement's RISK step follows.

    def _module_of(self, binding: Binding) -> Module | None:
        if not isinstance(binding, Imported):
            return None
        source = self.modules.get(binding.module)
        if binding.name is None or source is None:
            return source
        other = self.names.binding(source, binding.name)
        if other is None or other.to == binding:
            return self.modules.get(f"{binding.module}.{binding.name}")
        is_module = other.is_certain and isinstance(other.to, Imported) and other.to.name is None
        return self._module_of(other.to) if is_module else None

    def _if(self, step: Step, context: _Context) -> bool:
        _, line, test, body, orelse = step
        truth = None
        if context.is_certain and isinstance(node := parse_statement(test), ast.Expr):
            with self.importer.guard(), contextlib.suppress(SimulatedError):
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
        except SimulatedError as error:
            for caught, steps in handlers:
                is_sure, rest = error.caught_by(caught), steps
                if is_sure is not False:
                    break
            else:
                raise
            after = replace(context, handling=error)
        else:
            # These handlers wait for a library that does not load, which no source shows.
            if any("OSError" in caught or "RuntimeError" in caught for caught, _ in handlers):
                is_sure = False
        if not is_sure:
            rest = (*(inner for _, steps in handlers for inner in steps), *orelse)
            after = replace(context, is_certain=False)
        return all([self._run(rest, after), self._run(final, context), is_sure])

    def _risk(self, step: Step, context: _Context) -> bool:
        _, line, span = step
        location = context.module.location
        if not (context.is_certain and context.is_guarded and span and location):
            return False
        node, evaluator = parse_statement(location.statement(span)), Evaluator(self.names)
        try:
            evaluator.run([node] if node else [], Scope(context.module, line))
        except CannotTellError:
            return False
        except SimulatedError:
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
        if context.tests:
            message += f" (as {' and '.join(context.tests)})"
        raise SimulatedError(kind, message, is_reportable=is_reportable)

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


def _lacking(kind: str, module: str, name: str, provider: str | None) -> SimulatedError:
    message = (
        f"cannot import name {name!r} from {module!r}"
        if kind == "ImportError"
        else f"module {module!r} has no attribute {name!r}"
    )
    return SimulatedError(kind, message, module, name, provider)


def _has_visible_code(module: Module | StdlibName) -> bool:
    return isinstance(module, StdlibName) or module.location is not None


def _with_frame(error: SimulatedError, module: Module, line: int) -> SimulatedError:
    """The error, with this module in its traceback."""
    assert module.location
    place = CodePlace(module.owner, module.location.path, line)
    last = error.traceback[-1] if error.traceback else None
    if last and (last.owner, last.path) == (place.owner, place.path):
        return error
    return replace(error, traceback=(*error.traceback, place))


def _one_name_each(step: Step) -> list[Step]:
    return [(*step[:4], (pair,)) for pair in step[4]] if step[0] == kinds.FROM else [step]
