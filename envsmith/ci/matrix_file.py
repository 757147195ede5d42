"""Read the CI matrix file, envsmith-matrix.yaml."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TypeVar

from envsmith.compat.load import matrix_with
from envsmith.errors import UsageError
from envsmith.model import request as values
from envsmith.model.request import Request
from envsmith.model.settings import REQUEST_KEYS, request_in
from envsmith.model.target import Gpu
from envsmith.smoke.backends import BACKENDS
from envsmith.util.yaml_nodes import Node, read_yaml

_AXES = {"gpu": "gpus", "cuda": "cudas", "python": "pythons"}
_SHARED = tuple(key for key in REQUEST_KEYS if key not in _AXES)
_PER_GPU_KEYS = ("runners", *(info.matrix_key for info in BACKENDS if info.matrix_key))
_OTHER_KEYS = ("stacks", "exclude", "repository", "tag", "bytecode")
_KEYS = (*_AXES, *_AXES.values(), *_SHARED, *_OTHER_KEYS, *_PER_GPU_KEYS)
_FIELDS = re.compile(r"\{(stack|gpu|cuda|torch|python)\}")
_MOST_COMBINATIONS = 2000
T = TypeVar("T")


@dataclass(frozen=True)
class Combination:
    """One stack on one GPU, with one CUDA version and one Python version."""

    stack: str
    gpu: Gpu
    request: Request

    @property
    def name(self) -> str:
        cuda, python = self.request.cuda, self.request.python
        versions = (cuda and values.cuda_tag(cuda), python and f"py{python}")
        return "-".join(filter(None, (self.stack, slug(self.gpu), *versions))).replace(".", "")


@dataclass(frozen=True)
class MatrixFile:
    """What a CI matrix file asks for, with its axes multiplied out."""

    combinations: tuple[Combination, ...]
    repository: str | None
    tag: str
    bytecode: bool
    # Where each GPU is tested: its `runners`, and each back end's options, by the file's key.
    per_gpu: Mapping[Gpu, Mapping[str, Sequence[str]]]

    def tag_of(self, **fields: str) -> str:
        return _FIELDS.sub(lambda match: fields[match[1]], self.tag)


def slug(gpu: Gpu) -> str:
    name = re.sub(r"[^a-z0-9]", "", gpu.name.lower())
    return name if gpu.machine == "x86_64" else f"{name}-arm64"


def read_matrix_file(path: Path) -> MatrixFile:
    root = read_yaml(path)
    fields = root.fields((), _KEYS)
    for axis, plural in _AXES.items():
        if axis in fields and plural in fields:
            raise fields[plural].error(f"`{axis}` and `{plural}` are the same key", "Keep one.")
        if plural in fields:
            fields[axis] = fields[plural]
    if not _items(fields, "gpu"):
        raise root.error("`gpus` is missing", "List the GPUs, as in `gpus: [a100, h100]`.")
    shared = request_in({key: node for key, node in fields.items() if key in _SHARED})
    find = matrix_with(shared.matrix).gpus.find
    excluded = [_exclusion(node, find) for node in _items(fields, "exclude")]
    combinations = {
        combination.name: combination
        for combination in _combinations(fields, shared, find)
        if not any(excludes(combination) for excludes in excluded)
    }
    if not combinations:
        fix = "Name a GPU, and exclude fewer combinations."
        raise UsageError.because("bad-input", f"{path} leaves nothing to build", fix)
    per_gpu: dict[Gpu, dict[str, Sequence[str]]] = {}
    for key in (key for key in _PER_GPU_KEYS if key in fields):
        for name, node in fields[key].mapping().items():
            per_gpu.setdefault(node.about(name, find), {})[key] = node.texts()
    has_pythons = len({c.request.python for c in combinations.values()}) > 1
    default_tag = "{stack}-{gpu}-cu{cuda}" + ("-py{python}" if has_pythons else "")
    return MatrixFile(
        tuple(combinations.values()),
        fields["repository"].text() if "repository" in fields else None,
        fields["tag"].parse(_template) if "tag" in fields else default_tag,
        fields["bytecode"].parse(values.parse_switch) if "bytecode" in fields else True,
        per_gpu,
    )


def _items(fields: Mapping[str, Node], key: str) -> list[Node]:
    return fields[key].items() if key in fields else []


def _axis(fields: Mapping[str, Node], key: str, parser: Callable[[str], T]) -> list[T | None]:
    """An axis that is not given has the one value None, which leaves the choice to `lock`."""
    return [node.parse(parser) for node in _items(fields, key)] or [None]


def _combinations(
    fields: Mapping[str, Node], shared: Request, find: Callable[[str], Gpu]
) -> Iterator[Combination]:
    stacks = _stacks(fields.get("stacks"))
    gpus = [node.parse(find) for node in fields["gpu"].items()]
    cudas = _axis(fields, "cuda", values.parse_cuda)
    pythons = _axis(fields, "python", values.parse_python)
    if len(stacks) * len(gpus) * len(cudas) * len(pythons) > _MOST_COMBINATIONS:
        message = f"the matrix has more than {_MOST_COMBINATIONS} combinations"
        raise fields["gpu"].error(message, "Split it into several files.")
    for name, gpu, cuda, python in product(stacks, gpus, cudas, pythons):
        spelling = gpu.name if find(gpu.name) == gpu else f"{gpu.name} {gpu.machine}"
        request = replace(shared, gpus=(spelling,), cuda=cuda, python=python).overlaid(stacks[name])
        yield Combination(name, gpu, request)


def _stacks(node: Node | None) -> dict[str, Request]:
    """`stacks` is a mapping by name, or a list whose items are names or have a `name`."""
    if node is None:
        return {"default": Request()}
    keys = (*_SHARED, "cuda", "python")
    named = []
    if node.is_mapping:
        for name, item in node.mapping().items():
            named.append((item.about(name, _name), item.fields((), keys)))
    else:
        for item in node.items():
            fields = item.fields(["name"], keys) if item.is_mapping else {"name": item}
            named.append((fields.pop("name").parse(_name), fields))
    if not named or len(dict(named)) < len(named):
        raise node.error("each stack needs a name of its own")
    return {name: request_in(fields) for name, fields in named}


def _exclusion(node: Node, find: Callable[[str], Gpu]) -> Callable[[Combination], bool]:
    fields = node.fields((), ("stack", *_AXES))
    parsers: dict[str, Callable[[str], object]] = {"stack": _name, "gpu": find}
    parsers |= {"cuda": values.parse_cuda, "python": values.parse_python}
    named = {key: _axis(fields, key, parsers[key]) for key in fields}

    def excludes(c: Combination) -> bool:
        own = {"stack": c.stack, "gpu": c.gpu, "cuda": c.request.cuda, "python": c.request.python}
        return bool(named) and all(own[key] in choices for key, choices in named.items())

    return excludes


def _name(text: str) -> str:
    """A stack's name becomes part of tags, paths and the names of jobs."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", text.lower()):
        raise ValueError(f"{text!r} is not a name of up to 40 letters, digits, - and _")
    return text.lower()


def _template(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,59}", _FIELDS.sub("x", text), re.ASCII):
        known = "{stack}, {gpu}, {cuda}, {torch} or {python}"
        raise ValueError(f"{text!r} is not a tag with {known}")
    return text
