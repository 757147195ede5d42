"""The model of the loader, held against the real one on the same files."""

import os
import platform
import re
import subprocess
import sys

import pytest

from envsmith.analysis.binary.loader import Filesystem, Process
from envsmith.analysis.file_tree import HostTree
from envsmith.analysis.system import System
from envsmith.util.cache.memo import Memo
from envsmith.util.cache.store import Cache

LOAD = """
import ctypes, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path.lstrip("+"), ctypes.RTLD_GLOBAL if path[0] == "+" else ctypes.RTLD_LOCAL)
"""
WEAK_IMPORT = "__attribute__((weak)) int f(void); int g(void) { return f ? f() : 0; }"
WEAK_EXPORT = "__attribute__((weak)) int f(void) { return 1; }"
HIDDEN = '__attribute__((visibility("hidden"))) int f(void) { return 1; }'


def scenarios(make):
    """Each has its files, what is opened first (+ for globally), and the loader's complaint."""
    a, empty_a = make("liba.so", ["f"]), make("liba.so")
    here, there = "$ORIGIN", "$ORIGIN/other"

    def user(**linking):
        return make("user.so", calls=["f"], against=[a], **linking)

    alone, middle = make("user.so", calls=["f"]), make("libmid.so", against=[a])
    over_middle = {"libmid.so": middle, "liba.so": a}
    versioned = make("liba.so", ["f"], version="V2")
    return {
        "found": ({"user.so": user(rpath=here), "liba.so": a}, [], None),
        "installed but not findable": ({"user.so": user(), "liba.so": a}, [], "liba.so"),
        "symbol gone": ({"user.so": user(rpath=here), "liba.so": empty_a}, [], "f"),
        "matched by soname": ({"user.so": user(), "other/x.so": a}, ["other/x.so"], None),
        "local is not global": ({"user.so": alone, "liba.so": a}, ["liba.so"], "f"),
        "global": ({"user.so": alone, "liba.so": a}, ["+liba.so"], None),
        "weak import": ({"user.so": make("user.so", text=WEAK_IMPORT)}, [], None),
        "weak export": (
            {"user.so": user(rpath=here), "liba.so": make("liba.so", text=WEAK_EXPORT)},
            [],
            None,
        ),
        "hidden": ({"user.so": user(rpath=here), "liba.so": make("liba.so", text=HIDDEN)}, [], "f"),
        "no relocation": ({"user.so": make("user.so", flags=["-Wl,-u,f"])}, [], None),
        "rpath is inherited": (
            {"user.so": make("user.so", calls=["f"], against=[middle], rpath=here), **over_middle},
            [],
            None,
        ),
        "runpath is not": (
            {"user.so": make("user.so", against=[middle], runpath=here), **over_middle},
            [],
            "liba.so",
        ),
        "library path beats runpath": (
            {"user.so": user(runpath=there), "other/liba.so": a, "path/liba.so": empty_a},
            [],
            "f",
        ),
        "rpath beats library path": (
            {"user.so": user(rpath=there), "other/liba.so": a, "path/liba.so": empty_a},
            [],
            None,
        ),
        "version gone": (
            {
                "user.so": make("user.so", calls=["f"], against=[versioned], rpath=here),
                "liba.so": make("liba.so", ["f"], version="V1"),
            },
            [],
            "V2",
        ),
    }


@pytest.mark.parametrize("name", scenarios(lambda *_, **__: b""))
def test_the_model_agrees_with_the_loader(name, compiler, project):
    files, earlier, complaint = scenarios(compiler.library)[name]
    for path, data in files.items():
        (project / path).parent.mkdir(exist_ok=True)
        (project / path).write_bytes(data)
    order = [re.sub(r"^\+?", rf"\g<0>{project}/", path) for path in [*earlier, "user.so"]]
    variables = {"LD_LIBRARY_PATH": f"{project}/path"}

    real = subprocess.run(
        [sys.executable, "-c", LOAD, *order],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    said = re.search(r"symbol: (\w+)|(\S+): cannot open|version `(\w+)'", real.stderr)
    assert (said and said[said.lastindex]) == complaint

    system = System(HostTree(), Memo(Cache.default(), "x"), platform.machine(), variables)
    process = Process(
        Filesystem(
            system.library_at,
            lambda name: next(filter(None, map(system.library_at, system.candidates(name))), None),
            system.library_path,
        )
    )
    for path in order:
        load = process.dlopen(system.library_at(path.lstrip("+")), is_global=path[0] == "+")
    ours = [
        *load.missing,
        *(version for *_, versions in load.lacking_versions for version in versions),
        *(symbol for unbound in load.unbound for symbol in unbound.symbols),
    ]
    assert ours[:1] == ([complaint] if complaint else [])
