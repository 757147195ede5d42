"""Lock, build and smoke real targets, and print a Markdown row for each.

    python benchmarks/stacks.py [--into image|venv] '--gpu a100 --cuda 11.8' '--gpu t4'

Each environment is removed once it has been smoked. The cache keeps the downloads.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from typing import Any

from envsmith.oci.engine import Engine

SHOWN = ("torch", "triton", "deepspeed", "bitsandbytes", "transformers")


def envsmith(folder: str, *arguments: str) -> tuple[dict[str, Any], float]:
    started = time.monotonic()
    command = [sys.executable, "-m", "envsmith", *arguments, "--json"]
    result = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    errors = [finding for finding in result["findings"] if finding["severity"] == "error"]
    if errors:
        raise RuntimeError(json.dumps(errors, indent=2))
    return result, time.monotonic() - started


def measure(target: str, into: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        lock, lock_seconds = envsmith(folder, "lock", *shlex.split(target))
        built, build_seconds = envsmith(folder, "build", "--into", into)
        try:
            smoke, smoke_seconds = envsmith(folder, "smoke")
        finally:
            if into == "image":
                Engine.connect().api.remove_image(built["image"])
    versions = [lock["packages"].get(name, "none") for name in SHOWN]
    seconds = [f"{value:.0f}" for value in (lock_seconds, build_seconds, smoke_seconds)]
    return [f"`{target}`", lock["cuda"], *versions, smoke["level"], *seconds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", choices=["image", "venv"], default="venv")
    options, targets = parser.parse_known_args()
    columns = ["target", "CUDA", *SHOWN, "level", "lock s", "build s", "smoke s"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    failures = 0
    for target in targets:
        try:
            print("|", " | ".join(measure(target, options.into)), "|", flush=True)
        except RuntimeError as error:
            print(f"{target} failed: {error}", file=sys.stderr, flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
