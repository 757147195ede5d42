"""Which file of which distribution a module comes from, and cached readings of that file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeVar

from envsmith.analysis.imports.outline import Outline, Span, plain_outline
from envsmith.analysis.imports.user_code import UserCode
from envsmith.analysis.package import PackageFiles
from envsmith.analysis.wheels import Wheel
from envsmith.model.target import Release
from envsmith.util.python_source import decode

T = TypeVar("T")
_COMPILED = re.compile(r"([^.]+)(\.cpython-(\d+)[\w-]*|\.abi3)?\.(so|pyc)")
_ALL = re.compile(rb"^__all__\b[^=\n]*=\s*[\[(]([^\])]*)", re.MULTILINE)
_MUTATION = r"\s*(\[.*\]\s*[-+|]?=[^=]|\.(append|extend|update|add|pop|remove|insert|setdefault)\()"
Distribution = PackageFiles | UserCode


@dataclass(frozen=True)
class Location:
    """The file or folder that a module comes from."""

    distribution: Distribution
    path: str
    kind: Literal["source", "compiled", "namespace"]
    # A compiled module lies beside this source, which may be only its fallback.
    is_also_compiled: bool = False

    @cached_property
    def is_package(self) -> bool:
        return self.kind == "namespace" or "/__init__." in self.path

    @cached_property
    def outline(self) -> Outline | None:
        """None if the file is not Python, or not a Python that this one can parse."""

        def read() -> tuple[Any, ...] | None:
            return plain_outline(_text(self), self.path.partition("/")[0])

        plain = self._remember("outline", read) if self.kind == "source" else None
        return Outline(*plain) if plain else None

    @property
    def has_outline(self) -> bool:
        """Whether `outline` would be answered without reading the file."""
        files = self.distribution
        return isinstance(files, UserCode) or files.knows(self.path, "outline")

    def keep_outline(self, plain: tuple[Any, ...]) -> None:
        self._remember("outline", lambda: plain)

    @cached_property
    def stub(self) -> Location | None:
        stem = self.path.partition(".")[0]
        paths = (f"{stem}.pyi", f"{stem}/__init__.pyi")
        path = next((path for path in paths if path in self.distribution.files), None)
        return Location(self.distribution, path, "source") if path and path != self.path else None

    def statement(self, span: Span) -> str:
        def cut() -> str:
            first, start, last, end = span
            lines = [line.encode() for line in _text(self).split("\n")[first - 1 : last]]
            is_function = re.match(rb"\s*(@|def |async )", lines[0])
            if not is_function:
                lines[-1] = lines[-1][:end]
            lines[0] = b" " * start + lines[0][start:]
            text = b"\n".join(lines).decode(errors="replace")
            return f"if 1:\n{text}" if start else text  # Indented code parses only in a block.

        return self._remember(f"statement {span}", cut)

    def matches(self, pattern: str) -> bool:
        return self._remember(f"matches {pattern}", lambda: bool(re.search(pattern, _text(self))))

    def mutates(self, name: str) -> bool:
        """Whether the container of this name may be altered after it is made."""
        word = re.escape(name)
        return self.matches(rf"(?m){word}{_MUTATION}|^[ \t]*[\w.]+\({word}[,)]")

    def _remember(self, what: str, compute: Callable[[], T]) -> T:
        return self.distribution.fact_about(self.path, what, compute)


@lru_cache(maxsize=64)
def _text(location: Location) -> str:
    return decode(location.distribution.read(location.path))


def prefetch(distribution: Distribution, path: str) -> None:
    """Say that a file will be read. Otherwise each read would wait for the server in its turn."""
    if isinstance(distribution, PackageFiles) and isinstance(distribution.contents, Wheel):
        distribution.contents.prefetch(path)


def _sources(distribution: Distribution, folder: str = "") -> Iterator[tuple[str, bytes]]:
    paths = [p for p in distribution.files if p.endswith((".py", ".pyi")) and p.startswith(folder)]
    for path in paths:
        prefetch(distribution, path)
    return ((path, distribution.read(path)) for path in paths)


def mentions(distribution: Distribution, word: str, pattern: str) -> bool:
    """Whether any of its sources matches. Only those with `word` in them are searched."""

    def search() -> bool:
        texts = (data for _, data in _sources(distribution) if word.encode() in data)
        return any(re.search(pattern.encode(), data) for data in texts)

    return distribution.memo.get(f"mentions {pattern}", search)


def holds_module(distribution: Distribution, name: str) -> bool:
    """Whether it has a module of this name in any of its folders."""

    def survey() -> set[str]:
        paths = (path for path in distribution.files if path.endswith((".py", ".so")))
        return {part.partition(".")[0] for path in paths for part in path.split("/")[1:]}

    return name in distribution.memo.get("module names", survey)


def bundles_module(distribution: Distribution, name: str) -> bool:
    """Whether it has a module of this name in a folder that is no package, as bundled code is."""

    def survey() -> set[str]:
        paths = (path.split("/") for path in distribution.files if path.endswith((".py", ".so")))
        return {
            parts[depth].partition(".")[0]
            for parts in paths
            for depth in range(1, len(parts))
            if "/".join([*parts[:depth], "__init__.py"]) not in distribution.files
        }

    return name in distribution.memo.get("bundled modules", survey)


def exporters(distribution: Distribution, folder: str) -> dict[str, str]:
    """For each name in an `__all__` below the folder, the first module that lists it."""

    def search() -> dict[str, str]:
        modules: dict[str, str] = {}
        for path, data in _sources(distribution, folder):
            start = data.rfind(b"\n__all__") + 1
            if listed := _ALL.match(data, start):
                module = path.partition(".")[0].removesuffix("/__init__").replace("/", ".")
                for name in re.findall(rb"\w+", listed[1]):
                    modules.setdefault(name.decode(), module)
        return modules

    return distribution.memo.get(f"exporters {folder}", search)


class _Layout:
    """The modules and folders of one distribution, as one version of Python sees them."""

    def __init__(self, distribution: Distribution, python: Release) -> None:
        self.distribution, self._tag = distribution, f"{python.major}{python.minor}"
        self.tops, self.folders, self.compiled = distribution.memo.get(
            f"layout {python}", self._scan
        )

    def _scan(self) -> tuple[set[str], set[str], dict[str, str]]:
        """Its top-level names, its folders, and its compiled files by their paths less suffixes."""
        tops, folders, compiled = set[str](), set[str](), {}
        for path in self.distribution.files:
            tops.add(path.partition("/")[0].partition(".")[0])
            folder = path
            while (folder := folder.rpartition("/")[0]) and folder not in folders:
                folders.add(folder)
            match = _COMPILED.fullmatch(path) if path.endswith((".so", ".pyc")) else None
            if match and match[3] in (None, self._tag):
                compiled[match[1]] = path
        return tops, folders, compiled


class Finder:
    """Finds a module among the distributions, in the order that Python would."""

    def __init__(self, distributions: Sequence[Distribution], python: Release) -> None:
        self.distributions = {distribution.name: distribution for distribution in distributions}
        self._layouts: defaultdict[str, list[_Layout]] = defaultdict(list)
        self.folders: dict[str, Collection[str]] = {}
        self._found: dict[str, Location | None] = {}
        for distribution in distributions:
            layout = _Layout(distribution, python)
            self.folders[distribution.name] = layout.folders
            for top in layout.tops:
                self._layouts[top].append(layout)

    def packages_distributions(self) -> dict[str, list[str]]:
        """The distributions that have files under each top-level name."""
        return {top: [x.distribution.name for x in found] for top, found in self._layouts.items()}

    def find(self, module: str) -> Location | None:
        if module not in self._found:
            self._found[module] = self._search(module.replace(".", "/"))
        return self._found[module]

    def _search(self, stem: str) -> Location | None:
        layouts = self._layouts.get(stem.partition("/")[0], ())
        for path in (f"{stem}/__init__", stem):
            for layout in layouts:
                if f"{path}.py" in layout.distribution.files:
                    is_compiled = layout.compiled.get(path, "").endswith(".so")
                    return Location(layout.distribution, f"{path}.py", "source", is_compiled)
                if path in layout.compiled:
                    return Location(layout.distribution, layout.compiled[path], "compiled")
        holders = (layout.distribution for layout in layouts if stem in layout.folders)
        return next((Location(holder, stem, "namespace") for holder in holders), None)
