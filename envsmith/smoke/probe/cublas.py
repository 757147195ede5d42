"""cuBLAS: which file torch loaded, whether it initialises, and whether its products are right."""

from __future__ import annotations

import ctypes
import os
import re
from dataclasses import replace

import torch

from . import libcuda
from .compare import require_close
from .installed import installed_packages, numbers, site_relative
from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan

_NOT_INITIALIZED, _ALLOC_FAILED = 1, 3
_STATUS_NAMES = {
    _NOT_INITIALIZED: "CUBLAS_STATUS_NOT_INITIALIZED",
    _ALLOC_FAILED: "CUBLAS_STATUS_ALLOC_FAILED",
    8: "CUBLAS_STATUS_ARCH_MISMATCH",
    14: "CUBLAS_STATUS_INTERNAL_ERROR",
}
# Below this, a handle and its context may not fit.
_LITTLE_MEMORY = 256 << 20
# A few times each format's rounding error, as a share of the reference's norm.
_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 3e-2}


class _AddressInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def check(plan: Plan) -> Outcome:
    if torch.version.cuda is None:
        return skipped("torch was built without CUDA")
    # The global scope is where torch's calls land, so it includes anything preloaded.
    create = getattr(ctypes.CDLL(None), "cublasCreate_v2", None)
    if create is None:
        create = ctypes.CDLL(f"libcublas.so.{numbers(torch.version.cuda)[0]}").cublasCreate_v2
    path = _file_holding(create)
    name = site_relative(path)
    foreign = _foreign_libraries(path)
    status = create(ctypes.byref(ctypes.c_void_p()))

    if not plan.on_gpu:
        # With no driver, NOT_INITIALIZED is what a healthy cuBLAS says.
        if status != _NOT_INITIALIZED and not libcuda.is_installed():
            return failed(*foreign, _failure(name, status, "which a missing driver never causes"))
        if foreign:
            return failed(*foreign, _failure(name, status, "and there is no GPU to try it on"))
        _multiply("cpu", ["float32", "bfloat16"])
        return skipped(f"{name} loads, but a handle needs a GPU and its driver")
    if status != 0:
        return failed(*_explain(name, status, foreign))

    dtypes: dict[str, None] = {}
    for index, capability in enumerate(plan.gpu_capabilities):
        supported = ["float64", "float32", "float16"]
        supported += ["tf32", "bfloat16"] if capability >= 80 else []
        _multiply(f"cuda:{index}", supported)
        # Ada's fp8 came with cuBLASLt 12.1.
        has_fp8 = capability >= 90 or (capability == 89 and numbers(torch.version.cuda) >= (12, 1))
        if has_fp8 and numbers(torch.__version__) >= (2, 5):
            _multiply_float8(f"cuda:{index}")
            supported.append("float8")
        dtypes.update(dict.fromkeys(supported))
    warnings = [replace(problem, severity="warning") for problem in foreign]
    return passed(f"{name} matches the CPU in {', '.join(dtypes)}", *warnings)


def _file_holding(function: ctypes._CFuncPtr) -> str:  # type: ignore[name-defined]
    info = _AddressInfo()
    ctypes.CDLL("libdl.so.2").dladdr(ctypes.cast(function, ctypes.c_void_p), ctypes.byref(info))
    return os.fsdecode(info.file)


def _foreign_libraries(entry_library: str) -> list[Problem]:
    """Find loaded cuBLAS files that are not, byte for byte, the ones that a package installed."""
    recorded = {
        os.path.realpath(file.path): (package.name, file)
        for package in installed_packages().values()
        for file in package.libraries
        if package.record_is_exact and os.path.basename(file.name).startswith("libcublas")
    }
    if not recorded:  # conda and system installs of torch bring their own.
        return []
    with open("/proc/self/maps") as maps:
        mapped = re.findall(r" (/.*/libcublas(?:Lt)?\.so[.\d]*)$", maps.read(), re.MULTILINE)
    supplier = next(iter(recorded.values()))[0]
    problems = []
    for path in dict.fromkeys(map(os.path.realpath, [entry_library, *mapped])):
        package, file = recorded.get(path, (supplier, None))
        if file is None:
            message = f"{path} is loaded in place of the cuBLAS that {package} installed"
        elif not file.is_unchanged():
            message = f"{file.name} is not the file that {package} installed"
        else:
            continue
        variables = [name for name in ("LD_PRELOAD", "LD_LIBRARY_PATH") if os.environ.get(name)]
        evidence = [path, *(f"{name}={os.environ[name]}" for name in variables)]
        problems.append(
            Problem(message, "cuda-library-conflict", [package], site_relative(path), evidence)
        )
    return problems


def _failure(name: str, status: int, remark: str, cause: str = "cublas-init-failed") -> Problem:
    status_name = _STATUS_NAMES.get(status, f"status {status}")
    message = f"cublasCreate in {name} returned {status_name}, {remark}"
    return Problem(message, cause, ["torch"], name, [status_name])


def _explain(name: str, status: int, foreign: list[Problem]) -> list[Problem]:
    """cuBLAS gives one status for many problems. The driver check has ruled out its own two."""
    driver = libcuda.Driver()
    try:
        free = driver.free_memory(driver.devices()[0])
    except libcuda.DriverError as error:
        return [_failure(name, status, f"and {error}", "gpu-not-visible")]
    if free < _LITTLE_MEMORY or status == _ALLOC_FAILED:
        remark = f"with {free >> 20} MiB free on the GPU"
        return [_failure(name, status, remark, "gpu-out-of-memory")]
    return [*foreign, _failure(name, status, f"with a working driver and {free >> 20} MiB free")]


def _multiply(device: str, dtypes: list[str]) -> None:
    torch.manual_seed(0)
    for name in dtypes:
        torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
        dtype = torch.float32 if name == "tf32" else getattr(torch, name)
        left, right, bias = (torch.randn(*s).to(dtype) for s in ((96, 128), (64, 128), (64,)))
        product = left.double() @ right.double().T
        left, right = left.to(device), right.to(device)
        what, tolerance = f"a {name} matrix product on {device}", _TOLERANCES[name]
        require_close(what, left @ right.T, product, tolerance, "torch")
        # With a bias, torch goes through cuBLASLt, a separate library.
        linear = torch.nn.functional.linear(left, right, bias.to(device))
        require_close(f"{what}, with bias", linear, product + bias.double(), tolerance, "torch")


def _multiply_float8(device: str) -> None:
    left, right = (torch.randn(rows, 128).to(torch.float8_e4m3fn) for rows in (96, 64))
    one = torch.tensor(1.0, device=device)
    product = torch._scaled_mm(
        left.to(device), right.to(device).T, scale_a=one, scale_b=one, out_dtype=torch.bfloat16
    )
    expected = left.float() @ right.float().T
    what = f"a float8 matrix product on {device}"
    require_close(what, product, expected, _TOLERANCES["bfloat16"], "torch")
