"""Triton's three stages: compile a kernel, build the C launcher, run."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch
import triton

from .compare import require_close, wrong_result
from .installed import numbers
from .outcome import CheckFailedError, Outcome, Problem, passed, skipped
from .plan import Plan
from .triton_kernel import BLOCK_SIZE, scaled_sum

_OLDEST_SUPPORTED = 70
_SIGNATURE = {"left": "*fp32", "right": "*fp32", "out": "*fp32", "size": "i32"}
_HOST_MODULE = """
#include "cuda.h"
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher_probe", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_launcher_probe(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "python", PY_VERSION_HEX >> 16);
    return module;
}
"""


def check_compile(plan: Plan) -> Outcome:
    targets = sorted({*plan.target_capabilities, *plan.gpu_capabilities})
    targets = targets or list(plan.gpus_to_simulate.values())
    capabilities = [capability for capability in targets if capability >= _OLDEST_SUPPORTED]
    if not capabilities:
        return skipped(f"Triton does not support GPUs below sm_{_OLDEST_SUPPORTED}")
    for capability in capabilities:
        ptx, cubin = _compile(capability)
        target = re.search(r"\.target sm_(\d+)", ptx)
        if not cubin.startswith(b"\x7fELF") or target is None or int(target[1]) > capability:
            raise wrong_result(f"Triton made no usable kernel for sm_{capability}", "triton")
    names = ", ".join(f"sm_{capability}" for capability in capabilities)
    return passed(f"Triton {triton.__version__} compiled a kernel for {names}")


def _compile(capability: int) -> tuple[str, bytes]:
    """PTX and cubin for a GPU that need not be present. Each Triton has its own way in."""
    if numbers(triton.__version__) < (3,):
        return _compile_with_triton_2(capability)

    from triton.backends.compiler import GPUTarget

    signature = dict(_SIGNATURE)
    if "constexprs" in inspect.signature(triton.compiler.ASTSource).parameters:
        signature["block"] = "constexpr"
    source = triton.compiler.ASTSource(scaled_sum, signature, {"block": BLOCK_SIZE})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    return kernel.asm["ptx"], kernel.asm["cubin"]


def _compile_with_triton_2(capability: int) -> tuple[str, bytes]:
    """Its `compile` also links a launcher against the driver. Cut that out, and read the cache."""
    cache = Path(f"triton-sm{capability}").absolute()
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    compiler: Any = sys.modules[triton.compile.__module__]
    compiler.CompiledKernel = compiler.make_stub = lambda *_, **__: None
    signature, constants = dict(enumerate(_SIGNATURE.values())), {len(_SIGNATURE): BLOCK_SIZE}
    if hasattr(compiler, "ASTSource"):
        compiler.CUDABackend.make_launcher_stub = compiler.make_stub
        source = compiler.ASTSource(scaled_sum, signature, constants)
        triton.compile(source, target=("cuda", capability))
    else:
        triton.compile(scaled_sum, signature=signature, constants=constants, cc=capability)
    return next(cache.rglob("*.ptx")).read_text(), next(cache.rglob("*.cubin")).read_bytes()


def check_launcher(plan: Plan) -> Outcome:
    """Compile Triton's host code as it does at a first launch, short of linking the driver."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None:
        message = "there is no C compiler, which Triton needs at a kernel's first launch"
        raise CheckFailedError(Problem(message, "build-tool-missing", ["triton"]))
    package = Path(triton.__file__).parent
    # Debian's default scheme points into /usr/local, where there are no headers.
    includes = [sysconfig.get_paths("posix_prefix")["include"]]
    includes += [str(header.parent) for header in package.glob("**/include/cuda.h")]
    command = [compiler, "-fPIC", *(f"-I{folder}" for folder in includes)]

    own_sources = [*package.glob("backends/nvidia/driver.c"), *package.glob("**/backends/cuda.c")]
    for source in own_sources:
        _run_compiler([*command, "-c", str(source), "-o", "triton_host_code.o"])
    Path("launcher_probe.c").write_text(_HOST_MODULE)
    _run_compiler([*command, "-shared", "launcher_probe.c", "-o", "launcher_probe.so"])
    sys.path.append(os.getcwd())
    if importlib.import_module("launcher_probe").python != sys.hexversion >> 16:
        message = f"the Python.h in {includes[0]} belongs to another version of Python"
        raise CheckFailedError(Problem(message, "build-tool-missing", ["triton"]))
    return passed(f"{compiler} builds a launcher module that Python loads")


def _run_compiler(command: list[str]) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        lines = [str(error)]
    else:
        if result.returncode == 0:
            return
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
    first_error = next((line for line in lines if "error" in line), lines[0])
    message = f"{command[0]} cannot build Triton's launcher: {first_error}"
    raise CheckFailedError(Problem(message, "build-tool-missing", ["triton"], evidence=lines[-10:]))


def check_run(plan: Plan) -> Outcome:
    if not plan.on_gpu:
        return skipped("launching a kernel needs a GPU")
    if plan.gpu_capabilities[0] < _OLDEST_SUPPORTED:
        return skipped(f"Triton does not support GPUs below sm_{_OLDEST_SUPPORTED}")
    size = 1000  # Not a multiple of the block, so the mask matters.
    left, right = torch.randn(size), torch.randn(size)
    out = torch.zeros(size, device="cuda")
    grid = (triton.cdiv(size, BLOCK_SIZE),)
    scaled_sum[grid](left.cuda(), right.cuda(), out, size, block=BLOCK_SIZE)
    require_close("a Triton kernel's result", out, 2 * left + right, 1e-6, "triton")
    return passed("a kernel ran and matches torch")
