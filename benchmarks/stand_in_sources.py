"""Run a command with the tests' stand-in sources serving wheels of your own, or recorded listings.

    python -m benchmarks.stand_in_sources FOLDER envsmith up --gpu h100 --into venv
    python -m benchmarks.stand_in_sources --recorded LISTINGS FOLDER envsmith lock --gpu h100

FOLDER holds pytorch/cu130/*.whl, astral/cu130/*.whl and github/v2.8.3/*.whl, or the like.
With --recorded it is filled with stubs, which needs gcc on x86-64. LISTINGS holds torch_wheels.csv
(torch, index, python_tag, platform_tag, file_name, requirements_as_locked) and
flash_attn_wheels.csv (publisher, release, file_name).
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.recorded_listings import RecordedPyTorchIndex, stock_flash_attn
from tests.support.libraries import Compiler
from tests.support.sources import AstralIndex, GitHub, PyTorchIndex


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--recorded", type=Path, metavar="LISTINGS")
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    folder, recorded = arguments.folder.absolute(), arguments.recorded
    if recorded:
        (folder / "stubs").mkdir(parents=True, exist_ok=True)
        compiler = Compiler("gcc", folder / "stubs")
        if not (folder / "github").exists():
            stock_flash_attn(recorded, folder, compiler)
        pytorch = RecordedPyTorchIndex(folder / "pytorch", recorded, compiler)
    else:
        pytorch = PyTorchIndex(folder / "pytorch")
    with pytorch, GitHub(folder / "github") as github, AstralIndex(folder / "astral") as astral:
        # As for the assets that were uploaded before GitHub computed digests.
        github.unhashed = {path.name for path in folder.glob("github/*/*.whl")}
        sources = f"pypi,pytorch={pytorch.url},github={github.url},astral={astral.url}"
        return subprocess.call(arguments.command, env=os.environ | {"ENVSMITH_SOURCES": sources})


if __name__ == "__main__":
    sys.exit(main())
