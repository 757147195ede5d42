"""Read and validate the YAML files in matrices/."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsmith.compat.check_data import BinaryLore, ImportLore
from envsmith.compat.gpus import GpuModel, GpuTable
from envsmith.compat.matrix import Defaults, Matrix, Ops, Sdist, TorchBuild
from envsmith.compat.prebuilt import Prebuilt
from envsmith.compat.rules import OPERATORS, Condition, Conflict, DriverFloor, Undeclared
from envsmith.compat.tested_stacks import Proved
from envsmith.compat.toolkits import Cost, Toolkits, parse_exchanges
from envsmith.findings import SEVERITIES, catalogue
from envsmith.model.request import parse_package_name, parse_requirement
from envsmith.model.target import Gpu, Release
from envsmith.util.bundled import bundled
from envsmith.util.files import read_text
from envsmith.util.yaml_nodes import Node, read_yaml

Fields = dict[str, Node]
_INHERITED = ("python", "glibc", "kernels", "triton", "cxx11-abi", "lacks-triton-on")


@cache
def load_matrix(folder: Path | None = None) -> Matrix:
    def document(name: str) -> Node:
        return read_yaml((folder or bundled("matrices")) / f"{name}.yaml", trusted=folder is None)

    def read(name: str, *keys: str) -> Fields:
        return document(name).fields(keys)

    cuda = read("cuda", "source", "oldest-driver", "released-with")
    rules = read("rules", "conflicts", "undeclared", "driver-floors")
    torch = read("torch", "source", "builds")
    gpus = read("gpus", "source", "capabilities", "gpus")
    wheels = read("wheels", "source", "follow-torch", "prebuilt")
    proved = document("proved").fields((), ["stacks"])
    sdists = read("sdists", "source", "sdists")["sdists"].mapping()
    return Matrix(
        defaults=_defaults(
            read("stack", "python", "cuda-major", "glibc", "gcc", "wanted", "floors", "tools")
        ),
        gpus=_gpu_table(gpus, GpuTable((), {})),
        builds=_builds(torch["builds"], ()),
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
        toolkits=Toolkits.parse(document("toolkits")),
        binaries=BinaryLore.parse(document("binaries")),
        imports=ImportLore.parse(document("imports")),
        follow_torch=frozenset(wheels["follow-torch"].texts()),
        prebuilt=_prebuilt(wheels),
        proved=tuple(map(Proved.parse, _items(proved, "stacks"))),
        credits={
            "gpus": gpus["source"].mapping()["capabilities"].text(),
            "drivers": cuda["source"].text().removesuffix("."),
            **{source: credit.text() for source, credit in torch["source"].mapping().items()},
        },
    )


def matrix_with(user_file: str | None) -> Matrix:
    return _with_user_file(load_matrix(), Path(user_file)) if user_file else load_matrix()


def _with_user_file(matrix: Matrix, path: Path) -> Matrix:
    """The matrix with a user's facts and rules added, and their overrides applied."""
    keys = ("conflicts", "overrides", "undeclared", "driver-floors", "gpus", "builds", "prebuilt")
    fields = read_yaml(path).fields((), keys)
    conflicts = matrix.conflicts
    for node in _items(fields, "overrides"):
        conflicts = tuple(_overridden(conflicts, node))
    return replace(
        matrix,
        user_rules=read_text(path),
        gpus=_gpu_table(fields, matrix.gpus),
        builds=_builds(fields["builds"], matrix.builds) if "builds" in fields else matrix.builds,
        prebuilt={**matrix.prebuilt, **_prebuilt(fields)},
        conflicts=(*map(_conflict, _items(fields, "conflicts")), *conflicts),
        undeclared=(*matrix.undeclared, *map(_undeclared, _items(fields, "undeclared"))),
        driver_floors=(*matrix.driver_floors, *map(_driver_floor, _items(fields, "driver-floors"))),
    )


def _overridden(conflicts: Sequence[Conflict], node: Node) -> Iterator[Conflict]:
    """An override meets each rule about the same packages whose ranges overlap its own."""
    fields = node.fields(["when", "severity"], ["cause", "reason", "source"])
    ranges = _condition(fields).packages
    severity = _one_of(fields, "severity", (*SEVERITIES, "off"), "off")
    met = [
        rule
        for rule in conflicts
        if rule.condition.packages.keys() == ranges.keys()
        if rule.cause == _one_of(fields, "cause", catalogue(), rule.cause)
        if not any((ranges[n] & v).is_unsatisfiable() for n, v in rule.condition.packages.items())
    ]
    if not met:
        fix = "Name exactly the packages of the rule; a refusal lists them."
        raise node.error(f"no rule is about these versions of {' with '.join(ranges)}", fix)
    for rule in conflicts:
        if rule not in met:
            yield rule
        elif severity != "off":
            yield replace(rule, severity=SEVERITIES[SEVERITIES.index(severity)])


def _items(fields: Fields, key: str) -> list[Node]:
    return fields[key].items() if key in fields else []


def _mapping(fields: Fields, key: str) -> Fields:
    return fields[key].mapping() if key in fields else {}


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
        gcc=fields["gcc"].parse(int),
        wanted=tuple(item.parse(parse_requirement) for item in fields["wanted"].items()),
        floors=tuple(item.parse(parse_requirement) for item in fields["floors"].items()),
        tools=fields["tools"].texts(),
    )


