"""Hosts whose GPUs are closed or lost, and what images and the benchmark make of GPU faults."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from packaging.version import Version

from envsmith.build.export.dockerfile import as_dockerfile
from envsmith.build.image.config import fixed_variables
from envsmith.model.lockfile import read_lock
from envsmith.smoke.probe import driver, hardware, libcuda
from tests.support.commands import ROOT, unavailable

_NOBODY = 65534
# Each GPU's status is a number in STATUSES.
_NVML = """
static const int statuses[] = {STATUSES};
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof statuses / sizeof(int); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { return statuses[index]; }
"""
_CHECK_DRIVER = """
from envsmith.smoke.probe import driver, plan
print(driver.check(plan.Plan()).to_json())
"""


@pytest.mark.parametrize(
    ("statuses", "lost"),
    [
        ("0, 15, 0", ["GPU 1 but cannot reach it (GPU is lost)"]),
        ("0, 0, 999", ["GPU 2 but cannot reach it (unknown error)"]),
        ("4, 0, 0", []),  # A scheduler withholds the first.
        ("0, 0, 0", []),  # CUDA_VISIBLE_DEVICES hides one.
    ],
)
def test_a_lost_gpu_is_named_and_a_withheld_one_is_not(gcc, stand_ins, tmp_path, statuses, lost):
    shutil.copy(stand_ins / "libcuda.so.1", tmp_path)
    command = [gcc, "-shared", "-fPIC", f"-DSTATUSES={statuses}", "-x", "c", "-", "-o"]
    subprocess.run([*command, tmp_path / "libnvidia-ml.so.1"], input=_NVML.encode(), check=True)
    variables = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_GPUS": "2"}
    outcome = json.loads(
        subprocess.check_output([sys.executable, "-c", _CHECK_DRIVER], env=variables)
    )
    assert (outcome["status"], len(outcome["facts"]["names"])) == ("passed", 2)
    assert [(p["severity"], p["cause"], p["message"]) for p in outcome["problems"]] == [
        ("warning", "gpu-not-visible", f"the driver counts {what}, so it was not tested")
        for what in lost
    ]


@pytest.mark.parametrize(
    ("modes", "closed"),
    [
        ({"nvidiactl": 0o660, "nvidia0": 0o660}, "nvidiactl"),
        ({"nvidiactl": 0o666, "nvidia0": 0o660}, "nvidia0"),
        ({"nvidiactl": 0o666, "nvidia0": 0o660, "nvidia1": 0o666}, None),
    ],
)
def test_a_node_that_cannot_be_opened_is_named(monkeypatch, modes, closed):
    if os.geteuid():
        unavailable("becoming another user needs root")

    def no_device():
        raise libcuda.DriverError("cuInit", libcuda.NO_DEVICE)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root = Path(folder)
        (root / "dev").mkdir()
        for name, mode in {"..": 0o755, ".": 0o755, **modes}.items():
            (root / "dev" / name).touch()
            os.chown(root / "dev" / name, 0, 4242)
            (root / "dev" / name).chmod(mode)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(libcuda, "Driver", no_device)
        for name in ("signs_of_a_gpu", "closed_nodes"):
            monkeypatch.setattr(hardware, name, partial(getattr(hardware, name), root))
        os.seteuid(_NOBODY)
        try:
            [problem] = driver.check(None).problems
        finally:
            os.seteuid(0)
    why = (
        f"/dev/{closed} cannot be opened by user {_NOBODY}, "
        "since it has mode 0660 and belongs to group 4242"
        if closed
        else "cuInit returned 100 (no device)"
    )
    assert problem.message == f"an NVIDIA GPU is present but cannot be used: {why}"


@pytest.mark.parametrize(
    ("name", "version", "value"),
    [
        ("nvidia-nccl-cu12", "2.23.4", None),
        ("nvidia-nccl-cu12", "2.24.3", "0"),
        ("nvidia-nccl-cu12", "2.26.2", "0"),
        ("nvidia-nccl-cu12", "2.26.2.post1", "0"),
        ("nvidia-nccl-cu12", "2.26.5", None),
        ("other", "2.26.2", None),
    ],
)
def test_an_nccl_with_no_fallback_is_kept_to_shared_memory(name, version, value):
    lock = read_lock(ROOT / "tests/stored/pylock.format-1.toml")
    wheel = next(package for package in lock.packages if package.name == "torch")
    nccl = replace(wheel, name=name, version=Version(version))
    lock = replace(lock, packages=(wheel, nccl))
    assert fixed_variables(lock).get("NCCL_CUMEM_HOST_ENABLE") == value
    assert ('NCCL_CUMEM_HOST_ENABLE="0"' in as_dockerfile(lock, "base")) == bool(value)


@pytest.mark.parametrize(
    ("findings", "cause", "is_right"),
    [
        ("warning:other warning:cuda-library-conflict", "cuda-library-conflict", True),
        ("error:other error:gpu-not-visible", "gpu-not-visible", False),
        ("warning:other", "gpu-not-visible", False),
        ("warning:other", None, True),
        ("error:other", None, False),
    ],
)
def test_the_benchmark_looks_past_warnings_about_other_things(findings, cause, is_right):
    is_diagnosed = runpy.run_path(str(ROOT / "benchmarks/gpu_faults.py"))["is_diagnosed"]
    pairs = (text.split(":") for text in findings.split())
    report = {"level": "gpu", "findings": [{"severity": s, "cause": c} for s, c in pairs]}
    assert is_diagnosed(report, "gpu", cause) == is_right
