"""Reduce a module to the steps that matter when it is imported.

A step is a tuple of plain values, so that it can be cached, and its first item is its kind:

    IMPORT  line, module, the name that it binds or None
    FROM    line, module, level, ((name, alias), ...)
    USE     line, a name that an import bound, the attributes taken from it
    BIND    line, {name: the span of the statement that gives its value, or None}
    IF      line, test, steps, steps
    TRY     line, steps, ((exception names, steps), ...), else steps, finally steps
    RISK    line, span; a statement in a `try` that might raise
    RAISE   line, the exception's name, its message
    MAYBE   line, steps; they may or may not run
    TYPING  line, steps; they are declared for type checkers and never run
    CLASS   line, steps; a class's body
    ANNOTATION  line, steps; those of annotations, which Python 3.14 no longer evaluates
    FUNCTION  line, steps; a function's body, outlined only in the user's own code
"""

from __future__ import annotations

import ast
import marshal
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from envsmith.analysis.imports.dynamic_features import (
    features_in,
    globals_in,
    notable_lines,
    settings_in,
)
from envsmith.util.python_source import UNPARSABLE, parse, parse_skeleton

IMPORT, FROM, USE, BIND, IF, TRY, RISK, RAISE, MAYBE, TYPING, CLASS, FUNCTION = range(12)
ANNOTATION = 12
Step = tuple[Any, ...]
# First line and column, last line and column.
Span = tuple[int, int, int, int]

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_LEAVES = frozenset([type(None), ast.Name, ast.Constant, ast.Load])
_COMPREHENSIONS = (ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)


class Outline(NamedTuple):
    """What importing one file does."""

    steps: tuple[Step, ...]
    # Names that a function declares global, and so may bind or change at any time.
    globals: frozenset[str]
    features: frozenset[str]  # Those of dynamic_features.py.
    # What it sets outside itself: a module's name, $VARIABLE, or .holder.attribute.
    side_effects: frozenset[str]
    # Its __all__, if that is a plain list.
    exported: frozenset[str] | None


def outline(text: str, package: str = "", *, whole: bool = False) -> Outline:
    """`package` is the top-level one that the module is in, which is trusted to agree with itself.

    With `whole`, each function is outlined too, as if it were called after the import.
    """
    tree = parse(text) if whole else parse_skeleton(text)
    outliner = _Outliner(package, ":=" in text)
    steps = outliner.block(tree.body)
    if whole:
        functions = _unguarded_functions(tree.body)
        steps += tuple((FUNCTION, node.lineno, outliner.function(node)) for node in functions)
    marshal.dumps(steps)  # Raises for one that is nested too deeply to be cached.
    lines = notable_lines(text)
    side_effects = frozenset(settings_in(lines) | outliner.stores)
    return Outline(
        steps, globals_in(lines), features_in(lines), side_effects, _exported(tree, text)
    )


def plain_outline(text: str, package: str) -> tuple[Any, ...] | None:
    """An outline in the form that is cached, or None if this Python cannot parse the text."""
    try:
        return tuple(outline(text, package))
    except UNPARSABLE:
        return None


def _exported(tree: ast.Module, text: str) -> frozenset[str] | None:
    if text.count("__all__") != 1:
        return None
    for node in tree.body:
        if isinstance(node, ast.Assign) and last_name(node.targets[0]) == "__all__":
            value = node.value
            items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
            if all(isinstance(item, ast.Constant) for item in items):
                return frozenset(str(getattr(item, "value", "")) for item in items)
    return None


def _unguarded_functions(body: Sequence[ast.stmt]) -> Iterator[_Function]:
    for node in body:
        if isinstance(node, _Function):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _unguarded_functions(node.body)


def _span(node: ast.stmt) -> Span:
    decorators = getattr(node, "decorator_list", None)
    first = decorators[0].lineno if decorators else node.lineno
    return first, node.col_offset, node.end_lineno or first, node.end_col_offset or 0


def _can_fail(default: ast.expr | None) -> bool:
    """`parse_skeleton` keeps a signature only if it has one of the same two things."""
    if default is None or type(default) in _LEAVES:
        return False
    return any(isinstance(node, ast.Attribute | ast.Call) for node in ast.walk(default))


