"""The simulated GPU under real packages: what it shows them, what it catches, what it leaves."""

import json
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pytest
from pypi_simple import PyPISimple

from envsmith.model.error_causes import cause_in
from envsmith.smoke.probe.plan import Plan
from tests.stack.test_broken import install
from tests.stack.test_dry_run import GIB, LLAMA_7B
from tests.support.commands import envsmith, uv
from tests.support.probe import beside_the_probe, fake_trainer, run_check
from tests.support.wheels import make_wheel

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("no_gpu")]
A100 = Plan(
    gpu_capabilities=[80],
    simulated="A100",
    stack=["deepspeed", "peft", "accelerate", "bitsandbytes", "transformers", "triton", "torch"],
)

_TENSORS = """
import io, threading, torch
from probe import simulation
simulation.simulate("T4", 75)
gpu = torch.device("cuda", 0)
assert torch.device(0) == gpu
assert torch.cuda.get_device_capability() == (7, 5) and "T4" in torch.cuda.get_device_name()

host = torch.ones(4, requires_grad=True)
there = host.cuda()
assert (host.device.type, there.device, there[1:].device) == ("cpu", gpu, gpu)
assert there.data_ptr() != host.data_ptr() and there.type() == "torch.cuda.FloatTensor"
assert not torch.zeros(4).copy_(there).is_cuda and not there.cpu().is_cuda

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x
    @staticmethod
    def backward(ctx, grad):
        assert grad.is_cuda
        return grad * torch.full((4,), 2.0, device="cuda")
Twice.apply(there).sum().backward()
assert host.grad.numpy().tolist() == [2, 2, 2, 2]

layer = torch.nn.Linear(4, 4).to(gpu)
with torch.autocast("cuda"):
    assert (layer(there).dtype, layer(there).softmax(0).dtype) == (torch.float16, torch.float32)
    assert (host @ host).dtype == torch.float32

from torch.utils.checkpoint import checkpoint
checkpoint(lambda x: layer(x).tanh(), there, use_reentrant=False).sum().backward()
chance = torch.Generator(device=gpu).manual_seed(0)
assert isinstance(chance, torch.Generator) and torch.rand(2, device=gpu, generator=chance).is_cuda

saved = io.BytesIO()
torch.save(layer.state_dict(), saved)
saved.seek(0)
assert torch.load(saved, map_location="cuda")["weight"].is_cuda

seen = []
thread = threading.Thread(target=lambda: seen.append(torch.ones(1, device="cuda").device))
thread.start()
thread.join()
assert seen == [gpu]

from probe.triton_kernel import scaled_sum
for attempt in (
    lambda: there.detach().numpy(),
    lambda: there @ torch.ones(5, device="cuda"),
    lambda: torch.cuda.current_blas_handle(),
    lambda: scaled_sum[(1,)](there, there, there, 4, block=4),
):
    try:
        attempt()
    except Exception as error:
        print("gap" if simulation.gap_behind(error) else "fault")
"""
# Every call fails, so a check passes only through the simulation's kernels.
_FLASH_ATTN_MODULE = """
#include <Python.h>
static PyObject *refuse(PyObject *self, PyObject *arguments) { abort(); }
static PyMethodDef functions[] = {
    {"fwd", refuse, 1}, {"bwd", refuse, 1}, {"varlen_fwd", refuse, 1}, {"varlen_bwd", refuse, 1},
    {0}
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "flash_attn_2_cuda", 0, -1, functions};
PyMODINIT_FUNC PyInit_flash_attn_2_cuda(void) { return PyModule_Create(&module); }
"""


def test_tensors_act_as_on_a_gpu_and_errors_are_told_from_gaps(venv):
    assert beside_the_probe(venv, _TENSORS).split() == ["fault", "fault", "gap", "gap"]


