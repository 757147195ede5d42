"""conda's environment.yml."""

from __future__ import annotations

from pathlib import Path

from envsmith.errors import UsageError
from envsmith.requirements.collector import Collector
from envsmith.requirements.conda_specs import add_conda_spec
from envsmith.requirements.lines import Origin
from envsmith.requirements.pip_file import add_pip_line
from envsmith.util.yaml_nodes import Node, read_yaml


def read_conda_file(path: Path, found: Collector) -> None:
    dependencies = read_yaml(path).mapping().get("dependencies")
    if dependencies is None:
        fix = "Give a conda environment file, a requirements.txt or a pyproject.toml."
        message = f"{path} names no package, as it has no `dependencies`"
        raise UsageError.because("bad-input", message, fix)
    for item in dependencies.items():
        if isinstance(item.raw.value, str):
            if not item.is_empty:
                add_conda_spec(_origin(item), found)
            continue
        for key, section in item.mapping().items():
            _add_section(key, section, found)


def _add_section(key: str, section: Node, found: Collector) -> None:
    if key == "pip":
        for item in section.items():
            if not item.is_empty:
                add_pip_line(_origin(item), found)
    elif key in ("sel(linux)", "sel(unix)"):
        add_conda_spec(_origin(section), found)
    elif key not in ("sel(win)", "sel(osx)"):
        raise section.error("only `pip:` may hold a list here", "Write name or name=version.")


def _origin(node: Node) -> Origin:
    return Origin(node.path, f"line {node.line}", node.text())
