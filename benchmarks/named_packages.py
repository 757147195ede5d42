"""Compare `envsmith lock --with NAME` with plain uv, which may run each sdist's setup.py.

    python benchmarks/named_packages.py FOLDER NAME... [--time ROUNDS]

For each name it prints uv's release, the locked one, and the reason for any difference. uv's own
set then goes through `check`, and is installed and imported for real if that finds an error.
With --time it times both tools instead, from an empty cache and then in turns with a warm one.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from envsmith.model.request import name_of
from envsmith.sources.selection import select_sources

TARGET = ("--gpu", "h100", "--driver", "580")
UV_VARIABLES = {"UV_DEFAULT_INDEX": select_sources().index_url, "UV_PYTHON_DOWNLOADS": "manual"}


def run(folder: Path, *command: object, **variables: str) -> tuple[float, str, str, int]:
    started = time.monotonic()
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    return time.monotonic() - started, done.stdout, done.stderr, done.returncode


def envsmith(folder: Path, *arguments: str, **variables: str) -> tuple[float, dict]:
    command = (sys.executable, "-m", "envsmith", *arguments, *TARGET, "--json")
    seconds, output, *_ = run(folder, *command, **variables)
    (folder / f"{arguments[0]}.json").write_text(output)
    return seconds, json.loads(output)


def lock(folder: Path, name: str, **variables: str) -> tuple[float, dict]:
    (folder / "pylock.toml").unlink(missing_ok=True)
    return envsmith(folder, "lock", "--with", name, **variables)


def compile_with_uv(folder: Path, name: str, python: str, **variables: str) -> tuple[float, str]:
    (folder / "named.in").write_text(name)
    command = (find_uv_bin(), "pip", "compile", "named.in", "--python-version", python)
    seconds, pins, *_ = run(folder, *command, "--no-header", **UV_VARIABLES, **variables)
    return seconds, pins


def errors_in(result: dict) -> list[dict]:
    return [found for found in result["findings"] if found["severity"] == "error"]


def compare(folder: Path, name: str) -> None:
    project = name_of(Requirement(name))
    seconds, locked = lock(folder, name)
    python = locked.get("python", "3.11")
    pins = compile_with_uv(folder, name, python)[1]
    (folder / "uv.txt").write_text(pins)
    by_uv = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", pins)).get(project)
    by_lock = locked.get("packages", {}).get(project)
    verdict = "same" if by_uv == by_lock else "DIFFERENT"
    print(f"{name}: {verdict}: uv {by_uv}, lock {by_lock}, Python {python}, {seconds:.0f} s")
    if behind := locked.get("behind", {}).get(project):
        print(f"  behind {behind['newest']}: {behind['reason']}")
    for error in errors_in(locked):
        print(f"  refused: {error['message']}")
    if by_uv is None:
        return
    flags = ("-r", "uv.txt", "--python", python, "--fix-time", "0")
    if errors := errors_in(envsmith(folder, "check", *flags)[1]):
        really_import(folder, python, errors)


def really_import(folder: Path, python: str, errors: list[dict]) -> None:
    uv, venv = find_uv_bin(), folder / "venv"
    run(folder, uv, "venv", "--clear", "--python", python, venv, **UV_VARIABLES)
    *_, complaint, status = run(folder, uv, "pip", "sync", "-p", venv, "uv.txt", **UV_VARIABLES)
    for error in errors:
        print(f"  check: [{error['cause']}] {error['message']}")
        path = error["file"] if (error["file"] or "").endswith(".py") else error["packages"][0]
        module = re.sub(r"(/__init__)?\.py$", "", path).replace("/", ".").replace("-", "_")
        code = f"import {module}"
        if status == 0:
            *_, complaint, failed = run(folder, venv / "bin/python", "-I", "-c", code)
            print(f"    {code}: {complaint.splitlines()[-1] if failed else 'WORKS'}")
        else:
            print(f"    it does not install: {complaint.splitlines()[-1]}")
    shutil.rmtree(venv, ignore_errors=True)


def measure(folder: Path, name: str, rounds: int) -> None:
    caches = {"ENVSMITH_CACHE": str(folder / "cache"), "UV_CACHE_DIR": str(folder / "uv-cache")}
    cold, locked = lock(folder, name, **caches)
    python, version = locked["python"], locked["packages"][name_of(Requirement(name))]
    cold_uv = compile_with_uv(folder, name, python, **caches)[0]
    pairs = [
        (lock(folder, name, **caches)[0], compile_with_uv(folder, name, python, **caches)[0])
        for _ in range(rounds)
    ]
    warm, warm_uv = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{name} {version}, torch {locked['packages']['torch']}, Python {python}: "
        f"cold {cold:.0f} s (uv {cold_uv:.0f} s), "
        f"warm {warm:.1f} s (uv {warm_uv:.1f} s, {warm / warm_uv:.1f} times)"
    )
    for cache in caches.values():
        shutil.rmtree(cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--time", type=int, metavar="ROUNDS")
    options = parser.parse_args()
    for name in options.names:
        folder = options.folder.absolute() / re.sub(r"\W+", "-", name)
        folder.mkdir(parents=True, exist_ok=True)
        if options.time:
            measure(folder, name, options.time)
        else:
            compare(folder, name)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