def test_a_deepspeed_that_needs_nvcc_only_beside_a_gpu(spare_venv, tmp_path):
    install(spare_venv, "deepspeed==0.14.5")
    env = {"CUDA_HOME": str(tmp_path)}
    assert not run_check(spare_venv, "deepspeed", Plan(), env)["problems"]
    problem, *_ = run_check(spare_venv, "imports", A100, env)["problems"]
    assert (problem["severity"], problem["packages"][0]) == ("error", "deepspeed")
    assert cause_in(problem["message"]) == "build-tool-missing"


def test_a_vision_model_trains_and_generates(venv):
    outcome = run_check(venv, "trainer-pictures", A100)
    assert (outcome["status"], outcome["problems"]) == ("passed", []), outcome


def test_a_sound_stack_of_2023_is_not_blamed_for_what_came_later(spare_venv):
    install(spare_venv, "transformers==4.31.0", "tokenizers==0.13.3", "accelerate==0.21.0")
    install(spare_venv, "peft==0.3.0", "deepspeed==0.10.0", "pydantic==1.10.12")
    statuses = {"deepspeed": "passed", "trainer-lora": "passed", "trainer-add-adapter": "skipped"}
    for check, status in statuses.items():
        outcome = run_check(spare_venv, check, A100)
        assert (outcome["status"], outcome["problems"]) == (status, []), outcome


def test_a_gap_excuses_no_other_package_and_one_that_nobody_named_only_warns(spare_venv, tmp_path):
    caught_gap = "from probe.simulation.gaps import not_simulated; not_simulated('a kernel')"
    codes = {"a": caught_gap, "b": "raise TypeError('b')", "c": "import os; os.abort()"}
    for name, code in codes.items():
        wheel = make_wheel(tmp_path, name, "1", ["torch"], {f"{name}/__init__.py": code})
        install(spare_venv, wheel)
    plan = Plan(gpu_capabilities=[80], simulated="A100", stack=["a", "b", *A100.stack])
    problems = run_check(spare_venv, "imports", plan)["problems"]
    assert [(p["packages"], p["severity"]) for p in problems] == [
        (["b"], "error"),
        (["c"], "warning"),
    ]


_JOB = """
import ctypes, torch, linked
name = ctypes.create_string_buffer(96)
assert ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetName(None, name, 96) == 0
assert name.value == b"NVIDIA A100"
layer = torch.nn.Linear(4, 4).cuda()
layer(torch.ones(4, device="cuda")).sum().backward()
torch.optim.SGD(layer.parameters(), lr=0.1).step()
"""
_LINKED_MODULE = """
#include <Python.h>
int cuMemCreate(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "linked", 0, -1};
PyMODINIT_FUNC PyInit_linked(void) { return cuMemCreate() ? PyModule_Create(&module) : 0; }
"""


