"""Today's kernel packages, the real ones, on a simulated GPU."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, uv
from tests.support.probe import beside_the_probe

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("no_gpu")]


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "venv"
    uv("venv", "--python", sys.executable, path)
    uv("pip", "install", "--python", path / "bin/python", "torch==2.14.1", "numpy")
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize(("capability", "in_fp8"), [(80, "CompilationError"), (90, "ran")])
def test_triton_kernels_give_torchs_results_and_fail_as_on_the_gpu(venv, capability, in_fp8):
    shutil.copy(ROOT / "tests/stand_ins/triton_kernels.py", "script.py")
    code = "import runpy; runpy.run_path('script.py')"
    env = {"TRITON_CACHE_DIR": str(Path("triton-cache").absolute())}
    endings = beside_the_probe(venv, code, str(capability), env=env).split()
    assert endings == ["OutOfResources", in_fp8, "gap", "gap"]
