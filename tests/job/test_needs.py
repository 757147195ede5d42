"""What a job file is found to need."""

from pathlib import Path

import pytest

from envsmith.errors import UsageError
from envsmith.job.files import jobs_in
from envsmith.job.model_types import model_types
from envsmith.job.needs import need_facts, needs_of
from envsmith.job.settings import known_keys
from envsmith.job.trainers import known_trainers

AXOLOTL, FACTORY = "sequence_len: 64\n", "cutoff_len: 64\n"


def needs(name, text):
    Path(name).write_text(text)
    return {need.package: need.reason for job in jobs_in(Path(name)) for need in needs_of(job)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (AXOLOTL + "load_in_8bit: false\ndeepspeed:\nwandb_project:", "axolotl"),
        (AXOLOTL + "adapter: qlora\nwandb_project: a", "axolotl bitsandbytes peft wandb"),
        (AXOLOTL + "optimizer: paged_adamw_32bit", "axolotl bitsandbytes"),
        (AXOLOTL + "optimizer: adamw_torch_8bit", "axolotl torchao"),
        (AXOLOTL + "plugins: [a.B, a.LigerPlugin]", "axolotl liger-kernel"),
        (AXOLOTL + "attn_implementation: kernels-community/flash-attn2", "axolotl kernels"),
        (FACTORY + "quantization_bit: 4\nflash_attn: auto", "llamafactory bitsandbytes"),
        (FACTORY + "quantization_bit: 4\nquantization_method: hqq", "llamafactory hqq"),
        (FACTORY + "quantization_bit: 8\nquantization_method:", "llamafactory bitsandbytes"),
        (FACTORY + "flash_attn: fa2\ndeepspeed: ds.json", "llamafactory flash-attn deepspeed"),
        ("use_peft: true\nuse_vllm: true\nreport_to: [wandb]", "trl peft vllm wandb"),
        ("tuner_type: full\nattn_impl: flash_attention_3", "ms-swift flash-attn-3"),
        ("training: {training_type: lora, load_in_4bit: true}", "unsloth bitsandbytes"),
        ("model: {_component_: torchtune.models.a}", "torchtune torchao"),
        ("distributed_type: DEEPSPEED", "accelerate deepspeed"),
    ],
)
def test_a_config(text, expected):
    assert needs("job.yaml", text).keys() == set(expected.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("conda activate trl\nA=1 \\\nswift sft \\\n --deepspeed zero2", "ms-swift deepspeed"),
        (
            "Q=${Q:-4}\nif [ $A = megatron ]; then swift sft --quant_bits $Q; fi",
            "ms-swift bitsandbytes",
        ),
        (
            'A=(\n --use_peft # it\'s (small)\n)\nA+=(--report_to wandb)\ntrl sft "${A[@]}"',
            "trl peft wandb",
        ),
        (
            "read -r -d '' C <<EOF\nopenrlhf.cli.sft \\\n --attn_implementation sdpa\nEOF\n"
            "deepspeed --module $C",
            "openrlhf deepspeed",
        ),
        ("cat >a <<'END'\nit's python x.py --use_vllm\nEND\ntrl sft", "trl"),
        (
            "python -m verl.trainer.ppo +a.rollout.name=sglang trainer.logger=console",
            "verl sglang flash-attn",
        ),
        ("llamafactory-cli train liger.yaml", "llamafactory liger-kernel"),
        ("lmf train liger.yaml enable_liger_kernel=false", "llamafactory"),
        ("VLLM=true bash inner.sh", "trl vllm"),
        ("bash job.sh; trl sft", "trl"),
    ],
)
def test_a_shell_script(text, expected, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")  # This machine's variables do not count.
    Path("liger.yaml").write_text("enable_liger_kernel: true")
    Path("inner.sh").write_text("trl grpo --use_vllm ${VLLM:-false}")
    assert needs("job.sh", text).keys() == set(expected.split())


SCRIPT = """\
import os, torch
from unsloth import FastLanguageModel
import helper
try:
    import deepspeed
except ImportError:
    pass
if os.environ.get("A"):
    import mlflow
four_bits = True
parser.add_argument("--report-to", default="trackio")
FastLanguageModel.from_pretrained("org/model", load_in_4bit=four_bits)
"""


def test_a_python_script_needs_what_it_is_sure_to_import_or_pass():
    Path("helper.py").write_text("import yaml\ndef unused():\n    import vllm\n")
    assert needs("train.py", SCRIPT) == {
        "unsloth": "the import at train.py:2",
        "bitsandbytes": "load_in_4bit in train.py (True)",
        "trackio": "report_to in train.py (trackio)",
        "pyyaml": "the import at helper.py:1",
    }
    assert jobs_in(Path("train.py"))[0].script.models == ("org/model",)


def test_a_reason_does_not_repeat_a_token():
    assert needs("job.sh", "python -m openrlhf.a --use_wandb 0123abc")["wandb"] == (
        "use_wandb in job.sh"
    )


@pytest.mark.parametrize(
    ("name", "text"), [("a.sh", "echo a"), ("a.sh", "trl 'sft"), ("a.py", "def"), ("a.yaml", "- a")]
)
def test_a_file_with_no_job_is_refused_by_name(name, text):
    with pytest.raises(UsageError, match=name):
        needs(name, text)


def test_the_rules_name_only_settings_and_trainers_that_exist():
    rules = [rule for rules in need_facts().packages.values() for rule in rules]
    assert {name for rule in rules for name in rule.settings} <= known_keys().settings.keys()
    assert {name for rule in rules for name in rule.trainers} <= known_trainers().keys()


def test_the_table_of_model_types():
    table = model_types()
    answers = {name: str(table.releases_with(name)) for name in ("llama", "qwen3", "mega", "ours")}
    assert answers == {"llama": "", "qwen3": ">=4.51.0", "mega": "<=4.57.6", "ours": "None"}
