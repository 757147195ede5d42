"""What the target would answer when a guard asks about Python, the platform or other packages."""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from envsmith.analysis.imports.finder import Finder
from envsmith.analysis.imports.values import (
    FakeFunction,
    SimulatedError,
    Something,
    Unknown,
    VersionInfo,
)
from envsmith.model.target import Target

# Any other variable is a switch, which is taken to be at its default.
_SET_BY_THE_HOST = re.compile(
    r"PATH|HOME|DIR|ROOT|PREFIX|CUDA|NVIDIA|RANK|WORLD|TOKEN|KEY|URL|USER"
)


def target_answers(
    finder: Finder,
    target: Target,
    can_import: Callable[[str], bool | None],
    side_effects: Container[str],
) -> dict[str, Any]:
    """The model's value of each dotted name that guards ask about."""

    def version(name: str) -> str:
        if distribution := finder.distributions.get(canonicalize_name(name)):
            return str(distribution.version)
        raise SimulatedError("PackageNotFoundError", is_reportable=False)

    def find_spec(name: str) -> object:
        is_there = can_import(name)
        if is_there is None:
            return Unknown()
        return Something() if is_there else None

    def variable(name: str, default: object = Unknown()) -> object:
        return Unknown() if _SET_BY_THE_HOST.search(name) or f"${name}" in side_effects else default

    def metadata(name: str) -> object:
        version(name)
        return Something()

    functions: dict[str, Callable[..., Any]] = {
        "importlib.util.find_spec": find_spec,
        "pkgutil.find_loader": find_spec,
        "os.environ.get": variable,
        "os.getenv": variable,
        "packaging.version.parse": Version,
        "packaging.version.Version": Version,
        "pkg_resources.parse_version": Version,
        "platform.machine": lambda: target.machine,
        "platform.python_implementation": lambda: "CPython",
        "platform.system": lambda: "Linux",
        # The target is a machine with a GPU.
        "torch.cuda.is_available": lambda: True,
        "torch._running_with_deploy": lambda: False,
    }
    for module in ("importlib.metadata", "importlib_metadata"):
        functions[f"{module}.version"] = version
        functions[f"{module}.metadata"] = functions[f"{module}.distribution"] = metadata
        functions[f"{module}.packages_distributions"] = finder.packages_distributions
    return {
        **{name: FakeFunction(function) for name, function in functions.items()},
        "os.name": "posix",
        "sys.byteorder": "little",
        "sys.implementation.name": "cpython",
        "sys.maxsize": 2**63 - 1,
        "sys.platform": "linux",
        "sys.version_info": VersionInfo(target.python.major, target.python.minor, Unknown()),
        "typing.TYPE_CHECKING": False,
    }
