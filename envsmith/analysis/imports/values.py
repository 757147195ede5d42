"""The objects of the model: modules, errors, and values that are only partly known."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from packaging.version import Version

from envsmith.analysis.imports.finder import Location
from envsmith.analysis.imports.outline import Outline, Span


class CannotTellError(Exception):
    """Something depended on a value that is not known."""


def _cannot_tell(*_: object) -> NoReturn:
    raise CannotTellError


class Something:
    """An object that is true and is not None. Nothing else is known of it."""

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _cannot_tell
    __iter__ = __contains__ = __getitem__ = __str__ = __hash__ = _cannot_tell


class Unknown(Something):
    """An object of which nothing is known, not even whether it is true."""

    __bool__ = _cannot_tell


class Nothing(Unknown):
    """An object that is false. Whether it is None, 0 or empty is not known."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


def truth_of(value: object) -> bool | None:
    try:
        return bool(value)
    except CannotTellError:
        return None


@dataclass(eq=False, repr=False)
class StdlibName(Unknown):
    """A name in the standard library."""

    name: str


@dataclass(eq=False, repr=False)
class FakeFunction(Something):
    """Our own version of a function that guards call."""

    call: Callable[..., Any]


class Imported(NamedTuple):
    """The value of a name that an import bound: a module, or a name in it."""

    module: str
    name: str | None = None


# The statement that gives the value, an import, or None for a value that is not known.
Binding = Span | Imported | None


class Block(NamedTuple):
    """The names that one step bound. A star import has its module in place of names."""

    line: int
    names: dict[str, Binding] | str
    is_certain: bool


@dataclass(eq=False, repr=False)
class Module(Something):
    """A module, with the names that it has bound so far."""

    name: str
    # None for one that is there, but whose source cannot be seen.
    location: Location | None
    blocks: list[Block] = field(default_factory=list)
    # The position of each name's last block, and those of the star imports.
    latest: dict[str, int] = field(default_factory=dict)
    stars: list[int] = field(default_factory=list)
    # For a block that binds names again, the positions of their blocks before.
    hidden: dict[int, dict[str, int]] = field(default_factory=dict)
    values: dict[tuple[str, Span], Any] = field(default_factory=dict)
    error: SimulatedError | None = None

    @property
    def owner(self) -> str | None:
        return self.location.distribution.name if self.location else None

    @property
    def outline(self) -> Outline | None:
        return self.location.outline if self.location else None

    @property
    def features(self) -> frozenset[str]:
        return self.outline.features if self.outline else frozenset()

    def add(self, block: Block) -> None:
        if isinstance(block.names, str):
            self.stars.append(len(self.blocks))
        else:
            if not self.latest.keys().isdisjoint(block.names):
                again = block.names.keys() & self.latest.keys()
                self.hidden[len(self.blocks)] = {name: self.latest[name] for name in again}
            self.latest.update(dict.fromkeys(block.names, len(self.blocks)))
        self.blocks.append(block)

    def keep_only(self, count: int) -> None:
        """Hide the later blocks, which were a class's or a function's."""
        while len(self.blocks) > count:
            block = self.blocks.pop()
            if isinstance(block.names, str):
                self.stars.pop()
                continue
            for name in block.names:
                del self.latest[name]
            self.latest.update(self.hidden.pop(len(self.blocks), {}))

    def absolute(self, module: str, level: int) -> str:
        if level == 0:
            return module
        parts = self.name.split(".")
        climb = level - 1 if self.location and self.location.is_package else level
        package = parts[: max(0, len(parts) - climb)]
        return ".".join([*package, module] if module else package)


@dataclass(eq=False, repr=False)
class Function(Something):
    """A function of the analysed code, which a guard may call."""

    module: Module
    node: ast.FunctionDef


class CodePlace(NamedTuple):
    """One line of a traceback."""

    owner: str | None
    path: str
    line: int


@dataclass(eq=False)
class SimulatedError(Exception):
    """An exception that the analysed code would raise."""

    kind: str
    message: str = ""
    # The module that is missing, or that lacks the name.
    module: str | None = None
    name: str | None = None
    provider: str | None = None
    # From where it is raised, out through each import.
    traceback: tuple[CodePlace, ...] = ()
    # False where it steers the analysis, but is not sure enough to be reported.
    is_reportable: bool = True

    @property
    def identity(self) -> object:
        """It is the same along whichever chain of imports the error is reached."""
        return self.message, self.traceback[:1]

    def caught_by(self, kinds: Sequence[str]) -> bool | None:
        """None if a class of the package's own is involved, whose bases are not known."""
        if self.kind in kinds or {"Exception", "BaseException"} & set(kinds):
            return True
        own = "ModuleNotFoundError" if self.kind == "PackageNotFoundError" else self.kind
        raised, *caught = (getattr(builtins, kind, None) for kind in (own, *kinds))
        if not isinstance(raised, type):
            return None
        if any(isinstance(kind, type) and issubclass(raised, kind) for kind in caught):
            return True
        return None if None in caught else False


class VersionInfo(NamedTuple):
    """The target's sys.version_info, whose patch release is not known."""

    major: int
    minor: int
    micro: Unknown


class TorchVersion(str):
    """torch.__version__, a string that compares as a version with strings and tuples."""

    __hash__ = str.__hash__

    def order(self, other: object) -> int:
        text = ".".join(map(str, other)) if isinstance(other, tuple) else str(other)
        return (Version(self) > Version(text)) - (Version(self) < Version(text))
