"""Whole jobs at their real size, on the twin: what passes, what is caught, and what is counted."""

import json
from pathlib import Path

import pytest

from tests.support.commands import envsmith
from tests.support.probe import beside_the_probe

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("no_gpu")]
GIB = 1 << 30
LLAMA_7B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "float16",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "vocab_size": 32000,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "tie_word_embeddings": False,
}
PARAMETERS_7B = 6_738_415_616
_TRAIN = """
import sys, torch, transformers
dtype, last_id = getattr(torch, sys.argv[1]), int(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained("model", torch_dtype=dtype).cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
for step in range(10_000):
    ids = torch.full((2, 256), last_id).cuda()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.save_pretrained("model")
"""


def dry_run(venv, gpu, *arguments, **config):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(LLAMA_7B | config))
    Path("train.py").write_text(_TRAIN)
    return envsmith(
        "dry-run", "--env", venv, "--gpu", gpu, "--json", "--", "python", "train.py", *arguments
    )


def test_a_7b_model_trains_and_saves_with_no_weights_and_is_counted(venv):
    result = dry_run(venv, "a100-80gb", "float16", 31999).ok()
    assert result.json["reached"] == "save"
    assert result.json["peak_memory"] < 2 * GIB
    terms = {term["name"]: term["bytes"] for term in result.json["memory"]["gpu"]["terms"]}
    for name, copies in {"weights": 1, "gradients": 1, "optimizer": 2}.items():
        assert terms[name] == pytest.approx(copies * 2 * PARAMETERS_7B, rel=0.03)
    assert [path.name for path in Path("model").iterdir()] == ["config.json"]


def test_bf16_on_a_t4_and_too_little_memory_are_caught(venv):
    result = dry_run(venv, "t4", "bfloat16", 1, num_hidden_layers=10)
    assert (result.status, result.causes) == (1, ["dtype-unsupported", "gpu-out-of-memory"])
    assert "8-bit optimizer" in result.errors[1]["fix"]


_BERT = """
import torch, transformers as t
t.BertConfig(num_hidden_layers=1, architectures=["BertModel"]).save_pretrained("bert")
model, loaded = t.AutoModel.from_pretrained("bert", output_loading_info=True)
assert not loaded["missing_keys"], loaded
open("vocab.txt", "w").write("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]")
model(**t.BertTokenizer("vocab.txt")("a word", return_tensors="pt"))[0].sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
"""


def test_a_twin_has_every_weight_and_a_tokenizer_with_no_words_is_pointed_out(venv):
    result = envsmith(
        "dry-run", "--env", venv, "--gpu", "a100", "--json", "--", "python", "-c", _BERT
    )
    assert "tokenizer-missing" in result.ok().causes


def test_an_id_beyond_the_embedding_is_the_jobs_own_error(venv):
    result = dry_run(venv, "a100", "float16", 50256, num_hidden_layers=1)
    assert (result.status, result.first["cause"]) == (1, "token-out-of-range")
    assert "id 50256, and the embedding has 32000 rows" in result.first["evidence"][-1]


def test_a_torch_with_no_kernels_for_the_gpu_does_not_pass(venv):
    result = envsmith(
        "dry-run", "--env", venv, "--gpu", "h100", "--json", "--", "python", "-c", "import torch"
    )
    assert (result.status, result.first["cause"]) == (1, "gpu-arch-unsupported")


ONE_STEP = """
import os, sys, torch
layer = torch.nn.Linear(2000, 2000).cuda()
before = layer.weight.detach().clone()
layer(torch.ones(2000).cuda()).sum().backward()
torch.optim.SGD(layer.parameters(), 0.1).step()
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), 9)", 3),
        ("try: {}['lerning_rate']\nexcept KeyError: sys.exit(1)", 1),
        ("y = layer(before)\ny.register_hook({}.pop)\n(layer(before) * y).sum().backward()", 1),
        ("assert not torch.equal(before, layer.weight)", 3),
    ],
)
def test_how_a_job_ends_after_its_step_is_seen_through_a_pipe(venv, ending, status):
    Path("train.py").write_text(ONE_STEP + ending)
    command = ("bash", "-c", "python train.py | tee log")
    result = envsmith("dry-run", "--env", venv, "--gpu", "a100", "--json", "--", *command)
    assert (result.status, result.json["reached"]) == (status, "step")


_HOLLOW = """
import copy, io, resource, torch
from probe import simulation
from probe.simulation import hollow, tensors
simulation.simulate("A100", 80)
tensors.allow_hollow_tensors()

