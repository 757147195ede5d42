"""Today's kernel packages, the real ones, on a simulated GPU."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from pypi_simple import PyPISimple

from envsmith.smoke.probe.plan import Plan
from tests.support.commands import ROOT, uv
from tests.support.probe import beside_the_probe, run_check

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("no_gpu")]
PINS = (
    "torch==2.14.1 transformers==5.27.1 liger-kernel==0.8.7 torchao==0.18.0 "
    "flash-linear-attention==0.6.2 flash-attn-4==4.0.0b43"
)
REAL = ["liger-kernel", "torchao", "flash-linear-attention", "flash-attn-4"]
H100 = Plan(gpu_capabilities=[90], simulated="H100", stack=[*REAL, "causal-conv1d", "mamba-ssm"])
# Every call fails, so a check passes only through the simulation's kernels.
_WITHOUT_KERNELS = """
#include <Python.h>
static PyObject *refuse(PyObject *self, PyObject *arguments) { abort(); }
static PyMethodDef functions[] = {{"PREFIXfwd", refuse, 1}, {"PREFIXbwd", refuse, 1}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", 0, -1, functions};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "venv"
    uv("venv", "--python", sys.executable, path)
    uv("pip", "install", "--python", path / "bin/python", *PINS.split())
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize(("capability", "in_fp8"), [(80, "CompilationError"), (90, "ran")])
def test_triton_kernels_give_torchs_results_and_fail_as_on_the_gpu(venv, capability, in_fp8):
    shutil.copy(ROOT / "tests/stand_ins/triton_kernels.py", "script.py")
    code = "import runpy; runpy.run_path('script.py')"
    env = {"TRITON_CACHE_DIR": str(Path("triton-cache").absolute())}
    endings = beside_the_probe(venv, code, str(capability), env=env).split()
    assert endings == ["OutOfResources", in_fp8, "gap", "gap"]


_WITH_OUT_DTYPE = """
import torch
from probe.simulation import simulate, tensors
simulate("H100", 90)
tensors.allow_hollow_tensors()
half, total = torch.ones(2000, 2000).bfloat16().cuda(), torch.ones(2000, 2000).cuda()
assert torch.addmm(total, half, half, out_dtype=torch.float32, out=total) is total
print(torch.addmm(total, half, half, out_dtype=torch.float32).dtype)
"""


def test_a_large_product_takes_an_out_dtype(venv):
    assert beside_the_probe(venv, _WITH_OUT_DTYPE).strip() == "torch.float32"


@pytest.mark.parametrize("name", REAL)
def test_a_real_package_matches_plain_torch(venv, name):
    outcome = run_check(venv, name, H100)
    assert (outcome["status"], outcome["problems"]) == ("passed", [])


@pytest.mark.parametrize(
    ("name", "version", "module", "prefix"),
    [
        ("causal-conv1d", "1.5.0.post8", "causal_conv1d_cuda", "causal_conv1d_"),
        ("causal-conv1d", "1.7.0", "causal_conv1d_cuda", "causal_conv1d_"),
        ("mamba-ssm", "2.3.1", "selective_scan_cuda", ""),
    ],
)
def test_real_python_over_a_module_without_kernels(spare_venv, gcc, name, version, module, prefix):
    with PyPISimple() as index:
        [sdist] = [p for p in index.get_project_page(name).packages if p.version == version]
        index.download_package(sdist, "source.tar.gz")
    with tarfile.open("source.tar.gz") as archive:
        archive.extractall("source", filter="data")
    [site], package = spare_venv.glob("lib/python*/site-packages"), name.replace("-", "_")
    shutil.move(next(Path("source").glob(f"*/{package}")), site)
    code = _WITHOUT_KERNELS.replace("NAME", module).replace("PREFIX", prefix).encode()
    command = [gcc, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-x", "c", "-", "-o"]
    subprocess.run([*command, site / f"{module}.so"], input=code, check=True)
    assert run_check(spare_venv, name, H100)["status"] == "passed"


def test_an_import_that_transformers_hides_is_an_error_only_if_it_was_asked_for(spare_venv):
    uv(
        "pip",
        "install",
        "--no-deps",
        "--python",
        spare_venv / "bin/python",
        "triton==3.9.0",
        "fla-core==0.5.2",
        "flash-linear-attention==0.5.2",
    )
    asked = run_check(spare_venv, "flash-linear-attention", H100)
    assert (asked["status"], asked["problems"][-1]["cause"]) == ("failed", "slow-path")
    [warning] = run_check(spare_venv, "flash-linear-attention", replace(H100, stack=[]))["problems"]
    assert (warning["severity"], "not kernel arguments" in warning["message"]) == ("warning", True)
