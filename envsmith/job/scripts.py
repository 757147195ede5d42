"""What a training script does that its flags do not show. It is read, and never run."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from itertools import islice
from pathlib import Path

from envsmith.job.settings import Setting
from envsmith.job.trainers import known_trainers

_MOST_FILES, _LARGEST_FILE = 12, 16 << 20
_CONSTANT = re.compile(r"'[^']*'|\d+|True|False|torch\.\w+|\[('[^']*'(, )?)+\]")
_IMPORTS = (ast.Import, ast.ImportFrom)
# Stands for the first argument of a model's from_pretrained.
_LOADED = "(loaded)"


@dataclass(frozen=True)
class Script:
    """The code of a training script, with the modules of its project that it imports."""

    # Without comments.
    code: str
    # For each keyword argument, its constant; None if it varies, or is not always passed.
    arguments: Mapping[str, str | None] = field(default_factory=dict)
    # About the project's modules that it imports.
    unchecked: tuple[str, ...] = ()
    # The constant arguments again and the defaults of its flags, each with its file.
    constants: tuple[Setting, ...] = ()
    # The modules from outside the project that it is sure to import, each with its file and line.
    imports: Mapping[str, str] = field(default_factory=dict)
    # The names that it is sure to load with from_pretrained.
    models: tuple[str, ...] = ()

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.code) is not None


def read_script(path: Path, folder: Path) -> Script | None:
    """Read a script that is started in `folder`. Return None if it cannot be read."""
    texts, queue, unchecked = [], [path], []
    models: list[str] = []
    arguments: dict[str, str | None] = {}
    files: dict[str, Path] = {}
    imports: dict[str, str] = {}
    defaults: list[Setting] = []
    surely_imported = {path}
    # The queue grows as it is gone through.
    for file in islice(queue, _MOST_FILES):
        try:
            tree = _parsed(file)
            texts.append(ast.unparse(tree))
            nodes, variables = list(_nodes(tree, is_sure=True)), _constant_variables(tree)
            defaults += _flag_defaults(tree, file) if file == path else ()
            for name, value in _arguments(nodes, variables):
                if name == _LOADED:
                    models += filter(None, [value])
                else:
                    arguments[name] = value if arguments.get(name, value) == value else None
                    files.setdefault(name, file)
        except (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
            unchecked.append(f"{file}, which {path} imports and which cannot be read")
            continue
        roots = (file.parent, path.parent, folder)
        for node, is_sure in nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            own = list(_imported(node, file, roots))
            queue += (found for found in own if found not in queue)
            # The functions of a module need not be called.
            if is_sure and file in surely_imported and (file == path or node in tree.body):
                surely_imported.update(own)
                for module in _outside_modules(node, roots):
                    imports.setdefault(module, f"{file}:{node.lineno}")
    if left := queue[_MOST_FILES:]:
        unchecked.append(f"{len(left)} more of the modules that {path} imports, such as {left[0]}")
    if not texts:
        return None
    constants = (*(Setting(k, (v,), files[k]) for k, v in arguments.items() if v), *defaults)
    return Script("\n".join(texts), arguments, tuple(unchecked), constants, imports, tuple(models))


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


def _nodes(node: ast.AST, *, is_sure: bool) -> Iterator[tuple[ast.AST, bool]]:
    """Yield every node, and whether it stands outside any branch."""
    yield node, is_sure
    is_branch = isinstance(node, ast.If | ast.IfExp) and "__name__" not in ast.unparse(node.test)
    is_branch |= isinstance(node, ast.ExceptHandler | ast.match_case)
    for child in ast.iter_child_nodes(node):
        is_tried = isinstance(node, ast.Try | ast.With) and isinstance(child, _IMPORTS)
        yield from _nodes(child, is_sure=is_sure and not (is_branch or is_tried))


def _constant_variables(tree: ast.Module) -> dict[str, str]:
    """Find the names that are given one value in the whole file, with that value's text."""
    stores = Counter(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return {
        target.id: ast.unparse(node.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        for target in node.targets
        if isinstance(target, ast.Name) and stores[target.id] == 1
    }


def _arguments(
    nodes: Iterable[tuple[ast.AST, bool]], variables: Mapping[str, str]
) -> Iterator[tuple[str, str | None]]:
    for node, is_sure in nodes:
        if not isinstance(node, ast.Call):
            continue
        function = ast.unparse(node.func)
        is_loading = function.endswith("from_pretrained")
        given = [(keyword.arg or "", keyword.value) for keyword in node.keywords]
        if is_loading and re.search("Model|For[A-Z]", function):
            given += [(_LOADED, first) for first in node.args[:1]]
        for name, value in given:
            text = variables.get(ast.unparse(value), ast.unparse(value))
            constant = text.strip("'") if is_sure and _CONSTANT.fullmatch(text) else None
            yield "torch_dtype" if is_loading and name == "dtype" else name, constant


def _flag_defaults(tree: ast.Module, file: Path) -> Iterator[Setting]:
    """Yield what argparse gives each flag that is not passed."""
    for call in ast.walk(tree):
        if not (isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".add_argument")):
            continue
        flags = [str(flag.value) for flag in call.args if isinstance(flag, ast.Constant)]
        for keyword in call.keywords:
            if flags and keyword.arg == "default" and isinstance(keyword.value, ast.Constant):
                key = max(flags, key=len).lstrip("-").replace("-", "_")
                yield Setting(key, (str(keyword.value.value),), file)


def _imported(
    node: ast.Import | ast.ImportFrom, file: Path, roots: Sequence[Path]
) -> Iterator[Path]:
    names, places = [alias.name for alias in node.names], roots
    if isinstance(node, ast.ImportFrom):
        # What is taken from a package may be a module of it.
        names = [node.module or "", *(f"{node.module or ''}.{name}" for name in names)]
        places = file.parents[node.level - 1 : node.level] if node.level else roots
    for name in names:
        yield from islice(filter(None, (module_file(name, place) for place in places)), 1)


def _outside_modules(node: ast.Import | ast.ImportFrom, roots: Sequence[Path]) -> Iterator[str]:
    """A trainer counts even in its own checkout, since its dependencies are needed there too."""
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        names = [node.module] if node.module and not node.level else []
    for name in names:
        top = name.partition(".")[0]
        is_own = any(module_file(part, root) for part in (top, name) for root in roots)
        if top in known_trainers() or not (is_own or top in sys.stdlib_module_names):
            yield top
