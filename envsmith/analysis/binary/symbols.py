"""Demangle symbols, and tell which project and which C++ ABI they belong to."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable
from typing import Literal

_CXX_RUNTIMES = ("libstdc++.so.6", "libc++abi.dylib")
# Each back-reference can double the demangled name.
_MOST_SUBSTITUTIONS = 32
_STABLE_TORCH = re.compile(r"aoti_torch_|torch_")
_TORCH = re.compile(
    r"_Z(T[VIST]|T[hv]\w+?_|T[HW]|GV)?Z?NK?[RO]?(3c10|4c10d|2at|5torch|6caffe2|8pybind116detail)"
    r"|(_Z\d+)?TH[PC]|aoti_torch_|torch_"
)
# The NVIDIA package that exports symbols with each prefix, less its -cu12 and the like.
_NVIDIA_PREFIXES = {
    "cublas": "nvidia-cublas",
    "cudnn": "nvidia-cudnn",
    "cufft": "nvidia-cufft",
    "cupti": "nvidia-cuda-cupti",
    "curand": "nvidia-curand",
    "cusolver": "nvidia-cusolver",
    "cusparse": "nvidia-cusparse",
    "nccl": "nvidia-nccl",
    "nvJitLink": "nvidia-nvjitlink",
    "nvrtc": "nvidia-cuda-nvrtc",
    "nvshmem": "nvidia-nvshmem",
    "cuda": "nvidia-cuda-runtime",
}


def is_importable(symbol: str) -> bool:
    """No other file can name nvcc's wrapper for a lambda. They are most of torch's symbols."""
    return "__nv_hdl_" not in symbol and "__nv_dl_" not in symbol


def is_torch_symbol(symbol: str) -> bool:
    return _TORCH.match(symbol) is not None


def is_stable_torch_symbol(symbol: str) -> bool:
    return _STABLE_TORCH.match(symbol) is not None


def nvidia_supplier(symbol: str) -> str | None:
    name = symbol.lstrip("_")
    return next((of for prefix, of in _NVIDIA_PREFIXES.items() if name.startswith(prefix)), None)


def demangle(symbol: str) -> str:
    """The name as source code has it; unchanged if it is not C++ or there is no C++ runtime."""
    if not symbol.startswith("_Z") or len(re.findall(r"S\w?\w?_", symbol)) > _MOST_SUBSTITUTIONS:
        return symbol
    for name in _CXX_RUNTIMES:
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        address = function(symbol.encode(), None, None, None)
        if address:
            text = ctypes.string_at(address).decode(errors="replace")
            ctypes.CDLL(None).free(ctypes.c_void_p(address))
            return re.sub(_LONG_STRING, "std::__cxx11::string", text)
    return symbol


_LONG_STRING = r"std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> ?>"


def string_abi_of_torch(exports: Iterable[str]) -> Literal["cxx11", "old"]:
    """Even a build with the old one exports some of the C++ runtime's own cxx11 names."""
    return "cxx11" if any("cxx11" in name and is_torch_symbol(name) for name in exports) else "old"


def string_abi(symbol: str) -> Literal["cxx11", "old"] | None:
    """Which std::string a symbol's signature uses, if it uses one."""
    if "cxx11" in symbol:
        return "cxx11"
    if "Ss" not in symbol:
        return None
    text = demangle(symbol)
    is_unread = text == symbol and symbol.startswith("_Z")
    return "old" if is_unread or re.search(r"std::(basic_)?string\b", text) else None
