"""Convert YAML to dataclasses and TypedDicts, guided by their type hints.

    @dataclass(frozen=True)
    class Card:
        oldest_driver: Version                          # The key is `oldest-driver`.
        aliases: Annotated[tuple[str, ...], Key("aka")] = ()
        cuda: Annotated[Release, Parse(parse_cuda)] | None = None

    cards = convert(read_yaml(path), dict[str, Card])

A hint may be a dataclass, a TypedDict, a mapping, `tuple[X, ...]`, `frozenset[X]`, `X | None`,
a Literal, bool, or `Node` to leave a value as it is. Any other class is made from text, by its
`parse` method if it has one. A dataclass checks itself by raising ValueError in `__post_init__`.
If it has a class variable `INHERITS_BY`, that key may point at another entry to take values from.
Every error is a UsageError with the file, the line and a next step.
"""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Required, TypeVar, Union

from envsmith.util.yaml_nodes import Node

T = TypeVar("T")
_Reader = Callable[[Node], Any]


class Key(NamedTuple):
    """Names a field's key, where that is not the field's name with hyphens."""

    name: str


class Parse(NamedTuple):
    """Names the function that makes a value from its text."""

    function: Callable[[str], Any]


class Read(NamedTuple):
    """Names the function that makes a value from its node, for a shape that no hint describes."""

    function: _Reader


NOT_IN_FILE = Key("")
# A field that holds the key of its whole entry, such as a GPU's name.
ENTRY_NAME = Key("(entry name)")


def convert(node: Node, hint: type[T]) -> T:
    return typing.cast(T, _reader(typing.cast(Any, hint))(node))


def keys_of(record: type) -> list[str]:
    return [key for key in _fields(record) if key != ENTRY_NAME.name]


def convert_fields(nodes: Mapping[str, Node], record: type) -> dict[str, Any]:
    """Return values by field name, for a caller that lays them over other values."""
    fields = _fields(record)
    return {name: read(nodes[key]) for key, (name, read) in fields.items() if key in nodes}


def one_of(node: Node, choices: Collection[str]) -> str:
    if (text := node.text()) not in choices:
        raise node.error(f"{text!r} is not a {node.key}", f"Use one of {', '.join(choices)}.")
    return text


@cache
def _fields(record: type) -> dict[str, tuple[str, _Reader]]:
    fields = {}
    for name, hint in typing.get_type_hints(record, include_extras=True).items():
        key = _marker(hint, Key) or Key(name.replace("_", "-"))
        if key != NOT_IN_FILE and typing.get_origin(hint) is not ClassVar:
            fields[key.name] = (name, _reader(hint))
    return fields


def _marker(hint: Any, kind: type[T]) -> T | None:
    markers = getattr(hint, "__metadata__", ())
    return next((marker for marker in markers if isinstance(marker, kind)), None)


@cache
def _reader(hint: Any) -> _Reader:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if custom := _marker(hint, Read):
        return custom.function
    if origin is Required or (origin is Annotated and not _marker(hint, Parse)):
        return _reader(arguments[0])
    if origin in (Union, UnionType):
        [read] = (_reader(argument) for argument in arguments if argument is not NoneType)
        return lambda node: None if node.is_empty else read(node)
    if origin in (tuple, frozenset):
        read = _reader(arguments[0])
        return lambda node: origin(map(read, node.items()))
    if origin in (dict, Mapping):
        return partial(_read_mapping, _parser(arguments[0]), _reader(arguments[1]))
    if origin is Literal:
        return partial(one_of, choices=arguments)
    if hint is bool:
        return lambda node: one_of(node, ("true", "false")) == "true"
    if hint is Node:
        return lambda node: node
    if origin is None and (dataclasses.is_dataclass(hint) or typing.is_typeddict(hint)):
        return _record_reader(hint)
    return partial(Node.parse, parser=_parser(hint))


@cache
def _parser(hint: Any) -> Callable[[str], Any]:
    custom = _marker(hint, Parse)
    # The same few version numbers occur hundreds of times.
    return custom.function if custom else cache(getattr(hint, "parse", hint))


def _read_mapping(parse_key: Callable[[str], Any], read: _Reader, node: Node) -> dict[Any, Any]:
    return {value.about(key, parse_key): read(value) for key, value in node.mapping().items()}


def _record_reader(record: Any) -> _Reader:
    fields, required_names = _fields(record), _required_names(record)
    known = keys_of(record)
    required = [key for key in known if fields[key][0] in required_names]
    optional = [key for key in known if key not in required]
    if inherits_by := getattr(record, "INHERITS_BY", None):
        optional.append(inherits_by)

    def read(node: Node) -> Any:
        if inherits_by and inherits_by in (own := node.fields((), required + optional)):
            nodes = own[inherits_by].fields(required, optional) | own
        else:
            nodes = node.fields(required, optional)
        values = convert_fields(nodes, record)
        if ENTRY_NAME.name in fields:
            values[fields[ENTRY_NAME.name][0]] = node.key
        try:
            return record(**values)
        except ValueError as error:
            raise node.error(str(error)) from error

    return read


def _required_names(record: Any) -> Collection[str]:
    if typing.is_typeddict(record):
        return frozenset(record.__required_keys__)
    unset = dataclasses.MISSING
    return [f.name for f in dataclasses.fields(record) if f.default is f.default_factory is unset]
