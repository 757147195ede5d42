"""The tables under [tool.poetry]."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name

from envsmith.requirements.collector import Found
from envsmith.requirements.entries import parse_entry, parse_index, with_markers
from envsmith.requirements.lines import IndexKind, RequirementLine, Unusable
from envsmith.requirements.toml_nodes import TomlNode
from envsmith.requirements.tool_sources import holds_on_some_linux, location_of
from envsmith.requirements.versions import alternatives, newest, python_range, whole_minors


def add_poetry(poetry: TomlNode, found: Found, listed: Collection[str] | None) -> None:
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
                entry = _entry(name, table)
            except ValueError:
                fix = 'Write a constraint such as "^1.2", "~1.2.3" or ">=1.2,<2".'
                raise table.origin.error(f"the version of {name} cannot be read", fix) from None
            found.add(entry)
            if isinstance(entry, RequirementLine) and holds_on_some_linux(entry.requirement):
                used.add(table["source"].text().lower())
    for source in poetry["source"].items():
        priority = source["priority"].text()
        # The source that stands for PyPI has no URL.
        if source["url"] and (priority != "explicit" or source["name"].text().lower() in used):
            kind: IndexKind = "main" if priority == "default" or source["default"] else "extra"
            found.indexes.append(parse_index(kind, source["url"].text(), source["url"].origin))


def _entry(name: str, table: TomlNode) -> RequirementLine | Unusable:
    location = location_of(table)
    wanted = f" @ {location}" if location else newest(alternatives(table["version"].text()))
    extras = ",".join(table["extras"].texts())
    platform = table["platform"].text()
    markers = (
        table["markers"].text(),
        platform and f"sys_platform == {platform!r}",
        _python_marker(table["python"].text()),
    )
    text = with_markers(f"{name}{f'[{extras}]' if extras else ''}{wanted}", markers)
    return parse_entry(text, replace(table.origin, text=text))


def _python_marker(constraint: str) -> str:
    def comparison(clause: Specifier) -> str:
        version = clause.version.removesuffix(".*")
        variable = "python_version" if version.count(".") < 2 else "python_full_version"
        return f"{variable} {clause.operator} '{version if '.' in version else clause.version}'"

    sides = [sorted(whole_minors(side), key=str) for side in alternatives(constraint)]
    return " or ".join(" and ".join(map(comparison, side)) for side in sides) if all(sides) else ""
