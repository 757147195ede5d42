"""Which releases of transformers know a model's type."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.errors import UnfinishedError
from envsmith.sources.links import Link
from envsmith.sources.pages import listed_links
from envsmith.sources.ranged import Remote
from envsmith.sources.zips import member_pieces, read_directory
from envsmith.util.bundled import bundled
from envsmith.util.byte_source import DamagedError
from envsmith.util.yaml_convert import convert
from envsmith.util.yaml_nodes import read_yaml

_REGISTERS = re.compile(r"transformers/models/auto/(configuration_auto|auto_mappings)\.py")
_REGISTER = "CONFIG_MAPPING_NAMES"
_LARGEST_FILE = 8 << 20


@dataclass(frozen=True)
class ModelTypes:
    """The contents of matrices/model_types.yaml."""

    oldest: Version
    newest: Version
    # The types that each range of releases has. `oldest` has no lower bound.
    releases: Mapping[str, tuple[str, ...]]

    def releases_with(self, model_type: str) -> SpecifierSet | None:
        ranges = (text for text, names in self.releases.items() if model_type in names)
        text = next(ranges, None)
        return None if text is None else SpecifierSet("" if text == "all" else text)


@cache
def model_types() -> ModelTypes:
    return convert(read_yaml(bundled("matrices") / "model_types.yaml", trusted=True), ModelTypes)


def releases_with(model_type: str, remote: Remote) -> SpecifierSet | None:
    """Look in the table, and then in the wheels that were released after it was measured."""
    table = model_types()
    if (known := table.releases_with(model_type)) is not None:
        return known
    newer = [wheel for wheel in released_wheels(remote) if wheel.version > table.newest]
    having = (wheel for wheel in newer if model_type in types_in(wheel, remote))
    return next((SpecifierSet(f">={wheel.version}") for wheel in having), None)


def released_wheels(remote: Remote) -> list[Link]:
    """One for each release of transformers, oldest first."""
    links = listed_links(remote.client, "transformers")
    wheels = {link.version: link for link in links if link.is_wheel and link.is_released}
    return [wheels[version] for version in sorted(wheels)]


def types_in(wheel: Link, remote: Remote) -> set[str]:
    """Read the types that AutoConfig knows from a wheel's source, without running it."""
    source = remote.open(wheel)
    try:
        members = (m for name, m in read_directory(source).items() if _REGISTERS.fullmatch(name))
        texts = (b"".join(member_pieces(source, member, _LARGEST_FILE)) for member in members)
        return {name for text in texts for name in _registered(ast.parse(text))}
    except (DamagedError, SyntaxError) as error:
        raise UnfinishedError.because("bad-wheel", f"{wheel.filename}: {error}") from error


def _registered(module: ast.Module) -> Iterator[str]:
    """Yield the keys of the pairs and dicts in each statement that builds the register."""
    for statement in module.body:
        if not ast.unparse(statement).startswith(_REGISTER):
            continue
        for node in ast.walk(statement):
            keys = node.keys if isinstance(node, ast.Dict) else []
            for key in node.elts[:1] if isinstance(node, ast.Tuple) else keys:
                if isinstance(key, ast.Constant):
                    yield str(key.value)