def last_name(node: ast.AST | None) -> str:
    """`ImportError` for `builtins.ImportError("...")`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def caught_by(handler: ast.ExceptHandler) -> tuple[str, ...]:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return tuple(last_name(kind) or "BaseException" for kind in kinds)


def stored_names(node: ast.AST) -> Iterator[str]:
    for child in ast.walk(node):
        if isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load):
            yield child.id


class _Outliner:
    def __init__(self, package: str, may_bind: bool) -> None:
        """`may_bind` says whether any expression has a := in it."""
        self._package, self._may_bind = package, may_bind
        # The imported names that come from outside the package.
        self._third_party: set[str] = set()
        # For each name that an import bound, the last part of what it stands for.
        self._imported: dict[str, str] = {}
        self.stores: set[str] = set()
        self._runs_annotations = True
        self._try_depth = self._function_depth = 0

    def function(self, node: _Function) -> tuple[Step, ...]:
        arguments = [arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)]
        self._function_depth += 1
        steps = self.block(node.body)
        self._function_depth -= 1
        return ((BIND, node.lineno, dict.fromkeys([*arguments, *stored_names(node)])), *steps)

    def block(self, body: Sequence[ast.stmt]) -> tuple[Step, ...]:
        steps: list[Step] = []
        used: set[tuple[Any, ...]] = set()
        for position, node in enumerate(body):
            for step in self._statement(node):
                if step[0] == BIND and steps and steps[-1][0] == BIND:
                    if steps[-1][2].keys().isdisjoint(step[2]):
                        steps[-1][2].update(step[2])
                        continue
                elif step[0] == USE:
                    if step[2:] in used:
                        continue
                    used.add(step[2:])
                steps.append(step)
            if self._function_depth and self._may_leave(node):
                return (*steps, (MAYBE, node.lineno, self.block(body[position + 1 :])))
        return tuple(steps)

    def _may_leave(self, node: ast.stmt) -> bool:
        """An early return or an assertion guards the rest of a function."""
        exits = (ast.Return, ast.Raise, ast.Assert, ast.Continue, ast.Break)
        return any(isinstance(child, exits) for child in ast.walk(node))

    def _statement(self, node: ast.stmt) -> Iterator[Step]:
        line = node.lineno
        if isinstance(node, _Function):
            if node.decorator_list or node.returns or node.args.args or node.args.kwonlyargs:
                yield from self._signature(node)
            yield BIND, line, {node.name: _span(node)}
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return
        elif isinstance(node, ast.Assign):
            yield from self._simple(node)
        elif isinstance(node, ast.ImportFrom):
            names = tuple((alias.name, alias.asname or alias.name) for alias in node.names)
            if node.module == "__future__" and "annotations" in dict(names):
                self._runs_annotations = False
            self._imported.update({alias: name for name, alias in names})
            if not node.level and self._is_third_party(node.module or ""):
                self._third_party.update(alias for _, alias in names)
            yield FROM, line, node.module or "", node.level, names
        elif isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                self._imported[alias.asname or parts[0]] = parts[-1 if alias.asname else 0]
                # Standard modules too, since they gain and lose names between Pythons.
                if parts[0] != self._package:
                    self._third_party.add(alias.asname or parts[0])
                yield IMPORT, line, alias.name, alias.asname
        elif isinstance(node, ast.ClassDef):
            yield from self._class(node)
        elif isinstance(node, ast.If):
            yield from self._if(node)
        elif isinstance(node, ast.Try | ast.TryStar):
            handlers = tuple((caught_by(h), self.block(h.body)) for h in node.handlers)
            rest = self.block(node.orelse), self.block(node.finalbody)
            yield TRY, line, self._guarded(node.body), handlers, *rest
        elif isinstance(node, ast.With):
            yield from self._with(node)
        elif isinstance(node, ast.Raise):
            texts = (c.value for c in ast.walk(node) if isinstance(c, ast.Constant))
            yield RAISE, line, last_name(node.exc), "…".join(t for t in texts if isinstance(t, str))
        elif isinstance(node, ast.For | ast.While | ast.Match | ast.AsyncFor | ast.AsyncWith):
            yield from self._loop(node)
        else:
            yield from self._simple(node)

    def _is_third_party(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top != self._package and top not in sys.stdlib_module_names

    def _signature(self, node: _Function) -> Iterator[Step]:
        given = node.args
        defaults = filter(_can_fail, (*given.defaults, *given.kw_defaults))
        yield from self._header([*node.decorator_list, *defaults], node)
        every = (*given.posonlyargs, *given.args, *given.kwonlyargs)
        yield from self._annotations([node.returns, *(a.annotation for a in every)], node)

    def _header(self, expressions: list[ast.expr | None], node: ast.stmt) -> Iterator[Step]:
        yield from self._uses(expressions)
        if self._try_depth and any(expressions):
            yield RISK, node.lineno, None

    def _annotations(self, expressions: list[ast.expr | None], node: ast.stmt) -> Iterator[Step]:
        if self._runs_annotations and (uses := tuple(self._uses(expressions))):
            yield ANNOTATION, node.lineno, uses

    def _class(self, node: ast.ClassDef) -> Iterator[Step]:
        keywords = (keyword.value for keyword in node.keywords)
        yield from self._header([*node.decorator_list, *node.bases, *keywords], node)
        steps = self.block(node.body)
        if any(step[0] != BIND for step in steps):
            yield CLASS, node.lineno, tuple(self._shadowing_only(steps))
        yield BIND, node.lineno, {node.name: None}

    def _shadowing_only(self, steps: Sequence[Step]) -> Iterator[Step]:
        """A class's own names matter only where they hide an import from a later line."""
        has_tests = any(step[0] in (IF, TRY) for step in steps)
        for step in steps:
            if step[0] != BIND:
                yield step
            elif names := step[2].keys() if has_tests else step[2].keys() & self._third_party:
                yield BIND, step[1], dict.fromkeys(names)

    def _if(self, node: ast.If) -> Iterator[Step]:
        body, orelse = self.block(node.body), self.block(node.orelse)
        if last_name(node.test) == "TYPE_CHECKING" and not isinstance(node.test, ast.Call):
            yield TYPING, node.lineno, body
            yield from orelse
            return
        yield from self._uses([node.test])
        if names := dict.fromkeys(stored_names(node.test)):
            yield BIND, node.lineno, names
        if body or orelse or self._try_depth:
            yield IF, node.lineno, ast.unparse(node.test), body, orelse

    def _guarded(self, body: Sequence[ast.stmt]) -> tuple[Step, ...]:
        self._try_depth += 1
        steps = self.block(body)
        self._try_depth -= 1
        return steps

    def _with(self, node: ast.With) -> Iterator[Step]:
        managers = [item.context_expr for item in node.items]
        yield from self._uses(managers)
        targets = (item.optional_vars for item in node.items if item.optional_vars)
        yield BIND, node.lineno, dict.fromkeys(n for t in targets for n in stored_names(t))
        if all(last_name(manager) == "catch_warnings" for manager in managers):
            yield from self.block(node.body)
        else:  # Any other manager may swallow an error, or defer the imports.
            body = ((RISK, node.lineno, None), *self.block(node.body))
            catch_all = (("BaseException",), ())
            yield TRY, node.lineno, body, (catch_all,), (), ()

    def _loop(self, node: ast.stmt) -> Iterator[Step]:
        if self._try_depth:
            yield RISK, node.lineno, None
        yield from self._uses([getattr(node, "iter", None)])
        bodies = [case.body for case in getattr(node, "cases", ())]
        bodies += [getattr(node, "body", []), getattr(node, "orelse", [])]
        steps = [step for body in bodies for step in self.block(body)]
        yield MAYBE, node.lineno, ((BIND, node.lineno, dict.fromkeys(stored_names(node))), *steps)

    def _simple(self, node: ast.stmt) -> Iterator[Step]:
        line, value = node.lineno, getattr(node, "value", None)
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        is_annotated = isinstance(node, ast.AnnAssign)
        # `a.b.c = 1` needs a.b, and not a.b.c.
        holders = [t.value for t in targets if isinstance(t, ast.Attribute | ast.Subscript)]
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return):
            value = getattr(node, "test", None)
        yield from self._uses([value, *holders])
        if is_annotated and not self._function_depth:
            yield from self._annotations([getattr(node, "annotation", None)], node)
        for target in targets:
            if isinstance(target, ast.Attribute) and self._is_of_an_import(target):
                holder = last_name(target.value)
                holder = self._imported[holder] if isinstance(target.value, ast.Name) else holder
                self.stores.add(f".{holder}.{target.attr}")
        if self._try_depth and value is not None and not isinstance(value, ast.Constant):
            yield RISK, line, None if self._function_depth else _span(node)
        if type(node).__name__ == "TypeAlias":
            yield BIND, line, dict.fromkeys(stored_names(node))
        names = [
            name
            for target in filter(None, targets)
            for name in ([target.id] if isinstance(target, ast.Name) else stored_names(target))
        ]
        if names:
            has_value = isinstance(node, ast.Assign) or (is_annotated and value is not None)
            is_known = has_value and not self._function_depth
            bind = (BIND, line, dict.fromkeys(names, _span(node) if is_known else None))
            yield (MAYBE, line, (bind,)) if isinstance(node, ast.Delete) else bind

    def _is_of_an_import(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self._imported

    def _uses(self, expressions: Iterable[ast.AST | None]) -> Iterator[Step]:
        """The attributes of imported names that evaluating these is sure to take."""
        if not self._third_party and not self._may_bind:
            return
        waiting = [node for node in expressions if type(node) not in _LEAVES][::-1]
        while waiting:
            node = waiting.pop()
            if type(node) in _LEAVES:
                continue
            if isinstance(node, ast.Attribute):
                attributes: tuple[str, ...] = ()
                line = node.lineno
                while isinstance(node, ast.Attribute):
                    attributes, node = (node.attr, *attributes), node.value
                if not isinstance(node, ast.Name):
                    waiting.append(node)
                elif node.id in self._third_party:
                    yield USE, line, node.id, attributes
            elif isinstance(node, ast.Call):
                waiting += [*(word.value for word in node.keywords), *node.args[::-1], node.func]
            elif isinstance(node, ast.Tuple | ast.List):
                waiting += node.elts[::-1]
            elif isinstance(node, ast.Subscript):
                waiting += [node.slice, node.value]
            elif isinstance(node, ast.IfExp):
                waiting.append(node.test)
            elif isinstance(node, ast.BoolOp):
                waiting.append(node.values[0])
            elif isinstance(node, ast.Compare):
                waiting += [node.comparators[0], node.left]
            elif isinstance(node, ast.NamedExpr):
                yield BIND, node.lineno, {node.target.id: None}
                waiting.append(node.value)
            elif isinstance(node, _COMPREHENSIONS):
                waiting.append(node.generators[0].iter)
            elif node and not isinstance(node, ast.Lambda):
                waiting += list(ast.iter_child_nodes(node))[::-1]
