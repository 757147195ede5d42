"""Ask the real loader about more wheels, and print rows for `oracle.py --loads`.

    python benchmarks/real_loads.py --env ENV... NAME==VERSION...

Each ENV has a torch from PyPI installed. Every library of a wheel that links torch is opened after
`import torch`, with the loader's cache off so that no system toolkit can supply anything.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from envsmith.check.inspect import inspect
from envsmith.context import Context
from envsmith.model.request import parse_python
from envsmith.sources.pages import listed_links
from envsmith.util.progress import Progress

LOAD = """
import ctypes, os, sys, torch
print("%d.%d" % sys.version_info[:2], torch.__version__.partition("+")[0], flush=True)
def load(path, siblings):
    try:
        ctypes.CDLL(path)
    except OSError as error:
        name = str(error).partition(": cannot open")[0]
        if name not in siblings:
            raise
        load(siblings.pop(name), siblings)  # As the package itself would.
        load(path, siblings)
for path in sys.argv[1:]:
    if os.fork() == 0:
        try:
            load(path, {os.path.basename(other): other for other in sys.argv[1:]})
        except OSError as error:
            print("RESULT", path, error, flush=True)
        os._exit(0)
    if os.wait()[1]:
        print("RESULT", path, "crash", flush=True)
"""
COLUMNS = ("python", "torch", "package", "version", "wheel", "library", "outcome", "detail")


def outcome_of(complaint: str | None) -> tuple[str, str] | None:
    if complaint is None or complaint == "crash":
        return complaint or "ok", ""
    if symbol := re.search(r"undefined symbol: (\w+)", complaint):
        return "undefined-symbol", symbol[1]
    library = complaint.partition(": cannot open")[0]
    return None if re.match(r"lib(cuda\.|nvidia-)", library) else ("missing-library", library)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", type=Path, action="append", required=True)
    parser.add_argument("--python", type=parse_python, default="3.11")
    parser.add_argument("releases", nargs="+")
    options, context = parser.parse_args(), Context.here(Progress())
    loader = next(Path("/lib").glob("*-linux-gnu/ld-linux-*"))
    rows = csv.writer(sys.stdout)
    rows.writerow(COLUMNS)
    for release in options.releases:
        name, version = release.split("==")
        found = inspect(release, options.python, context)
        paths = [
            path
            for path, library in found.libraries.items()
            if {"libc10.so", "libtorch_cpu.so"} & set(library.needs)
            and not re.search(rf"cpython-(?!3{options.python.minor})", path)
        ]
        files = listed_links(context.remote.client, name)
        link = next(file for file in files if file.filename == found.file)
        with tempfile.TemporaryDirectory() as folder:
            with zipfile.ZipFile(context.remote.download(link)) as wheel:
                wheel.extractall(folder)
            for environment in options.env if paths else ():
                interpreter = environment.absolute() / "bin/python"
                command = [loader, "--inhibit-cache", interpreter, "-c", LOAD]
                command += [f"{folder}/{path}" for path in paths]
                variables = {**os.environ, "LD_LIBRARY_PATH": ""}
                text = subprocess.run(command, capture_output=True, text=True, env=variables).stdout
                said = dict(re.findall(rf"RESULT {folder}/(\S+) (.*)", text))
                for path in paths:
                    if outcome := outcome_of(said.get(path)):
                        rows.writerow(
                            [*text.split()[:2], name, version, found.file, path, *outcome]
                        )


if __name__ == "__main__":
    main()