def error_of(call):
    try:
        call()
    except Exception as error:
        assert simulation.gap_behind(error) is None
        return str(error)

assert (torch.ones(100, 100).cuda() @ torch.ones(100, 100).cuda()).sum() == 1e6
assert (torch.zeros(2, dtype=torch.bool).cuda() | True).all()
ids = torch.arange(5_000_000).flip(0)
assert not hollow.is_hollow(ids) and ids[0] == 4_999_999

wide = torch.nn.Linear(200_000, 200_000).cuda()
rows = torch.ones(8, 200_000, device="cuda")
wide(rows).relu().sum().backward()
gradient = wide.weight.grad
assert gradient.is_cuda and hollow.is_hollow(gradient) and gradient.norm() > 0
assert gradient.isfinite().all() and not gradient.isnan().any()
assert rows[torch.tensor([True, False] * 4)].shape == (4, 200_000)
for grown in (rows.clone().resize_(9, 10**6), torch.add(rows, 1, out=rows.new_empty(0))):
    assert grown.is_cuda and hollow.is_hollow(grown) and len(grown) >= 8
twin = copy.deepcopy(wide).weight
assert twin.is_cuda and hollow.is_hollow(twin)
with torch.inference_mode():
    assert hollow.is_hollow(wide.weight.T.contiguous().to(torch.float16))

assert error_of(lambda: wide(rows[:, 1:]))
assert "same dtype" in error_of(lambda: rows.half() @ wide.weight)
assert "same device" in error_of(lambda: rows.cpu() @ wide.weight)
labels = torch.tensor([-100, 200_000] * 4).cuda()
assert "Target 200000" in error_of(lambda: torch.nn.functional.cross_entropy(rows, labels))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


_REFUSALS = """
import torch
from torch.nn import functional
from probe import simulation
from probe.simulation import tensors
simulation.simulate("A100", 80)
tensors.allow_hollow_tensors()
host, gpu = torch.ones(4, 4), torch.ones(4, 4, device="cuda", requires_grad=True)
ids = torch.arange(4)

def refuses(words, call):
    try:
        call()
    except RuntimeError as error:
        return words in str(error) and simulation.gap_behind(error) is None

assert refuses("same device", lambda: gpu * host)
assert refuses("same device", lambda: torch.cat([gpu, host]))
assert refuses("same device", lambda: functional.cross_entropy(gpu, ids))
# torch 2.0 does not show the simulation a subscript, so the operator is called by its name.
assert refuses("indices should be", lambda: torch.ops.aten.index(host, [ids.cuda()]))
assert refuses("not implemented for", lambda: gpu.long() @ gpu.long())
assert refuses("cannot pin", gpu.pin_memory)
with torch.autocast("cuda"):
    assert refuses("unsafe to autocast", lambda: functional.binary_cross_entropy(gpu, gpu))
with torch.backends.cuda.sdp_kernel(enable_math=False, enable_mem_efficient=False):
    attend = functional.scaled_dot_product_attention
    assert refuses("No available kernel", lambda: attend(*[gpu[None, None]] * 3))

def in_a_worker(collate):
    return list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate, timeout=60))

assert refuses("forked subprocess", lambda: in_a_worker(lambda _: host.cuda()))
assert in_a_worker(lambda _: host + 1)[0].sum() == 32

# A GPU takes the CPU's scalars, indices and copies.
(gpu[ids] * host.sum()).gather(0, ids[None].cuda()).sum().backward()
with torch.no_grad():
    gpu.copy_(host)[0] = host[0]
assert gpu.grad.is_cuda
torch.optim.AdamW([gpu]).step()
print("done")
"""


def test_what_only_a_gpu_refuses_is_refused(venv):
    assert beside_the_probe(venv, _REFUSALS).strip() == "done"


def test_hollow_tensors_take_no_memory_and_keep_torchs_errors(venv):
    assert int(beside_the_probe(venv, _HOLLOW)) < 1 << 20
