"""A pyproject.toml: [project], and what setuptools and uv add to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envsmith.model.request import name_of
from envsmith.requirements.collector import Found
from envsmith.requirements.entries import parse_entry, parse_index, with_markers
from envsmith.requirements.lines import IndexKind, RequirementLine, Unusable
from envsmith.requirements.pip_file import included, read_pip_file
from envsmith.requirements.poetry import add_poetry
from envsmith.requirements.toml_nodes import TomlNode, read_toml
from envsmith.requirements.tool_sources import (
    holds_on_every_linux,
    holds_on_some_linux,
    location_of,
)
from envsmith.requirements.versions import whole_minors

_INDEX_SETTINGS: dict[str, IndexKind] = {
    "index-url": "main",
    "extra-index-url": "extra",
    "find-links": "links",
}


def read_pyproject(path: Path, found: Found) -> None:
    root = read_toml(path)
    project, tool = root["project"], root["tool"]
    if pythons := project["requires-python"]:
        try:
            found.pythons.append((whole_minors(SpecifierSet(pythons.text())), pythons.origin.place))
        except InvalidSpecifier:
            message = f"{pythons.origin.quoted} is not a range of versions"
            raise pythons.origin.error(message, 'Write one such as ">=3.10".') from None
    for item in project["dependencies"].items():
        found.add(parse_entry(item.text(), item.origin))
    if "dependencies" in project["dynamic"].texts() and not tool["poetry"]["dependencies"]:
        _add_dynamic(project["dynamic"], tool["setuptools"]["dynamic"]["dependencies"], found)
    listed = {name_of(line.requirement) for line in found.requirements}
    add_poetry(tool["poetry"], found, listed if project["dependencies"] else None)
    _add_uv(tool["uv"], found)


def _add_dynamic(dynamic: TomlNode, setuptools: TomlNode, found: Found) -> None:
    if not setuptools["file"]:
        message = "the dependencies are dynamic, and only running the project's build would tell"
        raise dynamic.origin.error(message, "Give the requirements file that the build reads.")
    for file in setuptools["file"].items():
        read_pip_file(included(file.text(), file.origin), found)


def _add_uv(uv: TomlNode, found: Found) -> None:
    sources = {canonicalize_name(name): node for name, node in uv["sources"].table().items()}
    indexes = {index["name"].text() for index in uv["index"].items()}
    used: set[str] = set()
    lines, found.requirements = found.requirements, []
    for line in lines:
        is_replaced = False
        for source, where in _applicable(
            line, sources.get(canonicalize_name(line.requirement.name))
        ):
            if index := source["index"].text():
                if index not in indexes:
                    fix = "Add a [[tool.uv.index]] with that name and its url."
                    raise source.origin.error(f"no index is named {index}", fix)
                used.add(index)
            elif location := location_of(source):
                found.add(_relocated(line.requirement, location, source))
                is_replaced |= not source["marker"] or holds_on_every_linux(where)
        if not is_replaced:
            found.add(line)
    for item in uv["constraint-dependencies"].items():
        found.add(parse_entry(item.text(), item.origin), is_constraint=True)
    for index_table in uv["index"].items():
        if not index_table["explicit"] or index_table["name"].text() in used:
            found.indexes.append(
                parse_index(
                    _kind(index_table), index_table["url"].text(), index_table["url"].origin
                )
            )
    found.no_index |= bool(uv["no-index"] or uv["pip"]["no-index"])
    for setting, kind in _INDEX_SETTINGS.items():
        found.indexes += (parse_index(kind, url.text(), url.origin) for url in uv[setting].items())


def _applicable(
    line: RequirementLine, sources: TomlNode | None
) -> Iterator[tuple[TomlNode, Requirement]]:
    """The sources that serve a line on Linux, each with a requirement that has both markers."""
    for source in sources.items() if sources else ():
        if source["extra"] or source["group"]:
            continue
        markers = (line.requirement.marker, source["marker"].text())
        text = with_markers(line.requirement.name, markers)
        entry = parse_entry(text, replace(source.origin, text=text))
        if isinstance(entry, RequirementLine) and holds_on_some_linux(entry.requirement):
            yield source, entry.requirement


def _relocated(
    requirement: Requirement, location: str, source: TomlNode
) -> RequirementLine | Unusable:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    markers = (requirement.marker, source["marker"].text())
    text = with_markers(f"{requirement.name}{extras} @ {location}", markers)
    return parse_entry(text, replace(source.origin, text=text))


def _kind(index: TomlNode) -> IndexKind:
    if index["format"].text() == "flat":
        return "links"
    return "main" if index["default"] and not index["explicit"] else "extra"