def _gpu_table(tables: Fields, known: GpuTable) -> GpuTable:
    capabilities = dict(known.capabilities)
    for text, cuda in _mapping(tables, "capabilities").items():
        first_cuda = None if cuda.is_empty else cuda.parse(Release.parse)
        capabilities[Release.parse(text)] = first_cuda
    models = list(known.models)
    for name, node in _mapping(tables, "gpus").items():
        fields = node.fields(["capability"], ["machine", "names", "instances"])
        capability = fields["capability"].parse(Release.parse)
        if capability not in capabilities:
            raise node.error(f"{capability} is not a compute capability that envsmith knows")
        gpu = Gpu(name, capability, _one_of(fields, "machine", ("x86_64", "aarch64"), "x86_64"))
        models.append(GpuModel(gpu, (name, *_texts(fields, "names")), _texts(fields, "instances")))
    return GpuTable(tuple(models), capabilities)


def _builds(node: Node, known: Sequence[TorchBuild]) -> tuple[TorchBuild, ...]:
    builds = {build.full_version: build for build in known}
    sources = node.fields((), ("pypi", "pytorch"))
    for source in sorted(sources):
        for row in sources[source].items():
            fields = row.fields(["torch", "cuda"], _INHERITED)
            for version in (item.parse(Version) for item in fields["torch"].items()):
                build = _build(source, version, row, builds.get(version))
                builds[build.full_version] = build
    return tuple(builds.values())


def _build(source: str, version: Version, row: Node, main: TorchBuild | None) -> TorchBuild:
    fields = row.fields(["torch", "cuda", *(() if main else _INHERITED[:3])], _INHERITED)
    facts: dict[str, Any] = vars(main) if main else {"triton": None}
    facts = facts | {"source": source, "version": version}
    for key, parser in (("cuda", Release.parse), ("glibc", Release.parse), ("triton", Version)):
        if key in fields:
            facts[key] = fields[key].parse(parser)
    if "python" in fields:
        pythons = _releases(fields["python"]) or (fields["python"].parse(Release.parse),)
        facts |= {"oldest_python": min(pythons), "newest_python": max(pythons)}
    if "kernels" in fields:
        facts["kernels"] = {m: _releases(row) for m, row in fields["kernels"].mapping().items()}
    if "cxx11-abi" in fields:
        facts["has_cxx11_abi"] = _flag(fields, "cxx11-abi")
    if "lacks-triton-on" in fields:
        facts["lacks_triton_on"] = fields["lacks-triton-on"].texts()
    return TorchBuild(**facts)


def _prebuilt(fields: Fields) -> dict[str, Prebuilt]:
    entries = _mapping(fields, "prebuilt").items()
    nodes = {node.about(name, parse_package_name): node for name, node in entries}
    return {name: Prebuilt.parse(name, node) for name, node in nodes.items()}


def _sdist(name: str, node: Node) -> Sdist:
    fields = node.fields(
        ["releases", "build-requires"],
        ["requires", "build-environment", "build-environment-of", "cost", "ops", "last-resort"],
    )
    requires, by_range = _mapping(fields, "requires"), _mapping(fields, "build-environment-of")
    environments = {
        "": _mapping(fields, "build-environment"),
        **{range_: _mapping(by_range, range_) for range_ in by_range},
    }
    return Sdist(
        name=name,
        releases=tuple(item.parse(Version) for item in fields["releases"].items()),
        requires={SpecifierSet(range_): names.texts() for range_, names in requires.items()},
        build_requires=fields["build-requires"].texts(),
        build_environments=tuple(
            (SpecifierSet(range_), {name: value.text() for name, value in variables.items()})
            for range_, variables in environments.items()
        ),
        costs={SpecifierSet(r): Cost.parse(cost) for r, cost in _mapping(fields, "cost").items()},
        ops=_ops(fields["ops"]) if "ops" in fields else None,
        last_resort=_flag(fields, "last-resort"),
    )


def _ops(node: Node) -> Ops:
    fields = node.fields(["build-environment", "flags", "requires", "cost"])
    return Ops(
        {name: value.text() for name, value in fields["build-environment"].mapping().items()},
        parse_exchanges(fields["flags"].mapping()),
        fields["requires"].texts(),
        Cost.parse(fields["cost"]),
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
    ranges = ("cuda", "capability", "glibc", "python", "nvcc")
    lists = ("gpu", "from-source", "prebuilt", "toolkit", "main-index", "pytorch-index")
    facts = fields["on"].fields((), ranges + lists) if "on" in fields else {}
    cuda, capability, glibc, python, nvcc = (
        facts[key].parse(_range) if key in facts else SpecifierSet() for key in ranges
    )
    names = (frozenset(_texts(facts, key)) for key in lists)
    packages = {
        versions.about(name, parse_package_name): versions.parse(_range)
        for name, versions in fields["when"].mapping().items()
    }
    if not packages:
        raise fields["when"].error("`when` names no package")
    return Condition(packages, cuda, capability, glibc, python, nvcc, *names)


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
