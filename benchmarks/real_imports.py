"""Compare the import check with real imports in an installed environment.

    python benchmarks/real_imports.py ENV [--names MODULE]...

Each top-level package is imported for real, in a process of its own, and followed statically. With
--names, every name of every module that importing MODULE loads must not be called absent.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envsmith.analysis.file_tree import HostTree
from envsmith.analysis.imports.import_check import ImportCheck
from envsmith.analysis.imports.values import Module, SimulatedError
from envsmith.analysis.installed import read_installation
from envsmith.analysis.package_set import Conditions
from envsmith.compat.load import load_matrix
from envsmith.model.target import Target
from envsmith.util.cache.store import Cache

IMPORT = """
import json, os, sys
def finish(result):
    print("\\n" + json.dumps(result), flush=True)
    os._exit(0)
try:
    __import__(sys.argv[1])
except BaseException as error:
    finish({"error": f"{type(error).__name__}: {error}"})
modules = {n: m for n, m in list(sys.modules.items()) if isinstance(m, type(sys))}
finish({"modules": {n: list(object.__getattribute__(m, "__dict__")) for n, m in modules.items()}})
"""


def really_import(environment: Path, module: str) -> dict:
    command = [environment / "bin/python", "-I", "-c", IMPORT, module]
    variables = {**os.environ, "HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=600)
    lines = done.stdout.splitlines()
    return json.loads(lines[-1]) if lines and lines[-1][:1] == "{" else {"error": "it crashed"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--names", action="append", default=[])
    options = parser.parse_args()
    sys.setrecursionlimit(4000)
    matrix, prefix = load_matrix(), options.environment.absolute()
    found = read_installation(HostTree(), str(prefix), {}, platform.machine(), Cache.default())
    conditions = Conditions(Target((), found.python, matrix.defaults.glibc), ())
    check = ImportCheck(found.site, conditions, matrix)
    modules = sorted({m for p in found.site.packages.values() for m in check.modules_of(p)})
    modules = options.names or modules
    counts = Counter()
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda module: really_import(prefix, module), modules)
        for module, real in zip(modules, results, strict=True):
            try:
                check.walker.load(module)
                fault = None
            except SimulatedError as error:
                fault = error if error.is_reportable else None
            kind = (
                ("false error", "imports") if "modules" in real else ("fault found", "fault missed")
            )
            counts[kind[fault is None]] += 1
            if fault or "error" in real:
                print(f"{module}: {kind[fault is None]}: {real.get('error', '')[:200]!r}")
                print(f"  the check: {fault and (fault.message, fault.traceback[:1])}")
            for name, attributes in real.get("modules", {}).items() if options.names else ():
                static = check.walker.modules.get(name)
                for attribute in attributes if isinstance(static, Module) else ():
                    is_denied = check.walker.names.has(static, attribute, None) is False
                    counts["names called absent" if is_denied else "names"] += 1
                    if is_denied:
                        print(f"  {name}.{attribute} exists")
    found.site.save()
    print(dict(counts))
    return 1 if counts["false error"] else 0


if __name__ == "__main__":
    sys.exit(main())
