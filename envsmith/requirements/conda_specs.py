"""One conda package, as a Python distribution, a Python, a CUDA release or nothing."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envsmith.model.target import Release
from envsmith.requirements.collector import Collector
from envsmith.requirements.lines import Origin, RequirementLine
from envsmith.requirements.versions import alternatives, newest, python_range
from envsmith.util.bundled import bundled
from envsmith.util.yaml_convert import convert
from envsmith.util.yaml_nodes import read_yaml

_SPEC = re.compile(
    r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.-]*)\s*"
    r"(?:(?P<version>[=<>!~]*[\d*](?:[\w.*+!]|[,|][=<>!~]*)*)(?:[=\s]+(?P<build>[\w.*+<>-]+))?)?"
    r"\s*(?:\[(?P<keys>.*)\])?"
)
_KEY = re.compile(r"""(\w+)=(?:["']([^"']*)["']|([^,\s]*))""")
_PYTHON_BUILD = re.compile(r"^py|py\d|pyh")
_CUDA_BUILD = re.compile(r"cu(?:da)?[_-]?(\d\d)\.?(\d)")


@dataclass(frozen=True)
class CondaNames:
    """How conda's package names map to PyPI's. matrices/conda.yaml explains each field."""

    source: str
    renames: dict[str, str]
    not_python: tuple[str, ...]
    python_after_all: tuple[str, ...]
    longer_versions: tuple[str, ...]
    cuda: tuple[str, ...]


@cache
def conda_names() -> CondaNames:
    return convert(read_yaml(bundled("matrices") / "conda.yaml", trusted=True), CondaNames)


def add_conda_spec(origin: Origin, found: Collector) -> None:
    channel, written, version, build = _parts(origin)
    names = conda_names()
    name: str = canonicalize_name(written)
    if build in ("dev_0", "<develop>"):
        reason = f"{written} was installed from a local folder"
        found.add(origin.unusable(written, reason, "Remove the line, or name a release of it."))
        return
    is_by_pip = build in ("pypi_0", "<pip>")
    distribution = name if is_by_pip else names.renames.get(name, name)
    if cuda := _cuda(name, channel, version, build):
        found.cudas.append((distribution, cuda))
    if name != "python" and not is_by_pip and not _is_distribution(name, build):
        found.skipped.append(written)
        return
    try:
        sides = alternatives(_with_wildcard(version, build, distribution, is_by_pip=is_by_pip))
        if name == "python":
            found.pythons.append((python_range(sides), origin.place))
            return
        line = RequirementLine(Requirement(f"{distribution}{newest(sides)}"), origin.place)
    except ValueError:
        reason = f"{origin.quoted} has a version that no Python package can have"
        found.add(origin.unusable(distribution, reason, "Correct the version, or remove the line."))
        return
    if is_by_pip:
        found.add(line)
    else:
        found.from_conda.append(line)


def _parts(origin: Origin) -> tuple[str, str, str, str]:
    """Split a conda spec into its channel, name, version and build."""
    spec = _SPEC.fullmatch(re.sub(r"(?<=[=<>,|])\s+|\s+(?=[,|])", "", origin.text))
    keys = {key: a or b for key, a, b in _KEY.findall(spec["keys"] or "")} if spec else {}
    if spec is None or (spec["keys"] and not keys):
        fix = "Write name or name=version. Extras, URLs and pip's options belong under `- pip:`."
        raise origin.error(f"{origin.quoted} is not a conda package", fix)
    version, build = (keys.get(key) or spec[key] or "" for key in ("version", "build"))
    return spec["channel"] or "", spec["name"], version, build


def _is_distribution(name: str, build: str) -> bool:
    names = conda_names()
    if name in names.renames or name in names.python_after_all:
        return True
    is_exact_build = bool(build) and "*" not in build
    is_other_build = is_exact_build and not _PYTHON_BUILD.search(build)
    return not is_other_build and not re.fullmatch("|".join(names.not_python), name)


def _with_wildcard(version: str, build: str, distribution: str, *, is_by_pip: bool) -> str:
    """Add the wildcard that conda implies: =1.2 is 1.2.* unless a build follows."""
    is_short = re.fullmatch(r"=\d+(\.\d+)?", version) and (not build or "*" in build)
    is_longer = distribution in conda_names().longer_versions and not is_by_pip
    is_cut = is_longer and re.fullmatch(r"=*\d+(\.\d+){0,2}", version)
    return f"{version}.*" if is_short or is_cut else version


def _cuda(name: str, channel: str, version: str, build: str) -> Release | None:
    match = _CUDA_BUILD.search(build)
    if name in conda_names().cuda:
        match = re.match(r"=*(\d\d?)\.(\d)[\d.*]*$", version) or _CUDA_BUILD.search(channel)
    return Release(int(match[1]), int(match[2])) if match else None
