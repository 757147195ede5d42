"""Work out a guard's value, following the helper functions that it calls.

This interprets a small part of Python over plain values. Whatever lies outside that part is
`Unknown`, and a guard that depends on it is not followed either way.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from envsmith.analysis.imports import operations
from envsmith.analysis.imports.operations import bounded
from envsmith.analysis.imports.outline import caught_by, last_name, stored_names
from envsmith.analysis.imports.values import (
    CannotTellError,
    FakeFunction,
    Function,
    Module,
    Nothing,
    SimulatedError,
    Something,
    StdlibName,
    Unknown,
    truth_of,
)

if TYPE_CHECKING:
    from envsmith.analysis.imports.namespaces import Namespaces

_STEPS_PER_GUARD = 50_000
_DEEPEST_CALL = 24
_UNDECIDABLE = (CannotTellError, TypeError, ValueError, AttributeError, ArithmeticError)
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass
class Scope:
    """The local names of the code that is being evaluated."""

    module: Module
    # Only the module's bindings above this line have happened. None for all of them.
    before: int | None
    names: dict[str, Any] = field(default_factory=dict)


class _JumpError(Exception):
    """A return, break or continue, on its way to its function or loop."""

    def __init__(self, kind: type, value: object = None) -> None:
        self.kind, self.value = kind, value


class Evaluator:
    """Evaluates one guard, with a method for each class of syntax node that it supports."""

    def __init__(self, names: Namespaces) -> None:
        self._names = names
        self._steps_left, self._depth = _STEPS_PER_GUARD, 0
        # Rises whenever something ran that might have raised.
        self.doubts = 0

    def truth(self, node: ast.expr, scope: Scope) -> bool | None:
        return truth_of(self.value(node, scope))

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self._steps_left -= 1
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        try:
            if method is None or self._steps_left < 0:
                raise CannotTellError
            value = method(node, scope)
            if isinstance(value, list | tuple | set | dict):
                self._steps_left -= len(value)  # `bounded` had to look at each item.
            return value
        except (KeyError, IndexError) as error:
            raise SimulatedError(type(error).__name__, is_reportable=False) from None
        except (*_UNDECIDABLE, RecursionError):
            self.doubts += 1
            return Unknown()

    def call(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Raises CannotTellError if the path through the function is not known."""
        signature, scope = function.node.args, Scope(function.module, None)
        if self._depth > _DEEPEST_CALL or signature.vararg or signature.kwarg:
            raise CannotTellError
        positional = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
        defaults = [
            *zip(positional[::-1], signature.defaults[::-1], strict=False),
            *zip((a.arg for a in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        scope.names = {name: self.value(node, scope) for name, node in defaults if node}
        scope.names |= dict(zip(positional, arguments, strict=False)) | keywords
        self._depth += 1
        try:
            self.run(function.node.body, scope)
        except _JumpError as jump:
            return jump.value
        finally:
            self._depth -= 1
        return None

    def _constant(self, node: ast.Constant, scope: Scope) -> Any:
        return node.value

    def _name(self, node: ast.Name, scope: Scope) -> Any:
        if node.id in scope.names:
            return scope.names[node.id]
        return self._names.global_value(scope.module, node.id, scope.before)

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        holder = self.value(node.value, scope)
        if isinstance(holder, Module | StdlibName):
            found = self._names.attribute(holder, node.attr)
        else:
            found = operations.attribute_of(holder, node.attr)
        if type(found) is Unknown:
            self.doubts += 1
        return found

    def _items(self, nodes: Sequence[ast.expr], scope: Scope) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.value(node.value, scope)
            else:
                yield self.value(node, scope)

    def _tuple(self, node: ast.Tuple, scope: Scope) -> Any:
        return bounded(tuple(self._items(node.elts, scope)))

    def _list(self, node: ast.List, scope: Scope) -> Any:
        return bounded(list(self._items(node.elts, scope)))

    def _set(self, node: ast.Set, scope: Scope) -> Any:
        return bounded(set(self._items(node.elts, scope)))

    def _dict(self, node: ast.Dict, scope: Scope) -> Any:
        if None in node.keys:
            raise CannotTellError
        keys = self._items([key for key in node.keys if key], scope)
        return bounded(dict(zip(keys, self._items(node.values, scope), strict=True)))

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        return self.value(node.value, scope)[self.value(node.slice, scope)]

    def _slice(self, node: ast.Slice, scope: Scope) -> Any:
        return slice(*(n and self.value(n, scope) for n in (node.lower, node.upper, node.step)))

    def _joinedstr(self, node: ast.JoinedStr, scope: Scope) -> Any:
        return bounded("".join(map(str, self._items(node.values, scope))))

    def _formattedvalue(self, node: ast.FormattedValue, scope: Scope) -> Any:
        if node.format_spec or node.conversion != -1:
            raise CannotTellError
        return self.value(node.value, scope)

    def _boolop(self, node: ast.BoolOp, scope: Scope) -> Any:
        decisive, is_open = isinstance(node.op, ast.Or), False
        for operand in node.values:
            try:
                value = self.value(operand, scope)
            except SimulatedError:
                if is_open:  # This operand may never be reached.
                    raise CannotTellError from None
                raise
            truth = truth_of(value)
            if truth is None:
                is_open = True
            elif truth == decisive and is_open:
                return Something() if truth else Nothing()
            elif truth == decisive:
                return value
        return Unknown() if is_open else value

    def _unaryop(self, node: ast.UnaryOp, scope: Scope) -> Any:
        value = self.value(node.operand, scope)
        if isinstance(node.op, ast.Not):
            return not value
        return -value if isinstance(node.op, ast.USub) else Unknown()

    def _binop(self, node: ast.BinOp, scope: Scope) -> Any:
        left, right = self.value(node.left, scope), self.value(node.right, scope)
        return operations.calculate(type(node.op), left, right)

    def _compare(self, node: ast.Compare, scope: Scope) -> Any:
        left = self.value(node.left, scope)
        for operator, right in zip(node.ops, self._items(node.comparators, scope), strict=True):
            if not operations.compare(type(operator), left, right):
                return False
            left = right
        return True

    def _ifexp(self, node: ast.IfExp, scope: Scope) -> Any:
        return self.value(node.body if self.value(node.test, scope) else node.orelse, scope)

    def _namedexpr(self, node: ast.NamedExpr, scope: Scope) -> Any:
        scope.names[node.target.id] = self.value(node.value, scope)
        return scope.names[node.target.id]

    def _rounds(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        (loop,) = loops
        inner = Scope(scope.module, scope.before, dict(scope.names))
        for item in self.value(loop.iter, scope):
            self.assign(loop.target, item, inner)
            if all(self.value(test, inner) for test in loop.ifs):
                yield inner

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp, scope: Scope) -> Any:
        rounds = self._rounds(node.generators, scope)
        items = bounded([self.value(node.elt, inner) for inner in rounds])
        return set(items) if isinstance(node, ast.SetComp) else items

    _generatorexp = _setcomp = _listcomp

    def _dictcomp(self, node: ast.DictComp, scope: Scope) -> Any:
        rounds = self._rounds(node.generators, scope)
        return bounded({self.value(node.key, s): self.value(node.value, s) for s in rounds})

    def _yield(self, node: ast.expr, scope: Scope) -> Any:
        if self._depth:
            raise _JumpError(ast.Return, Unknown())
        raise CannotTellError

    _yieldfrom = _yield

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        function = self.value(node.func, scope)
        if not isinstance(function, Function | FakeFunction):
            # It may alter a container that it is given, or is a method of.
            for operand in (getattr(node.func, "value", None), *node.args):
                if isinstance(operand, ast.Name):
                    self._forget_container(operand.id, scope)
            raise CannotTellError
        arguments = list(self._items(node.args, scope))
        keywords = {str(word.arg): self.value(word.value, scope) for word in node.keywords}
        if any(word.arg is None for word in node.keywords):  # **arguments
            raise CannotTellError
        if isinstance(function, Function):
            return self.call(function, arguments, keywords)
        return bounded(function.call(*arguments, **keywords))

    def _forget_container(self, name: str, scope: Scope) -> None:
        if isinstance(scope.names.get(name), list | dict | set):
            scope.names[name] = Unknown()

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.names[target.id] = value
        elif isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            self._forget_container(target.value.id, scope)
        elif (
            isinstance(target, ast.Tuple | ast.List)
            and isinstance(value, tuple | list)
            and len(value) == len(target.elts)
        ):
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item, scope)
        else:
            scope.names |= {name: Unknown() for name in stored_names(target)}

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for node in body:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise CannotTellError
            self._statement(node, scope)

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        if isinstance(node, ast.Return):
            raise _JumpError(ast.Return, node.value and self.value(node.value, scope))
        if isinstance(node, ast.Break | ast.Continue):
            raise _JumpError(type(node))
        if isinstance(node, ast.Raise):
            kind = last_name(node.exc) or "Exception"
            raise SimulatedError(kind, f"line {node.lineno}", is_reportable=False)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            value = self.value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign(target, value, scope)
        elif isinstance(node, ast.Expr):
            self.value(node.value, scope)
        elif isinstance(node, ast.If) and (truth := self.truth(node.test, scope)) is not None:
            self.run(node.body if truth else node.orelse, scope)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope)
        elif isinstance(node, ast.Try):
            self._try(node, scope)
        elif isinstance(node, ast.For):
            self._for(node, scope)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            scope.names[node.name] = Unknown()
        elif not isinstance(node, ast.Pass | ast.Global):
            self._skip([node], scope)

    def _skip(self, body: Sequence[ast.AST], scope: Scope) -> None:
        """Pass over statements that may or may not run, forgetting all that they might change."""
        self.doubts += 1
        for node in (child for statement in body for child in ast.walk(statement)):
            if isinstance(node, _JUMPS):
                raise CannotTellError
            if isinstance(node, ast.alias):
                scope.names[node.asname or node.name.partition(".")[0]] = Unknown()
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self._forget_container(node.id, scope)
            elif isinstance(node, ast.Name):
                scope.names[node.id] = Unknown()

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                module = self._names.imported(scope.module.absolute(node.module or "", node.level))
                value, name = self._names.attribute(module, alias.name), alias.name
            else:
                value, name = self._names.imported(alias.name), alias.name.partition(".")[0]
                value = value if alias.asname else self._names.imported(name)
            is_unseen = isinstance(value, Module) and value.location is None
            if type(value) is Unknown or is_unseen:
                self.doubts += 1
            scope.names[alias.asname or name] = value

    def _try(self, node: ast.Try, scope: Scope) -> None:
        before = self.doubts
        try:
            self.run(node.body, scope)
        except _JumpError:
            if self.doubts > before and node.handlers:
                raise CannotTellError from None
            raise
        except SimulatedError as error:
            for handler in node.handlers:
                is_caught = error.caught_by(caught_by(handler))
                if is_caught is None or self.doubts > before:
                    raise CannotTellError from None
                if is_caught:
                    scope.names[handler.name or ""] = Unknown()
                    self.run([*handler.body, *node.finalbody], scope)
                    return
            raise
        if self.doubts > before and node.handlers:
            self._skip([*node.body, *node.handlers, *node.orelse], scope)
        else:
            self.run(node.orelse, scope)
        self.run(node.finalbody, scope)

    def _for(self, node: ast.For, scope: Scope) -> None:
        items = self.value(node.iter, scope)
        if not isinstance(items, tuple | list):
            self._skip([node], scope)
            return
        for item in items:
            self.assign(node.target, item, scope)
            try:
                self.run(node.body, scope)
            except _JumpError as jump:
                if jump.kind is ast.Break:
                    return
                if jump.kind is ast.Return:
                    raise
        self.run(node.orelse, scope)
