"""Read and validate the YAML files in matrices/."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.bundled import bundled
from envsmith.findings import SEVERITIES, catalogue
from envsmith.matrix.gpus import GpuModel, GpuTable
from envsmith.matrix.lore import BinaryLore, ImportLore
from envsmith.matrix.model import Defaults, Matrix, Sdist, TorchBuild
from envsmith.matrix.rules import OPERATORS, Condition, Conflict, DriverFloor, Undeclared
from envsmith.request import parse_package_name, parse_requirement
from envsmith.target import Gpu, Release
from envsmith.yamlfile import Node, read_yaml

Fields = dict[str, Node]


@cache
def load_matrix(folder: Path | None = None) -> Matrix:
    def document(name: str) -> Node:
        return read_yaml((folder or bundled("matrices")) / f"{name}.yaml", trusted=folder is None)

    def read(name: str, *keys: str) -> Fields:
        return document(name).fields(keys)

    cuda = read("cuda", "source", "oldest-driver", "released-with")
    rules = read("rules", "conflicts", "undeclared", "driver-floors")
    builds = read("torch", "source", "builds")["builds"].mapping()
    sdists = read("sdists", "source", "sdists")["sdists"].mapping()
    return Matrix(
        defaults=_defaults(read("stack", "python", "cuda-major", "glibc", "wanted", "tools")),
        gpus=_gpu_table(read("gpus", "source", "capabilities", "gpus")),
        builds=tuple(
            _build(source, row) for source, rows in builds.items() for row in rows.items()
        ),
        sdists={name: _sdist(name, node) for name, node in sdists.items()},
        oldest_driver={
            int(major): driver.parse(Version)
            for major, driver in cuda["oldest-driver"].mapping().items()
        },
        driver_released_with={
            Release.parse(release): driver.parse(Version)
            for release, driver in cuda["released-with"].mapping().items()
        },
        conflicts=tuple(map(_conflict, rules["conflicts"].items())),
        undeclared=tuple(map(_undeclared, rules["undeclared"].items())),
        driver_floors=tuple(map(_driver_floor, rules["driver-floors"].items())),
        binaries=BinaryLore.parse(document("binaries")),
        imports=ImportLore.parse(document("imports")),
    )


def _releases(node: Node) -> tuple[Release, ...]:
    return tuple(item.parse(Release.parse) for item in node.items())


def _texts(fields: Fields, key: str) -> tuple[str, ...]:
    return fields[key].texts() if key in fields else ()


def _one_of(fields: Fields, key: str, choices: Collection[str], default: str) -> str:
    value = fields[key].text() if key in fields else default
    if value not in choices:
        raise fields[key].error(f"{value!r} is not a {key}", f"Use one of {', '.join(choices)}.")
    return value


def _flag(fields: Fields, key: str) -> bool:
    return _one_of(fields, key, ("true", "false"), "false") == "true"


def _defaults(fields: Fields) -> Defaults:
    return Defaults(
        python=fields["python"].parse(Release.parse),
        cuda_major=fields["cuda-major"].parse(int),
        glibc=fields["glibc"].parse(Release.parse),
        wanted=tuple(item.parse(parse_requirement) for item in fields["wanted"].items()),
        tools=fields["tools"].texts(),
    )


def _gpu_table(tables: Fields) -> GpuTable:
    capabilities = {
        Release.parse(capability): None if cuda.is_empty else cuda.parse(Release.parse)
        for capability, cuda in tables["capabilities"].mapping().items()
    }
    models = []
    for name, node in tables["gpus"].mapping().items():
        fields = node.fields(["capability"], ["machine", "names", "instances"])
        capability = fields["capability"].parse(Release.parse)
        if capability not in capabilities:
            raise node.error(f"{capability} is not listed under `capabilities`")
        gpu = Gpu(name, capability, _one_of(fields, "machine", ("x86_64", "aarch64"), "x86_64"))
        models.append(GpuModel(gpu, (name, *_texts(fields, "names")), _texts(fields, "instances")))
    return GpuTable(tuple(models), capabilities)


def _build(source: str, node: Node) -> TorchBuild:
    fields = node.fields(["torch", "cuda", "python", "glibc", "kernels"], ["triton"])
    pythons = _releases(fields["python"])
    return TorchBuild(
        source=source,
        version=fields["torch"].parse(Version),
        cuda=fields["cuda"].parse(Release.parse),
        oldest_python=min(pythons),
        newest_python=max(pythons),
        glibc=fields["glibc"].parse(Release.parse),
        triton=fields["triton"].parse(Version) if "triton" in fields else None,
        kernels={machine: _releases(row) for machine, row in fields["kernels"].mapping().items()},
    )


def _sdist(name: str, node: Node) -> Sdist:
    fields = node.fields(
        ["releases", "build-requires"], ["requires", "build-environment", "compiles", "last-resort"]
    )
    requires, environment = (
        fields[key].mapping() if key in fields else {} for key in ("requires", "build-environment")
    )
    return Sdist(
        name=name,
        releases=tuple(item.parse(Version) for item in fields["releases"].items()),
        requires={SpecifierSet(range_): names.texts() for range_, names in requires.items()},
        build_requires=fields["build-requires"].texts(),
        build_environment={variable: value.text() for variable, value in environment.items()},
        compiles=_flag(fields, "compiles"),
        last_resort=_flag(fields, "last-resort"),
    )


def _range(text: str) -> SpecifierSet:
    versions = SpecifierSet(text)
    if any(clause.operator not in OPERATORS for clause in versions):
        raise ValueError(f"write {text!r} with {' '.join(OPERATORS)} alone")
    return versions


def _rule_fields(node: Node, required: list[str], optional: list[str]) -> Fields:
    """A rule's fields, over those of the rule that it is `like`."""
    required = ["when", "reason", "source", *required]
    optional = ["on", "like", *optional]
    own = node.fields((), required + optional)
    if "like" in own:
        return own["like"].fields(required, optional) | own
    return node.fields(required, optional)


def _condition(fields: Fields) -> Condition:
    ranges = ("cuda", "capability", "glibc", "python")
    lists = ("gpu", "from-source", "prebuilt", "toolkit")
    facts = fields["on"].fields((), ranges + lists) if "on" in fields else {}
    cuda, capability, glibc, python = (
        facts[key].parse(_range) if key in facts else SpecifierSet() for key in ranges
    )
    names = (frozenset(_texts(facts, key)) for key in lists)
    packages = {
        parse_package_name(name): versions.parse(_range)
        for name, versions in fields["when"].mapping().items()
    }
    return Condition(packages, cuda, capability, glibc, python, *names)


def _common(fields: Fields) -> tuple[Condition, str, str]:
    return _condition(fields), fields["reason"].text(), fields["source"].text()


def _conflict(node: Node) -> Conflict:
    fields = _rule_fields(node, [], ["cause", "severity"])
    cause = _one_of(fields, "cause", catalogue(), "package-api-mismatch")
    severity = SEVERITIES[SEVERITIES.index(_one_of(fields, "severity", SEVERITIES, "error"))]
    return Conflict(*_common(fields), cause, severity)


def _undeclared(node: Node) -> Undeclared:
    fields = _rule_fields(node, ["needs"], [])
    return Undeclared(*_common(fields), fields["needs"].parse(parse_package_name))


def _driver_floor(node: Node) -> DriverFloor:
    fields = _rule_fields(node, ["driver"], [])
    return DriverFloor(*_common(fields), fields["driver"].parse(Version))
