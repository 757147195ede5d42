"""Branches that only a GPU reaches, reached with stand-ins in the real stack."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import envsmith.smoke.probe
from envsmith.diagnose.messages import cause_in
from envsmith.smoke.probe.plan import Plan
from tests.stack.test_broken import install, with_a_gpu

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("no_gpu")]


@pytest.fixture(autouse=True)
def _probe_at_hand(project):
    shutil.copytree(Path(envsmith.smoke.probe.__file__).parent, "probe")
    shutil.copy(Path(__file__).with_name("gpu_paths.py"), project)


def python(venv, *arguments, env=None):
    variables = {**os.environ, "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", **(env or {})}
    done = subprocess.run(
        [venv / "bin/python", *arguments], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def problems_of(check, venv, env, gpus=(80,)):
    python(venv, "-m", "probe", Plan(gpu_capabilities=list(gpus)).to_json(), check, env=env)
    return json.loads(Path(f"{check}.json").read_text())["problems"]


@pytest.mark.parametrize(
    ("preloads", "answers", "causes"),
    [
        (["cublas.so"], {}, ["cuda-library-conflict", "cublas-init-failed"]),
        ([], {"STAND_IN_FREE_MIB": "20"}, ["gpu-out-of-memory"]),
        (["cublas.so"], {"STAND_IN_CUBLAS_STATUS": "3"}, ["gpu-out-of-memory"]),
    ],
)
def test_cublas_failures_are_told_apart(venv, stand_ins, preloads, answers, causes):
    problems = problems_of("cublas", venv, with_a_gpu(stand_ins, *preloads) | answers)
    assert [problem["cause"] for problem in problems] == causes


def test_a_shadowing_cublas_is_named_with_no_gpu_too(venv, stand_ins):
    problems = problems_of("cublas", venv, {"LD_PRELOAD": str(stand_ins / "cublas.so")}, gpus=())
    assert (problems[0]["cause"], problems[0]["file"]) == (
        "cuda-library-conflict",
        str(stand_ins / "cublas.so"),
    )


def test_a_cublas_that_only_pretends_to_work_does_not_pass(venv, stand_ins):
    env = with_a_gpu(stand_ins, "cudart.so", "cublas.so") | {"STAND_IN_CUBLAS_STATUS": "0"}
    assert problems_of("cublas", venv, env)


def test_the_locked_deepspeed_imports_with_a_gpu_and_no_nvcc_and_a_later_one_does_not(
    spare_venv, stand_ins, tmp_path
):
    env = with_a_gpu(stand_ins, "cudart.so") | {"CUDA_HOME": str(tmp_path)}
    code = "import torch, deepspeed; print(torch.cuda.get_device_capability())"
    assert python(spare_venv, "-c", code, env=env).endswith("(8, 0)\n")

    install(spare_venv, "deepspeed==0.14.5")
    assert not problems_of("deepspeed", spare_venv, {}, gpus=())
    (problem,) = problems_of("deepspeed", spare_venv, env)
    assert cause_in(problem["message"]) == "build-tool-missing"


def test_triton_without_a_compiler(venv):
    (problem,) = problems_of("triton-launcher", venv, {"PATH": "", "CC": ""}, gpus=())
    assert problem["cause"] == "build-tool-missing"


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("zero_step", ["a step matches plain torch under ZeRO-2"]),
        ("four_bit_finetune", ["the round trip is right", "reloaded; 4-bit weights"]),
        ("attention", ["bf16 forward and backward match", "wrong-result"]),
        ("no_learning", ["wrong-result the loss went from"]),
    ],
)
def test_the_code_around_the_kernels(venv, scenario, expected):
    output = python(venv, "gpu_paths.py", scenario)
    assert all(text in output for text in expected), output
