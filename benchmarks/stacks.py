"""Lock, build and smoke real targets, and print a Markdown row for each.

    python benchmarks/stacks.py [--into image|venv] [--record FILE] '--gpu a100 --cuda 11.8' ...

Each environment is removed once it has been smoked. The cache keeps the downloads. Every lock
takes the newest releases that fit, and `--record matrices/proved.yaml` adds those that train.
`--again` takes the very pins of each stack that the matrix records, or of those that are numbered.
"""

import argparse
import datetime
import json
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

from envsmith.compat.load import load_matrix
from envsmith.compat.tested_stacks import TestedStack
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.model.request import name_of
from envsmith.oci.engine import Engine
from envsmith.smoke.planning import shipped_checks

SHOWN = ("torch", "triton", "deepspeed", "bitsandbytes", "transformers")


def envsmith(folder: str, *arguments: str) -> tuple[dict[str, Any], float]:
    started = time.monotonic()
    command = [sys.executable, "-m", "envsmith", *arguments, "--json"]
    result = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    errors = [finding for finding in result["findings"] if finding["severity"] == "error"]
    if errors:
        raise RuntimeError(json.dumps(errors, indent=2))
    return result, time.monotonic() - started


def record(path: Path, lock: Lock, smoke: dict[str, Any]) -> None:
    pins = " ".join(f"{name}=={version}" for name, version in lock.versions.items())
    trainers = {check.package for check in shipped_checks() if check.runs_a_trainer}
    named = sorted(trainers & {*map(name_of, lock.request.required)})
    facts = {
        **({"trainer": named[0]} if named else {}),
        "python": lock.target.python,
        "machine": lock.target.machine,
        "cuda": lock.cuda,
        "level": smoke["level"],
        "simulated": f"[{', '.join(gpu['name'] for gpu in smoke['simulated'])}]",
        "date": datetime.date.today(),
        "pins": ">-\n" + textwrap.indent(textwrap.fill(pins, 94, break_on_hyphens=False), " " * 6),
    }
    with path.open("a") as file:
        file.write("  - " + "\n    ".join(f"{key}: {value}" for key, value in facts.items()) + "\n")


def target_of(stack: TestedStack) -> str:
    gpus = " ".join(f"--gpu {shlex.quote(name)}" for name in stack.simulated or ["A100"])
    trainer = f" --with {stack.trainer}=={stack.versions[stack.trainer]}" if stack.trainer else ""
    return f"{gpus} --cuda {stack.cuda} --python {stack.python} -r pins.txt{trainer}"


def measure(target: str, pins: str, into: str, proved: Path | None) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pins.txt").write_text("\n".join(pins.split()))
        lock, lock_seconds = envsmith(folder, "lock", "--upgrade", *shlex.split(target))
        built, build_seconds = envsmith(folder, "build", "--into", into)
        try:
            smoke, smoke_seconds = envsmith(folder, "smoke")
        finally:
            if into == "image":
                Engine.connect().api.remove_image(built["image"])
        locked = read_lock(Path(folder, "pylock.toml"))
    named = {*map(name_of, locked.request.required)}
    own = [
        check.name for check in shipped_checks() if check.runs_a_trainer and check.package in named
    ]
    trainings = [
        check for check in smoke["checks"] if check["name"].split()[0] in ("finetune", *own)
    ]
    if any(check["status"] != "passed" for check in trainings):
        raise RuntimeError(f"it did not train: {json.dumps(smoke['findings'], indent=2)}")
    for found in smoke["findings"]:
        if found["cause"] not in ("gpu-unverified", "ops-missing"):
            print(f"{target}: {json.dumps(found, indent=2)}", file=sys.stderr)
    if proved:
        record(proved, locked, smoke)
    versions = [lock["packages"].get(name, "none") for name in SHOWN]
    seconds = [f"{value:.0f}" for value in (lock_seconds, build_seconds, smoke_seconds)]
    return [f"`{target}`", lock["cuda"], *versions, smoke["level"], *seconds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", choices=["image", "venv"], default="venv")
    parser.add_argument("--record", type=Path)
    parser.add_argument("--again", type=int, nargs="*", metavar="NUMBER")
    options, named = parser.parse_known_args()
    targets = [(target, "") for target in named]
    if options.again is not None:
        stacks = load_matrix().tested
        chosen = [stacks[number - 1] for number in options.again] or stacks
        targets += [(target_of(stack), stack.pins) for stack in chosen]
    columns = ["target", "CUDA", *SHOWN, "level", "lock s", "build s", "smoke s"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    failures = 0
    for target, pins in targets:
        try:
            print(
                "|",
                " | ".join(measure(target, pins, options.into, options.record)),
                "|",
                flush=True,
            )
        except RuntimeError as error:
            print(f"{target} failed: {error}", file=sys.stderr, flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
