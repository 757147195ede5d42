"""YAML read as text, lists and mappings, with errors that name the place."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeVar

import yaml

from envsmith.errors import UsageError
from envsmith.util.files import nested_too_deeply, read_edited

T = TypeVar("T")


class Node(NamedTuple):
    """A YAML value that knows its line. Scalars stay text, so 3.10 never becomes 3.1."""

    path: Path
    raw: yaml.Node
    # The key of this value, or of the list that it is in.
    key: str = ""

    @property
    def line(self) -> int:
        mark = self.raw.start_mark  # An empty file has none.
        return mark.line + 1 if mark else 1

    def error(self, message: str, fix: str = "Correct that line.") -> UsageError:
        return UsageError.because("bad-input", f"{self.path}, line {self.line}: {message}", fix)

    @property
    def is_empty(self) -> bool:
        return self.raw.tag.endswith(":null") or self.raw.value == ""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    def text(self) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.error("expected a single value")
        return str(self.raw.value).strip()

    def parse(self, parser: Callable[[str], T]) -> T:
        return self.about(self.text(), parser)

    def about(self, text: str, parser: Callable[[str], T]) -> T:
        """Parse some text, such as this node's key, and report an error at this node's line."""
        try:
            return parser(text)
        except UsageError as error:
            raise self.error(str(error), error.findings[0].fix) from error
        except ValueError as error:
            raise self.error(str(error)) from error

    def items(self) -> list[Node]:
        """Return a list's items. A lone value counts as a list of one."""
        if not isinstance(self.raw, yaml.SequenceNode):
            return [] if self.is_empty else [self]
        return [Node(self.path, item, self.key) for item in self.raw.value]

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def mapping(self) -> dict[str, Node]:
        if self.is_empty:
            return {}
        if not self.is_mapping:
            raise self.error("expected `name: value` lines")
        values: dict[str, Node] = {}
        for raw_key, raw_value in self.raw.value:
            key = Node(self.path, raw_key)
            if (name := key.text()) in values:
                raise key.error(f"`{name}` is given twice", "Keep one; a list holds several.")
            values[name] = Node(self.path, raw_value, name)
        return values

    def fields(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Node]:
        """Return a mapping that may have only these keys, leaving out those with no value."""
        values = self.mapping()
        known = dict.fromkeys([*required, *optional])
        for key, value in values.items():
            if key not in known:
                near = difflib.get_close_matches(key.lower(), known, n=1)
                fix = f"Did you mean `{near[0]}`?" if near else f"Use {', '.join(known)}."
                raise value.error(f"`{key}` is not a known key", fix)
        for key in required:
            if key not in values or values[key].is_empty:
                raise self.error(f"`{key}` is missing")
        return {key: value for key, value in values.items() if not value.is_empty}


def read_yaml(path: Path, *, trusted: bool = False) -> Node:
    """`trusted` is for envsmith's own files, in which `null` and `~` are ordinary text."""
    # libyaml is ten times as fast, but deep nesting overflows its stack.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader) if trusted else yaml.SafeLoader
    text = path.read_text(encoding="utf-8") if trusted else read_edited(path)
    try:
        root = yaml.compose(text, loader)
    except RecursionError as error:
        raise nested_too_deeply(path) from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        fix = "Correct the YAML: indent with spaces, and quote values that hold `:`, `#` or `[`."
        raise UsageError.because("bad-input", f"{place}: {problem}", fix) from error
    return Node(path, root or yaml.ScalarNode("tag:yaml.org,2002:null", ""))
