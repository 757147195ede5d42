"""Run random cells of the measured matrix on a GPU, and compare them with what it says.

    python -m benchmarks.gpu_matrix fetch DIR --transformers VERSION --seed 1   # anywhere
    python -m benchmarks.gpu_matrix run DIR --transformers VERSION --env ENV    # beside the GPU

ENV has that transformers, and some release of each package. A cell's release is put before it.
For each pair, as many cells are drawn that fail some check as that fail none.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

import envsmith.smoke
from envsmith.compat.load import load_matrix
from envsmith.smoke.planning import plan_for

# Those that are pure Python, and work with the rest of ENV.
PACKAGES = ("accelerate", "peft", "trl", "liger-kernel", "deepspeed")
MATRIX = load_matrix()
_ONE_CHECK = """
import sys
sys.path.append(sys.argv[1])
from probe import plan, process_setup, worker
given = plan.Plan.from_json(sys.argv[2])
process_setup.prepare_all_checks()
print(worker.run_isolated(given.package_checks[0], given).to_json())
"""


def known_verdicts(name, release, transformers):
    pair = MATRIX.measured.pair("transformers", name)
    return [v for v in pair.verdicts((transformers, release)) if v.outcome != "unknown"]


def fetch(options):
    chance = random.Random(options.seed)
    for name in PACKAGES:
        groups = {True: [], False: []}
        for release in MATRIX.measured.pair("transformers", name).releases[1]:
            if verdicts := known_verdicts(name, release, options.transformers):
                groups[any(verdict.outcome == "fails" for verdict in verdicts)].append(release)
        for release in (r for group in groups.values() for r in chance.sample(group, 3)):
            target = ["--no-deps", "--target", options.folder / f"{name}=={release}"]
            install = [sys.executable, "-m", "uv", "pip", "install", "-q", f"{name}=={release}"]
            subprocess.run([*install, *target], check=True)


def outcome_on_gpu(check, folder, options):
    plan = plan_for(None, MATRIX, 200, thorough=True)
    checks = [known for known in plan.checks if known.name == check]
    plan = replace(plan, gpu_capabilities=[options.sm], package_checks=checks)
    command = [options.env / "bin/python", "-c", _ONE_CHECK, *envsmith.smoke.__path__]
    variables = os.environ | {"PYTHONPATH": str(folder)}
    with tempfile.TemporaryDirectory() as scratch:
        output = subprocess.check_output([*command, plan.to_json()], cwd=scratch, env=variables)
    return json.loads(output)


def run(options):
    def compare(folder, verdict):
        outcome = outcome_on_gpu(verdict.check, folder, options)
        ending = f"said {verdict.outcome}, {outcome['status']}"
        details = f"({verdict.basis}: {verdict.error}) {outcome['reason']}"
        print(f"{folder.name} {verdict.check}: {ending} {details}", flush=True)
        return ending

    with ThreadPoolExecutor(options.jobs) as pool:
        endings = []
        for folder in sorted(options.folder.iterdir()):
            name, release = folder.name.split("==")
            verdicts = known_verdicts(name, Version(release), options.transformers)
            endings += [pool.submit(compare, folder, verdict) for verdict in verdicts]
    print(dict(Counter(ending.result() for ending in endings)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["fetch", "run"])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--transformers", type=Version, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--env", type=lambda text: Path(text).absolute())
    parser.add_argument("--sm", type=int, default=90, help="the GPU's compute capability")
    parser.add_argument("--jobs", type=int, default=8, help="run this many at once")
    arguments = parser.parse_args()
    {"fetch": fetch, "run": run}[arguments.step](arguments)
