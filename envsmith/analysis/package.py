"""A package as the checks see it, whether it is a wheel, an sdist or installed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from functools import cache, cached_property
from typing import Any, Protocol, TypeVar, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envsmith.analysis.binary.elf import ForeignFileError
from envsmith.analysis.binary.library import Library, is_library_name
from envsmith.errors import BrokenError
from envsmith.findings import finding
from envsmith.model.request import name_of
from envsmith.model.target import Target
from envsmith.util.byte_source import DamagedError, OversizedError
from envsmith.util.cache.memo import Memo

LARGEST_SOURCE = 16 << 20
_MOST_SYMBOL_BYTES = 80 << 20
_SCRIPT = re.compile(r"^\s*([\w.-]+)\s*=\s*([\w.]+)\s*:[\w. \r]+$", re.MULTILINE)
T = TypeVar("T")


class Contents(Protocol):
    """Where a package's files are read from: a wheel, an sdist or a folder."""

    def listing(self) -> Mapping[str, str]:
        """Each file's path from site-packages, with a checksum where one is known."""

    def read(self, path: str) -> bytes: ...

    def library(self, path: str) -> Library: ...

    def metadata(self) -> str: ...


@dataclass(eq=False)
class PackageFiles:
    """One package's files, with cached facts about them."""

    name: str
    version: Version
    # The site-packages folder that holds it, or would.
    root: str
    contents: Contents
    memo: Memo
    # An sdist: its compiled parts do not exist yet.
    is_source: bool = False
    # False for one that is known to come from another source than the main index.
    is_main: bool = True
    # Facts about single files, by their checksums, which it shares with other releases.
    by_content: dict[tuple[str, ...], Any] | None = None
    _files: Mapping[str, str] | None = None
    _facts: dict[tuple[str, str], Any] = field(default_factory=dict)
    _symbol_bytes: int = 0
    _libraries: dict[str, Library | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    # Not cached_property, whose one lock would make the threads take turns before Python 3.12.
    @property
    def files(self) -> Mapping[str, str]:
        if self._files is None:
            self._files = self._reading(None, self.contents.listing)
        return self._files

    @cached_property
    def top_level(self) -> set[str]:
        """The first part of each path, less any suffix."""
        return self.memo.get(
            "top level", lambda: {path.partition("/")[0].partition(".")[0] for path in self.files}
        )

    @cached_property
    def library_paths(self) -> list[str]:
        return self.memo.get("libraries", lambda: sorted(filter(is_library_name, self.files)))

    @cached_property
    def path_file_words(self) -> set[str]:
        """The words of its .pth files, which can put any folder on sys.path."""

        def read() -> set[str]:
            words: set[str] = set()
            for path in self.files:
                if path.endswith(".pth") and "/" not in path:
                    with suppress(BrokenError):  # A model's weights have this suffix too.
                        words.update(re.findall(r"\w+", self.read(path)[:4096].decode("latin-1")))
            return words

        return self.memo.get("path file words", read)

    @cached_property
    def scripts(self) -> dict[str, str]:
        """The module of each console script that needs no extra."""

        def declared() -> dict[str, str]:
            paths = [path for path in self.files if path.endswith(".dist-info/entry_points.txt")]
            text = "".join(self.text(path) for path in paths if path.count("/") == 1)
            section = text.partition("[console_scripts]")[2].partition("\n[")[0]
            return dict(_SCRIPT.findall(section))

        return self.memo.get("scripts", declared)

    @property
    def requirement_lines(self) -> list[str]:
        def declared() -> list[str]:
            headers = HeaderParser().parsestr(self._reading("METADATA", self.contents.metadata))
            return [str(line) for line in headers.get_all("Requires-Dist") or ()]

        return self.memo.get("requires", declared)

    @property
    def requires(self) -> tuple[Requirement, ...]:
        return unconditional(self.requirement_lines)

    @cached_property
    def options(self) -> list[Requirement]:
        """What each extra requires of the package that it is named after, as in trl[vllm]."""
        return [
            requirement
            for requirement in _parsed(tuple(self.requirement_lines))
            if (extra := re.fullmatch(r'extra == "(.+)"', str(requirement.marker)))
            if f"{name_of(requirement)}-".startswith(f"{extra[1]}-")
            if extra[1] != "torch"  # Its caps say only what was tested, and the rules know more.
        ]

    def requirement_on(self, name: str, target: Target) -> Requirement | None:
        return next((r for r in self.requires if name_of(r) == name and target.admits(r)), None)

    def read(self, path: str) -> bytes:
        return self._reading(path, lambda: self.contents.read(path))

    def fact_about(self, path: str, what: str, compute: Callable[[], T]) -> T:
        """Something that depends on this one file alone, computed at most once."""

        def shared() -> T:
            if self.by_content is None or path not in self.files:
                return compute()
            key = self._content_key(path, what)
            if key not in self.by_content:
                self.by_content[key] = compute()
            fact: T = self.by_content[key]
            return fact

        if (path, what) not in self._facts:
            self._facts[path, what] = self.memo.get(f"{path} {what}", shared)
        return cast(T, self._facts[path, what])

    def knows(self, path: str, what: str) -> bool:
        """Whether `fact_about` has nothing to compute."""
        is_kept = f"{path} {what}" in self.memo
        return is_kept or self._content_key(path, what) in (self.by_content or ())

    def _content_key(self, path: str, what: str) -> tuple[str, ...]:
        return self.name, path, self.files[path], what

    def text(self, path: str) -> str:
        """A small file that is needed on every run."""
        return self.memo.get(f"text {path}", lambda: self.read(path).decode(errors="replace"))

    def library(self, path: str) -> Library | None:
        """None for a file that is named like a library, and is something else."""

        def read() -> dict[str, object] | None:
            if self._symbol_bytes > _MOST_SYMBOL_BYTES:
                megabytes = _MOST_SYMBOL_BYTES >> 20
                raise OversizedError(f"the package has more than {megabytes} MB of symbols")
            try:
                library = self.contents.library(path)
            except ForeignFileError:
                return None
            self._symbol_bytes += library.symbol_bytes
            return library.to_plain()

        if path not in self._libraries:
            plain = self.memo.get(f"library {path}", lambda: self._reading(path, read))
            self._libraries[path] = Library(**plain) if plain else None  # type: ignore[arg-type]
        return self._libraries[path]

    def _reading(self, path: str | None, read: Callable[[], T]) -> T:
        try:
            return read()
        except DamagedError as error:
            name, what = self.name, f"{path} of {self}" if path else self
            message = f"cannot read {what}: {error}"
            fix = f"Fetch or install {name} again; if that changes nothing, use another release."
            cause = "package-oversized" if isinstance(error, OversizedError) else "package-damaged"
            raise BrokenError(
                finding(cause, message, fix=fix, packages=[name], file=path)
            ) from error


def unconditional(lines: Iterable[str]) -> tuple[Requirement, ...]:
    """The requirements that belong to no extra."""
    return _parsed(tuple(line for line in lines if "extra" not in line.partition(";")[2]))


@cache
def _parsed(lines: tuple[str, ...]) -> tuple[Requirement, ...]:
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):  # Old releases have such lines as `torch (>=1.9.*)`.
            requirements.append(Requirement(line))
    return tuple(requirements)
