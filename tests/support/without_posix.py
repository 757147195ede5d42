"""Run envsmith with none of the standard library that Windows or macOS lacks.

Only envsmith's own modules go without, since other libraries have their own code for each system.
"""

import builtins
import ctypes
import importlib
import re
from types import SimpleNamespace

# The smoke test is among them, since it is free to need Linux. Only its table is read for --help.
_ABSENT_MODULES = re.compile(
    r"fcntl|grp|posix|pty|pwd|resource|termios|tty|envsmith\.smoke(?!\.backends$).*"
)
_ABSENT_NAMES = {
    "os": r"p(read|write)v?|sysconf|confstr|uname|get(e?[ug]id|pgid|loadavg)|sched_.*|posix_.*"
    r"|fork|killpg|setsid|wait|nice|openpty|mkfifo|f?statvfs|[fl]?chown|fchmod|fdatasync|fwalk"
    r"|sendfile|copy_file_range|.*xattr|O_(CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK|PATH|TMPFILE)",
    "signal": r"SIG(?!_|ABRT|FPE|ILL|INT|SEGV|TERM).*|alarm|[gs]etitimer|pause|pthread_.*",
    "mmap": r"(MADV|MAP|PROT)_.*",
    "socket": r"AF_UNIX",
    "select": r"e?poll",
}
_real_import = builtins.__import__


def _no_library(name):
    raise OSError(f"no {name} here") if name else TypeError("a library needs a name here")


def _less(module, absent):
    members = vars(importlib.import_module(module))
    return SimpleNamespace(**{k: v for k, v in members.items() if not re.fullmatch(absent, k)})


_STRIPPED = {module: _less(module, absent) for module, absent in _ABSENT_NAMES.items()}
_STRIPPED["ctypes"] = SimpleNamespace(**vars(ctypes) | {"CDLL": _no_library})


def _import(name, scope=None, *arguments, **keywords):
    if (scope or {}).get("__name__", "").startswith("envsmith."):
        if _ABSENT_MODULES.fullmatch(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if name in _STRIPPED:
            return _STRIPPED[name]
    return _real_import(name, scope, *arguments, **keywords)


if __name__ == "__main__":
    builtins.__import__ = _import
    from envsmith.cli.main import main

    main()
