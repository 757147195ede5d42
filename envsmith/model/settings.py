"""envsmith.yaml: the command line's settings, kept in a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

from packaging.requirements import Requirement
from packaging.version import Version

from envsmith.model import request
from envsmith.model.file_names import SETTINGS_FILE
from envsmith.model.job_files import JobFiles
from envsmith.model.request import Listing, Request
from envsmith.model.target import Release
from envsmith.util.yaml_convert import Key, Parse, Read, convert_fields, keys_of
from envsmith.util.yaml_nodes import Node, read_yaml

PackageName = Annotated[str, Parse(request.parse_package_name)]
RequirementText = Annotated[Requirement, Parse(request.parse_requirement)]


@dataclass(frozen=True)
class Settings:
    """The contents of envsmith.yaml."""

    request: Request = field(default_factory=Request)
    sources: tuple[str, ...] = ()


def _read_variables(node: Node) -> tuple[tuple[str, str], ...]:
    """Read `NAME: value` lines, or a list of NAME=VALUE as on the command line."""
    if not node.is_mapping:
        return tuple(item.parse(request.parse_variable) for item in node.items())
    pairs = node.mapping().items()
    return tuple(v.about(f"{name}={v.text()}", request.parse_variable) for name, v in pairs)


def _read_job_files(node: Node) -> JobFiles | None:
    return JobFiles(files) if (files := node.texts()) else None


class _RequestKeys(TypedDict):
    gpus: Annotated[tuple[str, ...], Key("gpu")]
    cuda: Annotated[Release, Parse(request.parse_cuda)]
    driver: Annotated[Version, Parse(request.parse_driver)]
    python: Annotated[Release, Parse(request.parse_python)]
    glibc: Annotated[Release, Parse(request.parse_glibc)]
    matrix: str
    files: Annotated[tuple[str, ...], Key("requirements")]
    extras: Annotated[tuple[str, ...], Key("extra")]
    groups: Annotated[tuple[str, ...], Key("group")]
    jobs: Annotated[object, Key("for"), Read(_read_job_files)]
    required: Annotated[tuple[RequirementText, ...], Key("with")]
    without: tuple[PackageName, ...]
    base: str
    apt: tuple[Annotated[str, Parse(request.parse_apt)], ...]
    resolver: Annotated[str, Parse(request.parse_resolver)]
    toolkit: Annotated[bool, Parse(request.parse_switch)]
    deepspeed_ops: Annotated[bool, Parse(request.parse_switch)]
    wheelhouse: str
    build_environment: Annotated[object, Key("build-env"), Read(_read_variables)]
    run_setup: tuple[PackageName, ...]
    ignore: tuple[Annotated[str, Parse(request.parse_ignore)], ...]


REQUEST_KEYS = keys_of(_RequestKeys)


def read_settings(path: Path = SETTINGS_FILE) -> Settings:
    if not path.exists():
        return Settings()
    values = read_yaml(path).fields((), (*REQUEST_KEYS, "source"))
    return Settings(request_in(values), values["source"].texts() if "source" in values else ())


def request_in(values: Mapping[str, Node]) -> Request:
    given = convert_fields(values, _RequestKeys)
    listing = Listing.of(*(given.pop(key, ()) for key in ("files", "extras", "groups")))
    return Request(**given, listing=listing)
