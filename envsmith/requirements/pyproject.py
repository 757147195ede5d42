"""A pyproject.toml: [project], and what setuptools, uv and Poetry add to it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.utils import canonicalize_name

from envsmith.model.request import name_of
from envsmith.model.target import Release, Target
from envsmith.requirements.collector import Collector
from envsmith.requirements.entries import parse_entry, parse_index, with_markers
from envsmith.requirements.lines import IndexKind, RequirementLine, Unusable
from envsmith.requirements.pip_file import included, read_pip_file
from envsmith.requirements.toml_nodes import TomlNode, read_toml
from envsmith.requirements.versions import alternatives, newest, python_range, whole_minors

_INDEX_SETTINGS: dict[str, IndexKind] = {
    "index-url": "main",
    "extra-index-url": "extra",
    "find-links": "links",
}
_LINUXES = [
    Target((), Release(3, minor), Release(2, 28), machine)
    for minor in range(8, 16)
    for machine in ("x86_64", "aarch64")
]


def read_pyproject(path: Path, found: Collector) -> None:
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
    _add_poetry(tool["poetry"], found, listed if project["dependencies"] else None)
    _add_uv(tool["uv"], found)


def _add_dynamic(dynamic: TomlNode, setuptools: TomlNode, found: Collector) -> None:
    if not setuptools["file"]:
        message = "the dependencies are dynamic, and only running the project's build would tell"
        raise dynamic.origin.error(message, "Give the requirements file that the build reads.")
    for file in setuptools["file"].items():
        read_pip_file(included(file.text(), file.origin), found)


def _add_uv(uv: TomlNode, found: Collector) -> None:
    sources = {str(canonicalize_name(name)): node for name, node in uv["sources"].table().items()}
    indexes = {index["name"].text() for index in uv["index"].items()}
    used: set[str] = set()
    lines, found.requirements = found.requirements, []
    for line in lines:
        is_replaced = False
        for source, marked in _applicable(line, sources.get(name_of(line.requirement))):
            if index := source["index"].text():
                if index not in indexes:
                    fix = "Add a [[tool.uv.index]] with that name and its url."
                    raise source.origin.error(f"no index is named {index}", fix)
                used.add(index)
            elif location := _location_of(source):
                found.add(_relocated(line.requirement, location, source))
                is_replaced |= not source["marker"] or all(_applies_on_linux(marked))
        if not is_replaced:
            found.add(line)
    for item in uv["constraint-dependencies"].items():
        found.add(parse_entry(item.text(), item.origin), is_constraint=True)
    for index_table in uv["index"].items():
        if not index_table["explicit"] or index_table["name"].text() in used:
            _add_index(_uv_index_kind(index_table), index_table["url"], found)
    found.no_index |= bool(uv["no-index"] or uv["pip"]["no-index"])
    for setting, kind in _INDEX_SETTINGS.items():
        for url in uv[setting].items():
            _add_index(kind, url, found)


def _add_index(kind: IndexKind, url: TomlNode, found: Collector) -> None:
    found.indexes.append(parse_index(kind, url.text(), url.origin))


def _applicable(
    line: RequirementLine, sources: TomlNode | None
) -> Iterator[tuple[TomlNode, Requirement]]:
    """Yield the sources that apply on Linux, each with a requirement that has both markers."""
    if not sources:
        return
    for source in sources.items():
        if source["extra"] or source["group"]:
            continue
        markers = (line.requirement.marker, source["marker"].text())
        text = with_markers(line.requirement.name, markers)
        entry = parse_entry(text, replace(source.origin, text=text))
        if isinstance(entry, RequirementLine) and any(_applies_on_linux(entry.requirement)):
            yield source, entry.requirement


def _relocated(
    requirement: Requirement, location: str, source: TomlNode
) -> RequirementLine | Unusable:
    extras = _in_brackets(sorted(requirement.extras))
    markers = (requirement.marker, source["marker"].text())
    text = with_markers(f"{requirement.name}{extras} @ {location}", markers)
    return parse_entry(text, replace(source.origin, text=text))


def _uv_index_kind(index: TomlNode) -> IndexKind:
    if index["format"].text() == "flat":
        return "links"
    return "main" if index["default"] and not index["explicit"] else "extra"


def _add_poetry(poetry: TomlNode, found: Collector, listed: Collection[str] | None) -> None:
    """Where [project] has `listed` the packages, Poetry's table only says more about them."""
    used = set()
    for name, node in poetry["dependencies"].table().items():
        if listed is not None and name != "python" and canonicalize_name(name) not in listed:
            continue
        for variant in node.items():
            table = variant
            if not isinstance(variant.value, dict):
                table = replace(variant, value={"version": variant.value})
            if table["optional"]:
                continue
            try:
                if name == "python":
                    pythons = python_range(alternatives(table["version"].text()))
                    found.pythons.append((pythons, table.origin.place))
                    continue
                entry = _poetry_entry(name, table)
            except ValueError:
                fix = 'Write a constraint such as "^1.2", "~1.2.3" or ">=1.2,<2".'
                raise table.origin.error(f"the version of {name} cannot be read", fix) from None
            found.add(entry)
            if isinstance(entry, RequirementLine) and any(_applies_on_linux(entry.requirement)):
                used.add(table["source"].text().lower())
    for source in poetry["source"].items():
        priority = source["priority"].text()
        # The source that stands for PyPI has no URL.
        if source["url"] and (priority != "explicit" or source["name"].text().lower() in used):
            kind: IndexKind = "main" if priority == "default" or source["default"] else "extra"
            _add_index(kind, source["url"], found)


def _poetry_entry(name: str, table: TomlNode) -> RequirementLine | Unusable:
    location = _location_of(table)
    version = f" @ {location}" if location else newest(alternatives(table["version"].text()))
    extras = table["extras"].texts()
    platform = table["platform"].text()
    markers = (
        table["markers"].text(),
        platform and f"sys_platform == {platform!r}",
        _python_marker(table["python"].text()),
    )
    text = with_markers(f"{name}{_in_brackets(extras)}{version}", markers)
    return parse_entry(text, replace(table.origin, text=text))


def _in_brackets(extras: list[str]) -> str:
    return f"[{','.join(extras)}]" if any(extras) else ""


def _python_marker(constraint: str) -> str:
    def comparison(clause: Specifier) -> str:
        version = clause.version.removesuffix(".*")
        variable = "python_version" if version.count(".") < 2 else "python_full_version"
        return f"{variable} {clause.operator} '{version if '.' in version else clause.version}'"

    sides = [sorted(whole_minors(side), key=str) for side in alternatives(constraint)]
    return " or ".join(" and ".join(map(comparison, side)) for side in sides) if all(sides) else ""


def _location_of(source: TomlNode) -> str:
    """Return a uv or Poetry table's repository, URL or path, as pip would take it."""
    folder = source["subdirectory"].text()
    if repository := source["git"].text():
        revision = (source["rev"] or source["tag"] or source["branch"]).text()
        url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    elif not (url := source["url"].text()):
        return "." if source["workspace"] else (source["path"] or source["file"]).text()
    separator = "&" if "#" in url else "#"
    return f"{url}{separator}subdirectory={folder}" if folder else url


def _applies_on_linux(requirement: Requirement) -> list[bool]:
    """Evaluate its marker for each Python and CPU architecture that a lock can be for."""
    return [target.admits(requirement) for target in _LINUXES]
