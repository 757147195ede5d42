"""How a trainer's job is followed and judged, with stand-ins for the trainer and for torch."""

import sys
from pathlib import Path

import pytest

from envsmith.smoke.probe.plan import Plan
from tests.support.commands import uv
from tests.support.environments import make_environment
from tests.support.forked import envsmith
from tests.support.probe import fake_trainer, run_check

_TORCH = {
    "torch/__init__.py": """
import math, types
__version__, version = "2.0.1", types.SimpleNamespace(cuda=None)
_C = types.SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=False)
class Tensor:
    is_cuda = False
    def __init__(self, value): self.value = value
    def __float__(self): return self.value
    def numel(self): return 1
    def backward(self): pass
    def detach(self): return self
    def clone(self): return Tensor(self.value)
    def isfinite(self): return types.SimpleNamespace(all=lambda: math.isfinite(self.value))
def equal(a, b): return a.value == b.value
""",
    "torch/version.py": "cuda = '12.4'",
    "torch/optim/optimizer.py": """
import types, torch
before, after = [], []
register_optimizer_step_pre_hook, register_optimizer_step_post_hook = before.append, after.append
def step(loss, change):
    weight = torch.Tensor(1.0)
    optimizer = types.SimpleNamespace(param_groups=[{"params": [weight]}])
    torch.Tensor(loss).backward()
    [hook(optimizer) for hook in before]
    weight.value += change
    [hook(optimizer) for hook in after]
""",
}
_STEP = "from torch.optim.optimizer import step\n"


def install(job, *others):
    uv("venv", "--python", sys.executable, "env")
    packages = [("torch", "2.0.1", (), _TORCH), ("safetensors", "1"), fake_trainer(job), *others]
    return make_environment(Path("env"), packages)


@pytest.mark.parametrize(
    ("job", "status", "said"),
    [
        ("step(2.0, 0); step(1.0, 0.1)", "passed", "took 2 steps on the CPU"),
        ("", "failed", "without an optimizer step"),
        ("step(2.0, 0)", "failed", "changed no weight"),
        ("step(float('nan'), 0.1)", "failed", "not finite"),
        ("step(2.0, float('inf'))", "failed", "not finite"),
        ("step(2.0, 0.1); raise SystemExit(2)", "failed", "exit status 2"),
        ("step(2.0, 0.1); import os; os.abort()", "failed", "SIGABRT"),
        ("raise RuntimeError('0 active drivers ([]).')", "skipped", "starts Triton"),
    ],
)
def test_a_job_is_judged_by_the_steps_of_its_child_process(job, status, said):
    install(_STEP + job)
    outcome = run_check("env", "llamafactory", Plan())
    assert (outcome["status"], said in outcome["reason"]) == (status, True), outcome


def test_a_job_that_stays_off_the_gpu_has_not_tested_it():
    install(_STEP + "step(2.0, 0.1)")
    [problem] = run_check("env", "llamafactory", Plan(gpu_capabilities=[80]))["problems"]
    assert (problem["severity"], problem["cause"]) == ("error", "gpu-not-visible")


def test_the_workers_error_is_reported_and_not_the_launchers():
    job = "import sys, lib; sys.excepthook = print; lib.log(1, 2)"
    install(job, ("lib", "1", (), {"lib.py": "def log(one): ..."}))
    [problem] = run_check("env", "llamafactory", Plan())["problems"]
    assert problem["message"].startswith("TypeError: log() takes 1")
    assert problem["packages"] == ["llamafactory", "lib"]


def test_a_child_is_offline_with_a_scratch_home_and_keeps_its_own_sitecustomize(tmp_path):
    # The audit event is raised by hand, so nothing is contacted even if the guard fails.
    job = """
import os, pathlib, socket, sys
assert sys.customized and os.environ["DO_NOT_TRACK"] == "1" and "HF_HUB_CACHE" not in os.environ
pathlib.Path.home().joinpath("mark").touch()
sys.audit("socket.connect", socket.socket(), ("hub.test", 443))
"""
    (install(job) / "sitecustomize.py").write_text("import sys; sys.customized = True")
    home = tmp_path / "users-home"
    home.mkdir()
    outcome = run_check("env", "llamafactory", Plan(), {"HOME": str(home), "HF_HUB_CACHE": "/hub"})
    assert "runs offline" in outcome["reason"]
    assert not list(home.iterdir())


def test_only_the_trainers_that_were_installed_for_their_own_sake_are_run():
    broken_trl = "trl", "1", (), {"trl/__init__.py": "raise ValueError", "trl/sft_trainer.py": ""}
    install(_STEP + "step(2.0, 0.1)", broken_trl, ("swift", "2"))
    checks = envsmith("smoke", "--env", "env", "--json").json["checks"]
    seen = {check["name"]: (check["status"], check["reason"]) for check in checks}
    assert seen["llamafactory"][0] == "passed"
    assert seen["trl-sft"] == ("skipped", "trl is here for llamafactory; --with trl tests it")
    assert not {"ms-swift", "axolotl"} & seen.keys()


def test_a_method_that_the_release_lacks_is_skipped():
    install("", ("trl", "0.9.6"))
    outcome = run_check("env", "trl-grpo", Plan())
    assert (outcome["status"], outcome["reason"]) == ("skipped", "trl 0.9.6 has no GRPOTrainer")
