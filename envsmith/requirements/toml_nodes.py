"""TOML values that know their lines, which tomllib does not keep."""

from __future__ import annotations

import re
import tomllib
from collections import Counter, deque
from dataclasses import dataclass, replace
from pathlib import Path

from envsmith.errors import UsageError
from envsmith.requirements.origin import Origin
from envsmith.util.files import nested_too_deeply, read_edited

Keys = tuple[str | int, ...]

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|\'[^\']*\''
    r"|#[^\n]*|[\n\[\]{}=,.]|[^\s\[\]{}=,.#\"']+",
    re.DOTALL,
)


@dataclass(frozen=True)
class TomlNode:
    """A value, or its absence, which reads as empty."""

    path: Path
    lines: dict[Keys, int]
    keys: Keys
    value: object

    @property
    def origin(self) -> Origin:
        starts = (self.keys[:length] for length in range(len(self.keys), 0, -1))
        number = next((self.lines[keys] for keys in starts if keys in self.lines), 1)
        return Origin(self.path, number, self.value if isinstance(self.value, str) else "")

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> TomlNode:
        return self.table().get(key, self._child(key, None))

    def table(self) -> dict[str, TomlNode]:
        if not isinstance(self.value, dict | None):
            raise self._not("a table")
        return {key: self._child(key, value) for key, value in (self.value or {}).items()}

    def items(self) -> list[TomlNode]:
        """A list's items. A lone value counts as a list of one."""
        if isinstance(self.value, list):
            return [self._child(index, value) for index, value in enumerate(self.value)]
        return [] if self.value is None else [self]

    def text(self) -> str:
        if not isinstance(self.value, str | None):
            raise self._not("text in quotes")
        return (self.value or "").strip()

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def _child(self, key: str | int, value: object) -> TomlNode:
        return replace(self, keys=(*self.keys, key), value=value)

    def _not(self, expected: str) -> UsageError:
        name = ".".join(key for key in self.keys if isinstance(key, str))
        return self.origin.error(f"expected {expected} in `{name}`")


def read_toml(path: Path) -> TomlNode:
    # Text pasted from a web page has spaces that look ordinary and are not.
    text = read_edited(path)
    try:
        document = tomllib.loads(text)
        return TomlNode(path, _Locator(text).lines, (), document)
    except RecursionError as error:
        raise nested_too_deeply(path) from error
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        origin = Origin(path, int(line[1]) if line else text.rstrip().count("\n") + 1)
        raise origin.error(str(error).partition(" (at ")[0], "Correct the TOML.") from error


class _Locator:
    """Walks a document that is known to be valid, and notes where each value begins."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Keys, int] = {}
        self._tokens: deque[tuple[str, int]] = deque()
        number = 1
        for token in _TOKEN.findall(f"{text}\n"):
            if not token.startswith("#"):
                self._tokens.append((token, number))
            number += token.count("\n")
        self._document()

    def _document(self) -> None:
        table: Keys = ()
        arrays: Counter[Keys] = Counter()
        while self._tokens:
            number = self._tokens[0][1]
            if self._take("["):
                is_array = self._take("[")
                table = self._key("]")
                if is_array:
                    self._take("]")
                    arrays[table] += 1
                    table = (*table, arrays[table] - 1)
                self.lines[table] = number
            elif not self._take("\n"):
                self._value((*table, *self._key("=")))

    def _value(self, keys: Keys) -> None:
        self.lines[keys] = self._tokens[0][1]
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self._value((*keys, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._value((*keys, *self._key("=")))
        else:
            while self._tokens[0][0] not in (",", "]", "}", "\n"):
                self._tokens.popleft()

    def _key(self, end: str) -> Keys:
        parts = []
        while not self._take(end):
            if not self._take("."):
                parts.append(self._tokens.popleft()[0].strip("\"'"))
        return tuple(parts)

    def _take(self, *tokens: str) -> bool:
        return self._tokens[0][0] in tokens and bool(self._tokens.popleft())
