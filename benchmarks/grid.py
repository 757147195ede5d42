"""Lock every GPU in the matrix for every CUDA, and check each lock.

    python benchmarks/grid.py [--jobs N] [--results FILE]

A refusal must give a cause and its facts, and the command that it suggests must lock. Exits 1 if
any cell does otherwise. FILE keeps each cell's result, so that a stopped run can be taken up again.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

from envsmith.compat.load import load_matrix


def envsmith(folder: str, *arguments: str) -> tuple[int, dict]:
    command = [sys.executable, "-m", "envsmith", *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    return done.returncode, json.loads(done.stdout)


@cache
def outcome(*flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        status, lock = envsmith(folder, "lock", *flags)
        if status == 0:
            status, check = envsmith(folder, "check")
            if status != 0:
                return f"WRONG: check says {check['findings'][0]['message']}"
            return f"locked: torch {lock['packages']['torch']}"
    refusal = lock["findings"][0]
    suggestion = refusal["fix"].partition("envsmith lock ")[2]
    if status != 1 or not refusal["evidence"] or not suggestion:
        return f"WRONG: exit {status}, {refusal['message']}"
    if not (other := outcome(*shlex.split(suggestion))).startswith("locked"):
        return f"WRONG: it suggests {suggestion}, and that is {other}"
    return f"refused: {refusal['cause']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--results", type=Path)
    options, matrix = parser.parse_args(), load_matrix()
    cudas = sorted({*matrix.driver_released_with, *(build.cuda for build in matrix.builds)})
    cells = list(product((model.gpu.name for model in matrix.gpus.models), map(str, cudas)))
    kept = options.results.read_text() if options.results and options.results.exists() else ""
    known = {(gpu, cuda): text for gpu, cuda, text in map(json.loads, kept.splitlines())}

    def judge(cell: tuple[str, str]) -> str:
        if cell not in known:
            known[cell] = outcome("--gpu", cell[0], "--cuda", cell[1])
            if options.results:
                with options.results.open("a") as file:
                    file.write(json.dumps([*cell, known[cell]]) + "\n")
        return known[cell]

    with ThreadPoolExecutor(options.jobs) as pool:
        results = dict(zip(cells, pool.map(judge, cells), strict=True))
    print(f"{len(matrix.gpus.models)} GPUs by {len(cudas)} CUDA versions")
    for text, count in sorted(Counter(results.values()).items()):
        print(f"{count:4} {text}")
    return 1 if any(text.startswith("WRONG") for text in results.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
