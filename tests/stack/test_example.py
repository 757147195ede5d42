"""docs/example.md, line by line, with a real stack and a real model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack.conftest import LASTING_CACHE
from tests.support.commands import ROOT


@pytest.mark.long
def test_the_example_goes_as_its_page_says(no_engine):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    page = (ROOT / "docs/example.md").read_text()
    [set_up] = re.findall(r"(?s)```sh\n(.*?)```", page)
    commands = re.findall(r"(?m)^\$ (.*)", page)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "ENVSMITH_CACHE": str(LASTING_CACHE.root),
    }
    script = "\n".join([set_up, *commands])
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    verdicts = re.compile(r"(?m)^(?:FAILED|No problems|Read \d).*")
    assert set(verdicts.findall(page)) <= set(verdicts.findall(done.stdout))
    losses = list(map(float, re.findall(r"'loss': '?([\d.]+)", done.stdout)))
    assert losses[-1] < losses[0] / 2
    assert Path("adapter/adapter_model.safetensors").exists()
    shutil.rmtree(".envsmith")
