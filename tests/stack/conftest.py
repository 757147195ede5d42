"""The A100 and CUDA 11.8 stack, from the real index. It is locked and built once."""

import shutil
import subprocess
from pathlib import Path

import pytest

from envsmith.util.cache.store import Cache
from tests.support.commands import envsmith

# Read before any fixture moves it: several gigabytes are worth keeping between runs.
LASTING_CACHE = Cache.default()


@pytest.fixture(scope="session")
def real(tmp_path_factory, _no_outside_sources):
    """Runs envsmith in a folder that holds the lock."""
    folder = tmp_path_factory.mktemp("real")

    def run(*arguments):
        return envsmith(*arguments, cwd=folder, env={"ENVSMITH_CACHE": str(LASTING_CACHE.root)})

    run.folder = folder
    run.lock = run("lock", "--gpu", "a100", "--cuda", "11.8", "--json").ok()
    yield run
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def venv(real):
    path = Path(real("build", "--into", "venv", "--json").ok().json["path"])
    # Bytecode is written once here, and shared by the copies.
    warm_up = "import deepspeed, peft; from transformers import LlamaForCausalLM, Trainer"
    subprocess.run([path / "bin/python", "-c", warm_up], check=True, capture_output=True)
    return path


@pytest.fixture
def spare_venv(venv, tmp_path):
    """A copy to break. Its files are hard links, so replace them; never write into them."""
    copy = tmp_path / "venv"
    subprocess.run(["cp", "-al", venv, copy], check=True)
    yield copy
    shutil.rmtree(copy)
