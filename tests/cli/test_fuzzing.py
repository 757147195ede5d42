"""Every reader of users' files, given mutated samples, answers or gives one of our own errors.

`ENVSMITH_FUZZ_ROUNDS` raises the number of mutations of each sample.
"""

import json
import os
import random
import re
import shlex
import traceback
from pathlib import Path

import pytest

from envsmith.ci.matrix_file import read_matrix_file
from envsmith.compat.load import matrix_with
from envsmith.errors import EnvsmithError
from envsmith.job.files import jobs_in
from envsmith.job.needs import needs_of
from envsmith.model.lockfile import read_lock
from envsmith.model.settings import read_settings
from envsmith.publish.reports import failures, read_run
from envsmith.requirements.read import read_user_files, require_no_clash
from tests.preflight.test_jobs import AXOLOTL, LUDWIG
from tests.support.commands import ROOT, in_process
from tests.support.jobs import LLAMA_7B, jsonl, model

ROUNDS = int(os.environ.get("ENVSMITH_FUZZ_ROUNDS", 15))
STORED = ROOT / "tests/stored"
ODD = (
    *("", "0", "-1", "1.5", "1e999", "nan", "9" * 30, "9" * 5000, "²", "٣", "auto", "null", "true"),
    *("[]", "{}", "[[1]]", '{"a": 1}', '""', '"x"', "&a [*a]", "*a", "!!binary x", "~", "~nobody9"),
    *("\0", "\x1b[2J", "\n", "\\", "'", '"', "#", ";", "=", "==", "@", ":", "%", "${X}", "/", ".."),
    *(
        "x" * 300,
        "\\u0000",
        "\\ud800",
        "http://[",
        "file:///",
        "git+",
        "-r",
        "--",
        "1.0+x",
        "<",
        "*",
    ),
)


def yaml_in(page):
    return re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / page).read_text())[1]


def command(*arguments):
    result = in_process(*arguments)
    assert "internal-error" not in result.causes, "\n".join(result.first["evidence"][-4:])
    assert "disk-error" not in result.causes, result.first["message"]
    return result


def requirements(path):
    require_no_clash(read_user_files([path]).requirements)


def preflight(*arguments):
    return command("preflight", "--gpu", "a100", *arguments)


def launch(path):
    try:
        words = shlex.split(path.read_text().replace("\0", ""))
    except ValueError:
        return
    preflight("--", *words)


def export(path):
    for kind in ("requirements", "dockerfile", "sbom"):
        result = command("export", kind, path, "--output", "out", "--force")
    return result


