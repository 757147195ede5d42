"""Stand-in wheels under the file names that the real sources list.

The names, and torch's pins, are real. The libraries are stubs, so this shows what a lock chooses,
and not that the real ones link.
"""

import csv
import re
import threading
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envsmith.analysis.wheels import locked_package
from envsmith.compat.load import load_matrix
from envsmith.model.lock import LockedPackage
from envsmith.sources.pages import released_links
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache
from tests.support.libraries import KEPT, Compiler, fatbin
from tests.support.real_names import astral_flash_attn, index_torch
from tests.support.sources import PyTorchIndex
from tests.support.wheels import make_wheel

CUDA_PIN = re.compile(r"nvidia-|cuda-")
# What torch loads from NVIDIA's wheels, by CUDA major and folder.
LOADED = {
    11: {
        "cuda_runtime": ["libcudart.so.11.0"],
        "cublas": ["libcublas.so.11", "libcublasLt.so.11"],
        "cusparse": ["libcusparse.so.11"],
        "nccl": ["libnccl.so.2"],
    },
    12: {
        "cuda_runtime": ["libcudart.so.12"],
        "cublas": ["libcublas.so.12", "libcublasLt.so.12"],
        "cusparse": ["libcusparse.so.12"],
        "nvjitlink": ["libnvJitLink.so.12"],
        "nccl": ["libnccl.so.2"],
    },
    13: {
        "cu13": ["libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcusparse.so.12"],
        "nccl": ["libnccl.so.2"],
    },
}


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_wheel(path: Path, version: str, requires: list[str], files: dict) -> None:
    name, tag = path.name.split("-")[0], "-".join(path.stem.split("-")[-3:])
    path.parent.mkdir(parents=True, exist_ok=True)
    make_wheel(path.parent, name, version, requires, files, tag).rename(path)


def stock_flash_attn(recorded: Path, folder: Path, compiler: Compiler) -> None:
    """Few of Astral's files were recorded, so those that it planned are added."""
    rows = rows_of(recorded / "flash_attn_wheels.csv")
    names = {(row["publisher"], row["release"], row["file_name"]) for row in rows}
    names |= {("astral", "", name) for name in planned_by_astral()}
    code = fatbin("sm_80", "sm_90", "sm_100", "sm_120")
    modules = ("__init__", "bert_padding", "flash_attn_interface", "layers/rotary")
    files = {
        **{f"flash_attn/{module}.py": "def __getattr__(name): ..." for module in modules},
        "flash_attn_2_cuda.abi3.so": compiler.library("flash.so", gpu=code),
    }
    for publisher, tag, name in names:
        version = name.split("-")[1]
        if publisher == "astral":
            shelf = folder / "astral" / f"cu{''.join(version.partition('+')[2].split('.')[1:3])}"
        else:  # Upstream renames its wheels once they are built.
            shelf, version = folder / "github" / tag, version.partition("+")[0]
        write_wheel(shelf / name, version, ["torch", "einops"], files)


def planned_by_astral() -> Iterator[str]:
    for plan in load_matrix().prebuilt["flash-attn"].astral:
        yield from (
            astral_flash_attn(release, cuda, torch, f"cp3{python}")
            for targets in plan.targets
            for release, cuda, torch in product(plan.releases, targets.cuda, targets.torch)
            for python in range(min(targets.python).minor, max(targets.python).minor + 1)
        )


class RecordedPyTorchIndex(PyTorchIndex):
    """A wheel is made when it is first asked for, from the Python files of PyPI's."""

    def __init__(self, folder: Path, recorded: Path, compiler: Compiler) -> None:
        super().__init__(folder)
        self._compiler, self._guard = compiler, threading.Lock()
        self._rows = [
            row
            for row in rows_of(recorded / "torch_wheels.csv")
            if "aarch64" not in row["platform_tag"]  # The stubs are compiled for this machine.
        ]
        for row in self._rows:
            name = row["file_name"] or index_torch(row["torch"], row["python_tag"])
            (self.shelf(row["index"]) / name).touch()
            self.unhashed.add(name)

    def answer(self, request, parts, query):
        with self._guard:
            for path in self.folder.glob(f"*/{parts[-1]}") if parts[-1].endswith(".whl") else ():
                if not path.stat().st_size:
                    self._make(path)
        return super().answer(request, parts, query)

    def _make(self, path: Path) -> None:
        version = parse_wheel_filename(path.name)[1]
        build = load_matrix().build_of(version)
        remote = Remote(select_sources(["pypi"]), Cache.default())
        link = next(
            file
            for file in released_links(remote.client, "torch")
            if file.version == build.version
            if re.search(r"-cp311-\S*linux\w*_x86_64\.whl", file.filename)
        )
        artifact = link.as_artifact(link.sha256, link.size)
        twin = locked_package(LockedPackage("torch", link.version, artifact), remote)
        files = {name: twin.read(name) for name in twin.files if name.endswith((".py", ".pyi"))}
        files["torch/version.py"] = re.sub(
            r"(?m)^(cuda\b.*= ).*", rf"\1'{build.cuda}'", files["torch/version.py"].decode()
        )
        own = [line for line in twin.requirement_lines if CUDA_PIN.match(line)]
        rest = [line for line in twin.requirement_lines if line not in own]
        # Before 2.2 the index's wheels hold CUDA themselves, and cuSPARSE is linked statically.
        pins = [] if build.version < Version("2.2") else self._pins(version) or own
        write_wheel(path, str(version), rest + pins, files | self._libraries(build, bool(pins)))

    def _pins(self, version: Version) -> list[str]:
        """The build's own, or those of the nearest release for its CUDA."""
        rows = [r for r in self._rows if r["index"] == version.local]
        row = min(
            (row for row in rows if row["requirements_as_locked"]),
            key=lambda row: abs(Version(row["torch"]).minor - version.minor),
            default=None,
        )
        return list(filter(CUDA_PIN.match, row["requirements_as_locked"].split())) if row else []

    def _libraries(self, build, has_pins: bool) -> dict[str, bytes]:
        compile_, loaded = self._compiler.library, LOADED[build.cuda.major]
        names = [name for its in loaded.values() for name in its]
        stubs = {name: compile_(name) for name in names if has_pins or "cusparse" not in name}
        runpath = ":".join(["$ORIGIN", *(f"$ORIGIN/../../nvidia/{part}/lib" for part in loaded)])
        code = fatbin(*(f"sm_{major}{minor}" for major, minor in build.kernels["x86_64"]))
        c10, kernels = self._compiler.c10(KEPT), compile_("libtorch_cuda.so", gpu=code)
        return {
            **{f"torch/lib/{name}": stub for name, stub in stubs.items() if not has_pins},
            "torch/lib/libc10.so": c10,
            "torch/lib/libtorch_cuda.so": kernels,
            "torch/lib/libtorch_global_deps.so": compile_(
                "libtorch_global_deps.so", against=tuple(stubs.values()), rpath=runpath
            ),
            "torch/_C.abi3.so": compile_("_C.so", against=(c10, kernels), rpath="$ORIGIN/lib"),
        }
