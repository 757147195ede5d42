"""The few operations on plain values that a guard may use. None can run a package's code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from packaging.version import Version

from envsmith.analysis.imports.values import (
    CannotTellError,
    FakeFunction,
    Something,
    TorchVersion,
    Unknown,
    VersionInfo,
)

_LARGEST_VALUE = 20_000
_ATTRIBUTES: dict[type, str] = {
    str: "startswith endswith split rsplit partition rpartition strip lstrip rstrip lower upper "
    "isdigit isnumeric removeprefix removesuffix",
    dict: "get keys values items",
    set: "union",
    frozenset: "union",
    VersionInfo: "major minor",
    Version: "major minor micro release base_version public local is_prerelease is_devrelease",
}
_ORDERINGS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.BitOr: operator.or_,
}


def bounded(value: Any) -> Any:
    """The value, unless it has grown beyond anything that a guard needs."""
    waiting, weight = [value], 0
    while waiting:
        item = waiting.pop()
        weight += 1 + (len(item) // 16 if isinstance(item, str | bytes) else 0)
        if weight > _LARGEST_VALUE or (isinstance(item, int) and item.bit_length() > 128):
            raise CannotTellError
        if isinstance(item, dict):
            waiting += item.values()
        if isinstance(item, tuple | list | set | frozenset | dict):
            waiting += item
    return value


def _replace(text: str, old: str, new: str, /) -> str:
    if len(text) * len(new) > _LARGEST_VALUE:
        raise CannotTellError
    return text.replace(old, new)


def _join(separator: str, parts: Any, /) -> str:
    if len(separator) > 16:
        raise CannotTellError
    return separator.join(parts)


def attribute_of(value: object, name: str) -> Any:
    if isinstance(value, str) and name in ("replace", "join"):
        return FakeFunction(partial(_replace if name == "replace" else _join, value))
    readable = (names.split() for kind, names in _ATTRIBUTES.items() if isinstance(value, kind))
    if any(name in names for names in readable):
        found = getattr(value, name)
        return FakeFunction(found) if callable(found) else found
    return Unknown()


def compare(kind: type, left: Any, right: Any) -> bool:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        raise CannotTellError
    if kind in (ast.In, ast.NotIn):
        return (left in right) == (kind is ast.In)
    if kind in (ast.Is, ast.IsNot):
        if not (right is None or (isinstance(right, bool) and not isinstance(left, Something))):
            raise CannotTellError
        return (left is right) == (kind is ast.Is)
    if isinstance(left, TorchVersion):
        left, right = left.order(right), 0
    elif isinstance(right, TorchVersion):
        left, right = 0, right.order(left)
    return bool(_ORDERINGS[kind](left, right))


def calculate(kind: type, left: Any, right: Any) -> Any:
    if kind not in _ARITHMETIC:
        raise CannotTellError
    return bounded(_ARITHMETIC[kind](left, right))


def _isinstance(value: object, kinds: object) -> bool:
    models = kinds if isinstance(kinds, tuple) else (kinds,)
    classes = [model.call if isinstance(model, FakeFunction) else None for model in models]
    if isinstance(value, Something) or not all(isinstance(kind, type) for kind in classes):
        raise CannotTellError
    return isinstance(value, tuple(classes))  # type: ignore[arg-type]


def _map(function: object, items: Any) -> list[Any]:
    if not isinstance(function, FakeFunction):
        raise CannotTellError
    return [function.call(item) for item in items]


_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(all, any, bool, dict, float, frozenset, int, len, list, max, min, set, sorted, str, tuple),
)
BUILTINS = {function.__name__: FakeFunction(function) for function in _FUNCTIONS}
BUILTINS |= {"isinstance": FakeFunction(_isinstance), "map": FakeFunction(_map)}
OPERATORS = {
    f"operator.{function.__name__}": FakeFunction(partial(compare, kind))
    for kind, function in _ORDERINGS.items()
}