TRAIN = "train.py --model_name_or_path model --max_seq_length 512 --per_device_train_batch_size 2"
ZERO = {
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}},
    "bf16": {"enabled": True},
    "train_batch_size": 16,
    "gradient_accumulation_steps": 2,
    "sequence_parallel_size": 2,
}
SAMPLES = {
    "requirements.txt": (
        requirements,
        "--extra-index-url https://u:p@example.invalid/whl/cu118\n-f ./wheels\n-c other.txt\n"
        "torch==2.1.0+cu118 ; python_version >= '3.8' \\\n  --hash=sha256:00\nTRL[peft]~=0.9  # a\n"
        "-e git+https://example.invalid/a/b.git@v1#egg=b&subdirectory=c\n"
        "x @ https://example.invalid/x-1.0-py3-none-any.whl\n./y-1.0-py3-none-any.whl\n",
    ),
    "pyproject.toml": (
        requirements,
        '[project]\nname = "a"\nrequires-python = ">=3.10"\ndependencies = ["torch>=2", "b"]\n'
        '[tool.uv.sources]\ntorch = {index = "t"}\n'
        'b = {git = "https://example.invalid/b", rev = "1"}\n'
        '[[tool.uv.index]]\nname = "t"\nurl = "https://example.invalid/cu121"\nexplicit = true\n',
    ),
    "poetry.toml": (
        requirements,
        '[tool.poetry.dependencies]\npython = "^3.10"\ntrl = "~0.9"\n'
        'torch = [{version = "2.1.*", source = "t", extras = ["a"], python = "<3.12"}]\n'
        '[[tool.poetry.source]]\nname = "t"\nurl = "https://example.invalid/cu121"\n',
    ),
    "environment.yml": (
        requirements,
        "channels: [pytorch]\ndependencies:\n- python=3.10\n"
        "- pytorch::pytorch=2.1.0=py3.10_cuda11.8\n"
        "- pytorch-cuda=11.8\n- numpy >=1.2,<2|1.1\n- pip:\n  - trl==0.9\n  - -r other.txt\n",
    ),
    "settings.yaml": (read_settings, yaml_in("commands.md")),
    "cells.yaml": (read_matrix_file, yaml_in("ci.md")),
    "rules.yaml": (lambda path: matrix_with(str(path)), yaml_in("matrix.md")),
    "pylock.fuzzed.toml": (export, (STORED / "pylock.format-1.toml").read_text()),
    "report.json": (
        lambda path: list(failures(read_run(path), read_lock(STORED / "pylock.format-1.toml"))),
        (STORED / "report.format-1.json").read_text(),
    ),
    "axolotl.yaml": (lambda path: preflight("--config", path), AXOLOTL),
    "ludwig.yaml": (lambda path: preflight("--config", path), LUDWIG % "{type: deepspeed}"),
    "zero.json": (
        lambda path: preflight("--", "deepspeed", *TRAIN.split(), "--deepspeed", path),
        json.dumps(ZERO),
    ),
    "model/config.json": (
        lambda _: preflight("--data", "data.jsonl", "--", "python", *TRAIN.split()),
        json.dumps(
            LLAMA_7B | {"num_key_value_heads": 8, "pad_token_id": 0, "torch_dtype": "float16"}
        ),
    ),
    "train.py": (
        lambda _: preflight("--", "python", *TRAIN.split()),
        "import torch\n"
        "m = A.from_pretrained('model', torch_dtype=torch.float16, load_in_4bit=True)\n"
        "t.add_tokens(['a', 'b'])\nm.resize_token_embeddings(32064)\n"
        "LoraConfig(r=8, target_modules=['q_proj'])\nTrainingArguments(max_length=64, bf16=True)\n",
    ),
    "command.txt": (
        launch,
        f"env CUDA_VISIBLE_DEVICES=0,1 torchrun --nnodes=1:2 --nproc_per_node 2 {TRAIN} --bf16 "
        "--fsdp 'full_shard offload' --lora_r 8 --gradient_accumulation_steps 4",
    ),
    "job.sh": (
        lambda path: list(map(needs_of, jobs_in(path))),
        'M=${M:-model}\nA=(\n  --model "$M" # a\n  --deepspeed zero2\n)\n'
        "read -r B <<EOF\n--bits 4\nEOF\n"
        'if [ -n "$M" ]; then X=1 swift sft "${A[@]}" $B +a.b=c; fi\nbash job.sh\n',
    ),
    "train.log": (
        lambda path: command("explain", path),
        "[rank1]: Traceback (most recent call last):\n"
        '  File "/e/site-packages/a/b.py", line 1, in c\n'
        "ImportError: /e/site-packages/x/_C.so: undefined symbol: _ZN3c105ErrorC2Ev\n"
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\nexitcode  : -9\n",
    ),
}


def mutated(text, chance):
    tokens = re.findall(r'"[^"\n]*"|[\w.+-]+|\s+|.', text)
    for _ in range(chance.choice([1, 1, 2, 4])):
        # Mostly values, since a broken structure stops at the first parser.
        words = [n for n, token in enumerate(tokens) if len(token.strip()) > 1 or token.isdigit()]
        at = chance.choice(words) if chance.random() < 0.8 else chance.randrange(len(tokens))
        odd = chance.choice(ODD)
        choices = [odd, odd, f'"{odd}"', tokens[at] + odd, chance.choice(tokens)]
        tokens[at] = chance.choice(choices)
    return "".join(tokens)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_is_read_or_refused(name, index, monkeypatch):
    # The hub's client reads its variables once, so setting one would depend on the tests' order.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model(), jsonl([[1, 2, 3]])
    for other in ("other.txt", "train.py", "y-1.0-py3-none-any.whl"):
        Path(other).touch()
    (read, sample), path, chance = SAMPLES[name], Path(name), random.Random(name)
    path.write_text(sample)
    assert getattr(read(path), "status", 0) < 2, "the sample itself must be readable"
    crashes = {}
    for _ in range(ROUNDS):
        path.write_text(text := mutated(sample, chance))
        try:
            read(path)
        except EnvsmithError:
            pass
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            changed = [line[:200] for line in text.splitlines() if line not in sample.splitlines()]
            crashes.setdefault(f"{place.name}: {str(error)[:300]}", changed)
    assert not crashes, "\n".join(f"{why}\n    {lines}" for why, lines in crashes.items())
