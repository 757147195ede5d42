"""C++ symbol names."""

from __future__ import annotations

import ctypes
import re
from typing import Literal

_CXX_RUNTIMES = ("libstdc++.so.6", "libc++abi.dylib")


def demangle(symbol: str) -> str:
    """The name as source code has it; unchanged if it is not C++ or there is no C++ runtime."""
    if not symbol.startswith("_Z"):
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


def string_abi(symbol: str) -> Literal["cxx11", "old"] | None:
    """Which std::string a symbol's signature uses, if it uses one."""
    if "cxx11" in symbol:
        return "cxx11"
    return "old" if "std::string" in demangle(symbol) else None
