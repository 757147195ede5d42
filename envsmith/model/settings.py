"""envsmith.yaml: the command line's settings, kept in a file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from envsmith.model import request
from envsmith.model.request import Listing, Request
from envsmith.util.yaml_nodes import Node, read_yaml

SETTINGS_FILE = Path("envsmith.yaml")
REQUEST_KEYS = (
    *("gpu", "cuda", "driver", "python", "glibc", "matrix"),
    *("requirements", "with", "without", "base", "resolver"),
    *("toolkit", "deepspeed-ops", "wheelhouse", "build-env", "run-setup"),
)
T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    request: Request = field(default_factory=Request)
    sources: tuple[str, ...] = ()


def _variables(node: Node) -> tuple[tuple[str, str], ...]:
    """`NAME: value` lines, or NAME=VALUE as on the command line."""
    if not node.is_mapping:
        return tuple(item.parse(request.parse_variable) for item in node.items())
    pairs = node.mapping().items()
    return tuple(v.about(f"{name}={v.text()}", request.parse_variable) for name, v in pairs)


def read_settings(path: Path = SETTINGS_FILE) -> Settings:
    if not path.exists():
        return Settings()
    values = read_yaml(path).fields((), (*REQUEST_KEYS, "source"))
    return Settings(request_in(values), values["source"].texts() if "source" in values else ())


def request_in(values: Mapping[str, Node]) -> Request:
    def one(key: str, parser: Callable[[str], T]) -> T | None:
        return values[key].parse(parser) if key in values else None

    def many(key: str, parser: Callable[[str], T]) -> tuple[T, ...]:
        return tuple(item.parse(parser) for item in values[key].items()) if key in values else ()

    return Request(
        gpus=many("gpu", str),
        cuda=one("cuda", request.parse_cuda),
        driver=one("driver", request.parse_driver),
        python=one("python", request.parse_python),
        glibc=one("glibc", request.parse_glibc),
        required=many("with", request.parse_requirement),
        without=many("without", request.parse_package_name),
        base=one("base", str),
        listing=Listing(many("requirements", str)) if "requirements" in values else None,
        resolver=one("resolver", request.parse_resolver),
        matrix=one("matrix", str),
        toolkit=one("toolkit", request.parse_switch),
        deepspeed_ops=one("deepspeed-ops", request.parse_switch),
        wheelhouse=one("wheelhouse", str),
        build_environment=_variables(values["build-env"]) if "build-env" in values else (),
        run_setup=many("run-setup", request.parse_package_name),
    )
