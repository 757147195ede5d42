"""What a training script does that its flags do not show. It is read, and never run."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from itertools import islice
from pathlib import Path

_MOST_FILES, _LARGEST_FILE = 12, 16 << 20


@dataclass(frozen=True)
class Script:
    """The code of a training script, with the modules of its project that it imports."""

    # Without comments.
    code: str
    # For each keyword argument, its constant; None if it varies, or is not always passed.
    arguments: Mapping[str, str | None] = field(default_factory=dict)
    # About the project's modules that it imports.
    unchecked: tuple[str, ...] = ()

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.code) is not None


def read_script(path: Path, folder: Path) -> Script | None:
    """Read a script that is started in `folder`. Return None if it cannot be read."""
    texts, queue, unchecked = [], [path], []
    arguments: dict[str, str | None] = {}
    # The queue grows as it is gone through.
    for file in islice(queue, _MOST_FILES):
        try:
            tree = _parsed(file)
            texts.append(ast.unparse(tree))
            for name, value in _keywords(tree, is_sure=True):
                arguments[name] = value if arguments.get(name, value) == value else None
        except (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
            unchecked.append(f"{file}, which {path} imports and which cannot be read")
            continue
        roots = (file.parent, path.parent, folder)
        queue += (found for found in _imported(tree, file, roots) if found not in queue)
    if left := queue[_MOST_FILES:]:
        unchecked.append(f"{len(left)} more of the modules that {path} imports, such as {left[0]}")
    return Script("\n".join(texts), arguments, tuple(unchecked)) if texts else None


def module_file(name: str, root: Path, inner: str = "__init__.py") -> Path | None:
    """`inner` is the file that stands for a package."""
    stem = name.strip(".").replace(".", "/")
    return next(filter(os.path.isfile, (root / f"{stem}.py", root / stem / inner)), None)


def _parsed(file: Path) -> ast.Module:
    with file.open("rb") as stream:
        source = stream.read(_LARGEST_FILE + 1)
    if len(source) > _LARGEST_FILE:
        raise ValueError("it is too large")
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(decode_source(source))


def _keywords(node: ast.AST, *, is_sure: bool) -> Iterator[tuple[str, str | None]]:
    if isinstance(node, ast.Call):
        is_loading = ast.unparse(node.func).endswith("from_pretrained")
        for keyword in node.keywords:
            name = "torch_dtype" if is_loading and keyword.arg == "dtype" else keyword.arg
            text = ast.unparse(keyword.value)
            is_constant = re.fullmatch(r"'[^']*'|\d+|True|False|torch\.\w+", text)
            yield name or "", text.strip("'") if is_sure and is_constant else None
    is_branch = isinstance(node, ast.If | ast.IfExp) and "__name__" not in ast.unparse(node.test)
    is_branch |= isinstance(node, ast.ExceptHandler | ast.match_case)
    for child in ast.iter_child_nodes(node):
        yield from _keywords(child, is_sure=is_sure and not is_branch)


def _imported(tree: ast.Module, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names, places = [alias.name for alias in node.names], roots
        if isinstance(node, ast.ImportFrom):
            # What is taken from a package may be a module of it.
            names = [node.module or "", *(f"{node.module or ''}.{name}" for name in names)]
            places = file.parents[node.level - 1 : node.level] if node.level else roots
        for name in names:
            yield from islice(filter(None, (module_file(name, place) for place in places)), 1)