def test_a_trainers_child_process_has_the_gpu_and_the_drivers_libraries(spare_venv, gcc, tmp_path):
    build = [gcc, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-x", "c", "-", "-o"]
    subprocess.run([*build, "libcuda.so.1"], input=b"int cuMemCreate;", check=True)
    link = ["linked.so", "-L.", "-l:libcuda.so.1"]
    subprocess.run([*build, *link], input=_LINKED_MODULE.encode(), check=True)
    name, version, _, files = fake_trainer(_JOB)
    files["linked.so"] = Path("linked.so").read_bytes()
    install(spare_venv, make_wheel(tmp_path, name, version, files=files))
    outcome = run_check(spare_venv, "llamafactory", A100)
    assert "took 1 steps on the simulated GPU" in outcome["reason"], outcome
    assert any("linked to the driver" in sentence for sentence in outcome["facts"]["replaced"])


def test_deepspeed_steps_on_a_gpu_that_has_no_half_precision(venv):
    outcome = run_check(venv, "deepspeed", Plan(gpu_capabilities=[60], simulated="P100"))
    assert (outcome["status"], outcome["reason"].endswith("in fp32")) == ("passed", True)


def test_deepspeeds_optimizers_must_start_if_the_lock_asked_for_them(venv, tmp_path):
    plan = Plan(gpu_capabilities=[80], simulated="A100", expects_deepspeed_ops=True)
    outcome = run_check(venv, "deepspeed-adamw", plan, {"CUDA_HOME": str(tmp_path)})
    assert (outcome["status"], outcome["problems"][0]["cause"]) == ("failed", "ops-missing")


@pytest.fixture
def flash_attn(spare_venv, gcc):
    """flash-attn's real Python, over a compiled module that has no kernels. Gives its folder."""
    with PyPISimple() as index:
        [sdist] = [p for p in index.get_project_page("flash-attn").packages if p.version == "2.6.3"]
        index.download_package(sdist, "source.tar.gz")
    with tarfile.open("source.tar.gz") as archive:
        wanted = [m for m in archive if m.name.split("/")[1:2] in (["flash_attn"], ["PKG-INFO"])]
        archive.extractall(members=wanted, filter="data")
    [site] = spare_venv.glob("lib/python*/site-packages")
    Path("flash_attn-2.6.3/flash_attn").rename(site / "flash_attn")
    (site / "flash_attn-2.6.3.dist-info").mkdir()
    Path("flash_attn-2.6.3/PKG-INFO").rename(site / "flash_attn-2.6.3.dist-info/METADATA")
    command = [gcc, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-x", "c", "-", "-o"]
    subprocess.run(
        [*command, site / "flash_attn_2_cuda.so"], input=_FLASH_ATTN_MODULE.encode(), check=True
    )
    uv("pip", "install", "--no-cache", "--python", spare_venv / "bin/python", "einops")
    return site / "flash_attn"


def test_padded_and_packed_batches_go_through_flash_attn(spare_venv, flash_attn):
    assert run_check(spare_venv, "flash-attn", A100)["status"] == "passed"
    trained = run_check(spare_venv, "finetune", A100)
    assert (trained["status"], trained["problems"]) == ("passed", [])
    assert trained["reason"].endswith("4-bit weights; flash-attn")
    assert any("flash-attn" in sentence for sentence in trained["facts"]["replaced"])

    too_old = run_check(spare_venv, "flash-attn", Plan(gpu_capabilities=[75], simulated="T4"))
    assert (too_old["status"], "Ampere" in too_old["reason"]) == ("failed", True)

    with (flash_attn / "flash_attn_interface.py").open("a") as interface:
        interface.write("\ndef _flash_attn_varlen_backward(*_, **__): raise TypeError('varlen')\n")
    for check in ("flash-attn", "finetune"):
        assert run_check(spare_venv, check, A100)["reason"] == "TypeError: varlen"


def test_a_model_that_does_not_learn_has_not_passed(venv):
    code = (
        "from probe import finetune, plan\n"
        "finetune._train = lambda *_: None\n"
        "try: finetune.check(plan.Plan())\n"
        "except Exception as error: print(error.problem.cause, error)"
    )
    assert "wrong-result the loss went from" in beside_the_probe(venv, code)


_PADDED_STEP = """
import torch, transformers
options = {"torch_dtype": torch.float16, "attn_implementation": "flash_attention_2"}
model = transformers.AutoModelForCausalLM.from_pretrained("model", **options).cuda()
ids, mask = (torch.ones(2, 8192, dtype=torch.int64).cuda() for _ in range(2))
mask[0, 5000:] = 0
model(input_ids=ids, attention_mask=mask, labels=ids).loss.backward()
torch.optim.SGD(model.parameters(), 0.1).step()
"""


@pytest.mark.usefixtures("flash_attn")
def test_a_dry_run_counts_no_scores_for_flash_attn(spare_venv):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(LLAMA_7B | {"num_hidden_layers": 2}))
    flags = ("--env", spare_venv, "--gpu", "a100", "--json")
    result = envsmith("dry-run", *flags, "--", "python", "-c", _PADDED_STEP).ok().json
    assert any("flash-attn" in sentence for sentence in result["replaced"])
    # The scores of one layer alone would be 8 GiB.
    terms = {term["name"]: term["bytes"] for term in result["memory"]["gpu"]["terms"]}
    assert terms["activations"] < 8 * GIB
    assert result["peak_memory"] < GIB
