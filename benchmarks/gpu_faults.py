"""On a machine with a GPU, smoke an environment as it is and under real faults.

    python benchmarks/gpu_faults.py ENV [--only FAULT]... [--reports DIR]

Prints each run's level and findings, and exits 1 unless every fault got its own cause,
with no other error before it, and the healthy run got no error.
`full` takes all of the first GPU's memory for a while, so do not run it beside other jobs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Variables = Iterator[dict[str, str]]

_TAKE_ALL_MEMORY = """
import sys, torch
held, size = [], 1 << 34
while size >= 1 << 21:
    try:
        held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except RuntimeError:
        size //= 2
print(flush=True)
sys.stdin.read()
"""


def python_of(env: Path) -> Path:
    return env / "bin/python"


@contextmanager
def healthy(env: Path) -> Variables:
    yield {}


@contextmanager
def hidden(env: Path) -> Variables:
    yield {"CUDA_VISIBLE_DEVICES": ""}


@contextmanager
def full(env: Path) -> Variables:
    command = [python_of(env), "-c", _TAKE_ALL_MEMORY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield {}


@contextmanager
def foreign_cublas(env: Path) -> Variables:
    where = "import nvidia; print(*nvidia.__path__, sep='\\n')"
    folders = subprocess.check_output([python_of(env), "-c", where], text=True).splitlines()
    with tempfile.TemporaryDirectory() as scratch:
        copies = [
            shutil.copy(library, scratch)
            for name in ("libcublasLt.so.*", "libcublas.so.*")
            for folder in folders
            for library in Path(folder).glob(f"*/lib/{name}")
        ]
        yield {"LD_PRELOAD": ":".join(copies)}


@contextmanager
def no_compiler(env: Path) -> Variables:
    yield {"CC": "/bin/false"}


# The level, and the cause, that each should get.
FAULTS = {
    healthy: ("gpu", None),
    hidden: ("cpu", "gpu-not-visible"),
    foreign_cublas: ("gpu", "cuda-library-conflict"),
    no_compiler: ("cpu", "build-tool-missing"),
    full: ("cpu", "gpu-out-of-memory"),
}


def is_diagnosed(report: dict, level: str, cause: str | None) -> bool:
    """Warnings about other things say nothing either way: a healthy environment may have many."""
    telling = (
        found["cause"]
        for found in report["findings"]
        if found["severity"] == "error" or found["cause"] == cause
    )
    return report.get("level") == level and next(telling, None) == cause


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", type=Path)
    parser.add_argument("--only", action="append", choices=[fault.__name__ for fault in FAULTS])
    parser.add_argument("--reports", type=Path)
    options = parser.parse_args()
    misses = 0
    for fault, (level, cause) in FAULTS.items():
        if options.only and fault.__name__ not in options.only:
            continue
        command = [sys.executable, "-m", "envsmith", "smoke", "--env", options.env, "--json"]
        with fault(options.env) as variables:
            output = subprocess.run(command, env=os.environ | variables, capture_output=True).stdout
        if options.reports:
            (options.reports / f"{fault.__name__}.json").write_bytes(output)
        report = json.loads(output)
        is_right = is_diagnosed(report, level, cause)
        misses += not is_right
        print(f"{fault.__name__}: level {report.get('level')}, {'right' if is_right else 'WRONG'}")
        for found in report["findings"]:
            print(f"  {found['severity']} {found['cause']}: {found['message'][:200]}", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
