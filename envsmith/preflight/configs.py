"""Training configs, JSON or YAML, as flat statements."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from envsmith.errors import UsageError
from envsmith.files import nested_too_deeply, read_text
from envsmith.preflight.statements import Statement
from envsmith.yamlfile import Node, read_yaml

_DEEPEST, _MOST_VALUES = 20, 50_000
# DeepSpeed reads Hjson, so its configs come with comments and trailing commas.
_NOT_JSON = re.compile(r'("(?:[^"\\\n]|\\.)*+")|(?://|#)[^\n]*|/\*.{0,9999}?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+")|,(?=\s*+[}\]])')


def read_config(path: Path) -> list[Statement]:
    document = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
    if not (document.is_mapping if isinstance(document, Node) else isinstance(document, dict)):
        fix = "Give a DeepSpeed JSON file, or an accelerate, axolotl or Ludwig YAML file."
        raise UsageError.because("bad-input", f"{path} holds no settings", fix)
    values: dict[str, list[str]] = {}
    for count, (key, value) in enumerate(_leaves(document, "", 0, path)):
        if count > _MOST_VALUES:
            message = f"{path} has more than {_MOST_VALUES} values"
            raise UsageError.because("bad-input", message, "Check that it is the right file.")
        values.setdefault(key, []).append(value)
    return [Statement(key, tuple(texts), path) for key, texts in values.items()]


def read_json(path: Path) -> Any:
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        try:
            return json.loads(text)
        except ValueError:
            return json.loads(_LAST_COMMA.sub(r"\1", _NOT_JSON.sub(r"\1", text)))
    except RecursionError as error:
        raise nested_too_deeply(path) from error
    except ValueError as error:
        raise UsageError.because(
            "bad-input", f"{path} is not JSON: {error}", "Correct it."
        ) from error


def _leaves(value: Any, key: str, depth: int, path: Path) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST:
        message = f"{path} is nested more than {_DEEPEST} deep"
        raise UsageError.because("bad-input", message, "Check it for an alias that holds itself.")
    value = _one_level(value) if isinstance(value, Node) else value
    if isinstance(value, dict) and value:
        # What a YAML merge brings comes last, so that the mapping's own keys win.
        for name, item in sorted(value.items(), key=lambda pair: pair[0] == "<<"):
            inner = key if name == "<<" else f"{key}.{name}".lstrip(".").replace("-", "_")
            yield from _leaves(item, inner, depth + 1, path)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _leaves(item, key, depth + 1, path)
    else:
        yield key, "" if value in (None, [], {}) else str(value)


def _one_level(node: Node) -> Any:
    if node.is_mapping:  # As in the trainers' own readers, the last of two equal keys wins.
        return {Node(node.path, k).text(): Node(node.path, v) for k, v in node.raw.value}
    if isinstance(node.raw, yaml.SequenceNode):
        return node.items()
    return None if node.is_empty else node.text()
