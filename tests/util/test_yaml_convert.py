"""YAML becomes dataclasses by their type hints, and errors name the line."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pytest

from envsmith.errors import UsageError
from envsmith.model.target import Release
from envsmith.util.yaml_convert import ENTRY_NAME, Key, Parse, convert
from envsmith.util.yaml_nodes import read_yaml


@dataclass(frozen=True)
class Card:
    INHERITS_BY: ClassVar[str] = "like"

    name: Annotated[str, ENTRY_NAME]
    oldest_python: Release
    aliases: Annotated[tuple[Annotated[str, Parse(str.upper)], ...], Key("aka")] = ()
    sizes: dict[int, Release | None] = field(default_factory=dict)
    bus: Literal["pcie", "sxm"] = "pcie"
    sold: bool = True

    def __post_init__(self):
        if self.name in self.aliases:
            raise ValueError("an alias repeats the name")


def cards(text):
    Path("cards.yaml").write_text(text)
    return convert(read_yaml(Path("cards.yaml")), dict[str, Card])


def test_each_hint_gives_its_type():
    first = "A: &a {oldest-python: 3.10, aka: x, sizes: {40: 8.0, 80: null}, bus: null}"
    sizes = {40: Release(8, 0), 80: None}
    assert cards(f"{first}\nB: {{like: *a, aka: [y, z], sold: false}}") == {
        "A": Card("A", Release(3, 10), ("X",), sizes),
        "B": Card("B", Release(3, 10), ("Y", "Z"), sizes, sold=False),
    }


@pytest.mark.parametrize(
    ("lines", "message", "fix"),
    [
        ("aka: b", "line 2: `oldest-python` is missing", "Correct"),
        ("oldest_python: 3.9", "line 2: `oldest_python` is not a known key", "`oldest-python`"),
        ("oldest-python: three", "line 2: 'three' is not a version", "Correct"),
        ("oldest-python: 3.9\n  bus: usb", "line 3: 'usb' is not a bus", "pcie, sxm"),
        ("oldest-python: 3.9\n  sold: 1", "line 3: '1' is not a sold", "true, false"),
        ("oldest-python: 3.9\n  sizes: {big: 8.0}", "line 3: invalid literal", "Correct"),
        ("oldest-python: 3.9\n  sizes: [1]", "line 3: expected `name: value`", "Correct"),
        ("oldest-python: 3.9\n  aka: a", "line 2: an alias repeats the name", "Correct"),
    ],
)
def test_an_error_names_its_line_and_a_next_step(lines, message, fix):
    with pytest.raises(UsageError, match=f"cards.yaml, {message}") as caught:
        cards(f"A:\n  {lines}")
    assert fix in caught.value.findings[0].fix
