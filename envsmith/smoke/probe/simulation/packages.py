"""Replace each package's kernels with fakes, once the real loader has loaded them."""

from __future__ import annotations

import ctypes
import os
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from types import ModuleType
from typing import Any, Callable

from . import (
    adam_kernels,
    attention_kernels,
    mamba_kernels,
    newer_attention_kernels,
    quantization_kernels,
    triton_kernels,
)
from .gaps import not_simulated, pass_on

# By the last part of a compiled module's name.
_KERNELS: dict[str, dict[str, Callable[..., Any]]] = {
    "flash_attn_2_cuda": attention_kernels.FLASH_ATTN_2,
    "flash_attn_cuda": attention_kernels.FLASH_ATTN_1,
    "causal_conv1d_cuda": mamba_kernels.CAUSAL_CONV1D,
    "selective_scan_cuda": mamba_kernels.SELECTIVE_SCAN,
    "fused_adam": adam_kernels.FUSED_ADAM,
    "fused_adam_op": adam_kernels.FUSED_ADAM,
}


def _missing(what: str) -> Callable[..., Any]:
    def call(*_: Any, **__: Any) -> Any:
        raise not_simulated(what)

    return call


def _replace_kernels(module: ModuleType) -> None:
    fakes = _KERNELS.get(module.__name__.rpartition(".")[2], {})
    if not fakes:
        return
    for name, value in list(vars(module).items()):
        if callable(value) and not name.startswith("__"):
            setattr(module, name, fakes.get(name) or _missing(f"{module.__name__}.{name}"))


def _after_loading(loader: Any, adapt: Callable[[ModuleType], None]) -> None:
    """Patch the loader's class, since torch loads what it compiles without an import statement."""
    execute = loader.exec_module

    def exec_module(self: Any, module: ModuleType) -> None:
        pass_on(execute, self, module)
        adapt(module)

    loader.exec_module = exec_module


def _replace_c_functions() -> None:
    look_up = ctypes.CDLL.__getitem__

    def function_of(library: ctypes.CDLL, name: str) -> Any:
        real = pass_on(look_up, library, name)  # One that the library lacks still fails.
        if not os.path.basename(library._name or "").startswith("libbitsandbytes_cuda"):
            return real
        if "_cpu" in name:
            return real
        return quantization_kernels.fake_function(name) or _missing(f"bitsandbytes' {name}")

    ctypes.CDLL.__getitem__ = function_of  # type: ignore[method-assign]


def _watch_for_the_driver() -> None:
    """Old releases of bitsandbytes ask libcuda themselves, and without it go on as on a CPU."""
    load = ctypes.CDLL.__init__

    def load_library(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
        if str(name) == "libcuda.so":
            not_simulated("asking the driver's library")
        pass_on(load, library, name, *arguments, **options)

    ctypes.CDLL.__init__ = load_library  # type: ignore[assignment, method-assign]


def install() -> None:
    _after_loading(ExtensionFileLoader, _replace_kernels)
    _after_loading(SourceFileLoader, triton_kernels.adapt)
    for name in [name for name in sys.modules if name.startswith("triton.")]:
        triton_kernels.adapt(sys.modules[name])
    _after_loading(SourceFileLoader, newer_attention_kernels.adapt)
    newer_attention_kernels.install()
    _replace_c_functions()
    _watch_for_the_driver()
