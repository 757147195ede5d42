"""A requirements.txt, as pip reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envsmith.errors import UsageError
from envsmith.files import read_text
from envsmith.urls import redact

_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_HARMLESS_OPTIONS = (
    *("--no-binary", "--only-binary", "--prefer-binary", "--pre", "--require-hashes"),
    *("--trusted-host", "--no-index", "--use-feature", "--no-build-isolation", "--index-strategy"),
)


@dataclass
class RequirementsFile:
    # One with a URL names a wheel.
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    # The places of lines that name other indexes.
    other_indexes: list[str] = field(default_factory=list)
    # For each line that names source code, its place and the package's name if it gives one.
    from_source: dict[str, str | None] = field(default_factory=dict)


def read_requirements(paths: list[Path]) -> RequirementsFile:
    found = RequirementsFile()
    for path in paths:
        _read(path, found, found.requirements, ())
    if not found.requirements:
        message = (
            f"{' and '.join(map(str, paths))} names no package that an index or a wheel supplies"
        )
        raise UsageError.because("bad-input", message, "Write one a line, such as torch==2.6.0.")
    return found


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    # Text pasted from a web page has spaces that look ordinary and are not.
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ").replace("\N{ZERO WIDTH SPACE}", "")
    pending, first = "", 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        pending, first = f"{pending} {line.removesuffix(chr(92))}".strip(), first or number
        if not line.endswith("\\"):
            if pending:
                yield first, pending
            pending, first = "", 0


def _read(
    path: Path, found: RequirementsFile, into: list[Requirement], above: tuple[Path, ...]
) -> None:
    if path.resolve() in above:
        raise UsageError.because("bad-input", f"{path} includes itself", "Remove that -r or -c.")
    for number, line in _lines(path):
        place = f"{path}, line {number}"
        option = _OPTION.fullmatch(line)
        name, value = option.groups() if option else (None, line)
        if name in ("-r", "--requirement", "-c", "--constraint"):
            inner = path.parent / value.strip("\"'")
            if not inner.is_file():
                raise UsageError.because(
                    "bad-input", f"{place}: there is no {inner}", "Check the path."
                )
            target = into if name in ("-r", "--requirement") else found.constraints
            _read(inner, found, target, (*above, path.resolve()))
        elif name in _INDEX_OPTIONS:
            found.other_indexes.append(place)
        elif name in (None, "-e", "--editable"):
            text = re.split(r"\s+--?[a-zA-Z]", value)[0]
            try:
                requirement = _requirement(
                    f"./{text}" if name and ":" not in text else text, path.parent, place
                )
            except (ValueError, RuntimeError) as error:
                message = f"{place}: {redact(text)[:80]!r} is not a requirement, a path or a URL"
                raise UsageError.because(
                    "bad-input", message, "Correct or remove that line."
                ) from error
            if isinstance(requirement, Requirement):
                into.append(requirement)
            else:
                found.from_source[place] = requirement
        elif name not in _HARMLESS_OPTIONS:
            message = f"{place}: {name} is not an option of a requirements file"
            raise UsageError.because("bad-input", message, "Correct or remove that line.")


def _requirement(text: str, folder: Path, place: str) -> Requirement | str | None:
    """For a checkout, a repository or an archive of source: the package's name, if it is given."""
    is_location = re.match(r"[\w+]+://|[./]|~/", text) or re.fullmatch(
        r"[^\s@]+\.whl(\[.*\])?(\s*;.*)?", text
    )
    if is_location:
        location, _, marker = text.partition(";")
        location, bracket, extras = location.strip().partition(".whl[")
        location += bracket[:-1]
        url = location if "://" in location else _local(location, folder).as_uri()
        if not urlsplit(url).path.endswith(".whl"):
            egg = re.search(r"[#&]egg=([\w.-]+)", location)
            return egg[1] if egg else None
        text = f"{wheel_name(url, place)}{bracket[-1:]}{extras} @ {url}" + (
            f" ; {marker}" if marker else ""
        )
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        is_command = re.match(r"[!%]?(python3? -m |uv )?(pip3?|conda) ", text)
        fix = "Write a name and, if you like, versions: trl, or trl==0.9.6."
        fix = "List its packages, one a line." if is_command else fix
        message = f"{place}: {redact(text)[:80]!r} is not a requirement"
        raise UsageError.because("bad-input", message, fix) from error
    if requirement.url is None:
        return requirement
    if "://" not in requirement.url:
        requirement.url = _local(requirement.url.removeprefix("file:"), folder).as_uri()
    parts = urlsplit(requirement.url)
    is_absent = parts.scheme == "file" and not Path(url2pathname(parts.path)).is_file()
    if not parts.path.endswith(".whl"):
        return requirement.name
    if is_absent and is_location:
        message = f"{place}: there is no {url2pathname(parts.path)}"
        raise UsageError.because("bad-input", message, "Check the path.")
    wheel_name(requirement.url, place)
    # `pip freeze` writes the path on the machine that built the package.
    return requirement.name if is_absent else requirement


def _local(location: str, folder: Path) -> Path:
    """pip takes a path from the current folder; people mean it from the file's as often."""
    path = Path(location).expanduser()
    return (path if path.exists() else folder / path).absolute()


def wheel_name(url: str, place: str) -> str:
    filename = unquote(urlsplit(url).path.rpartition("/")[2])
    try:
        return parse_wheel_filename(filename)[0]
    except InvalidWheelFilename as error:
        message = f"{place}: {filename} is not a wheel's name"
        fix = "Restore the name that it was published under; installers read its tags from that."
        raise UsageError.because("bad-input", message, fix) from error
