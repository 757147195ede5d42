"""Text from users, locks and packages stays text in whatever envsmith writes."""

import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tomli_w

from envsmith.ci.summary import CellRow, as_junit, as_markdown
from envsmith.findings import finding
from tests.support.commands import ROOT, in_process

ANOTHER_LINE = "\nRUN planted"


def with_each_text_extended(value):
    """Copies of a document, in each of which one string or key has gained a line."""
    if isinstance(value, str):
        yield value + ANOTHER_LINE
    elif isinstance(value, list):
        for n, item in enumerate(value):
            yield from ([*value[:n], new, *value[n + 1 :]] for new in with_each_text_extended(item))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: new} for new in with_each_text_extended(item))
            yield {name + ANOTHER_LINE * (name == key): old for name, old in value.items()}


@pytest.mark.parametrize("kind", ["dockerfile", "requirements"])
def test_no_text_in_a_lock_adds_a_line_to_an_export(kind):
    lock = tomllib.loads((ROOT / "tests/stored/pylock.format-1.toml").read_text())
    built = next(package for package in lock["packages"] if "sdist" in package)
    lock["tool"]["envsmith"]["base"] |= {"reference": "base:1", "location": "registry"}
    # The address of a file from another source is written out.
    lock["packages"] = [built, *(p for p in lock["packages"] if p["name"] == "torch")]
    lock["packages"][1]["tool"] = {"envsmith": {"source": "url"}}
    del built["tool"]["envsmith"]["build-requires"][1:]
    statuses = set()
    for changed in with_each_text_extended(lock):
        Path("pylock.toml").write_text(tomli_w.dumps(changed))
        result = in_process("export", kind)
        assert ANOTHER_LINE not in result.json.get("text", "")
        statuses.add(result.status)
    assert statuses == {0, 2}


def test_a_base_adds_no_line_to_a_dockerfile():
    lock = ROOT / "tests/stored/pylock.format-1.toml"
    assert in_process("export", "dockerfile", lock, "--base", "a:1" + ANOTHER_LINE).status == 2


def test_an_error_adds_no_markup_to_a_summary():
    text = "a | b\n| c |\x1b[2J <img src=x> [link](https://example.test) `code` @everyone"
    rows = [CellRow("cell", "failed", text, error=finding("unknown", text, evidence=[text]))]
    [row] = as_markdown(rows).splitlines()[2:]
    assert row.count("|") == 5
    assert not any(mark in row for mark in ("<", "[", "`", "@", "://", "\x1b"))
    assert "<img src=x>" in ElementTree.fromstring(as_junit(rows)).find(".//failure").text
