"""Compare `preflight`'s memory estimates with published figures, and with tensors counted here.

    python benchmarks/memory_estimates.py [PYTHON]

PYTHON has torch, transformers and peft. With it, training steps are run on the CPU and the peak of
their live tensors is counted, to compare with the estimate less the allocator's and CUDA's part.
"""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from envsmith.preflight.estimates import GIB
from envsmith.preflight.gpu_memory import ALLOCATOR_SLACK, Training
from envsmith.preflight.host_memory import host_at_load, host_at_save
from envsmith.preflight.job import Job, Lora, Sharding
from envsmith.preflight.model import model_from


def llama(hidden, layers, heads, kv_heads, width, vocabulary, **more):
    keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    sizes = dict(zip(keys, (hidden, layers, heads, kv_heads), strict=True))
    return {
        "model_type": "llama",
        **sizes,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        **more,
    }


LLAMA_7B = llama(4096, 32, 32, 32, 11008, 32000)
LLAMA_13B = llama(5120, 40, 40, 40, 13824, 32000)
LLAMA_70B = llama(8192, 80, 64, 8, 28672, 32000)
QWEN_7B = llama(4096, 32, 32, 32, 11008, 151936)
BERT_LARGE = llama(
    *(1024, 24, 16, 16, 4096, 30522),
    model_type="bert",
    architectures=["BertForSequenceClassification"],
    attention_probs_dropout_prob=0.1,
    max_position_embeddings=512,
)
HALF = Job(batch=1, devices=1, dtype="bf16", attention="sdpa")
FSDP, ZERO3 = Sharding("fsdp", 3, loads_once=True), Sharding("deepspeed", 3, loads_once=True)
OFFLOAD = replace(FSDP, offloads_optimizer=True, offloads_weights=True)
PEFT = replace(
    HALF, lora=Lora(8, ("all",)), length=2048, checkpointing=True, precision="bf16", accumulation=2
)
ANSWER = replace(
    HALF,
    lora=Lora(64, ("q", "k", "v", "up_proj", "down_proj", "gate_proj")),
    length=2048,
    checkpointing=True,
    devices=2,
    sharding=FSDP,
)
BERT = Job(batch=4, devices=1, dtype="fp32", attention="eager", length=512)
SMALL = {"batch": 1, "accumulation": 4}
LITGPT = replace(HALF, lora=Lora(8), length=1304, accumulation=128, fused_loss=True)
QWEN = replace(PEFT, lora=Lora(64, ("all",)))
MIB = 1 << 20
# The source, what it measured, and for each run the model, the job and the bytes.
PUBLISHED = [
    (
        "peft, docs/source/accelerate",
        "device",
        [
            (LLAMA_70B, replace(PEFT, batch=8, devices=8, sharding=ZERO3), 64 * GIB),
            (LLAMA_70B, replace(PEFT, batch=8, devices=8, sharding=FSDP), 72 * GIB),
            (LLAMA_70B, replace(PEFT, batch=2, devices=2, bits=4, sharding=ZERO3), 36.6 * GIB),
            (LLAMA_70B, replace(PEFT, batch=2, devices=2, bits=4, sharding=FSDP), 35.6 * GIB),
            (LLAMA_70B, replace(PEFT, batch=2, devices=2, bits=4, sharding=OFFLOAD), 19.6 * GIB),
        ],
    ),
    (
        "AnswerDotAI/fsdp_qlora, benchmarks_03_2024.md",
        "reserved",
        [
            *(
                (LLAMA_7B, replace(ANSWER, bits=4, batch=n), size * GIB)
                for n, size in ((1, 5.21), (4, 11.22), (10, 20.97))
            ),
            *(
                (LLAMA_7B, replace(ANSWER, batch=n), size * GIB)
                for n, size in ((1, 10.22), (4, 16.14), (6, 21.35))
            ),
            (LLAMA_7B, replace(ANSWER, bits=4, batch=8, sharding=Sharding()), 20.94 * GIB),
            (LLAMA_7B, replace(ANSWER, batch=4, sharding=Sharding()), 22.04 * GIB),
            (LLAMA_70B, replace(ANSWER, bits=4, batch=2, sharding=OFFLOAD), 14.92 * GIB),
        ],
    ),
    (
        "transformers, model_memory_anatomy.md and perf_train_gpu_one.mdx",
        "device",
        [
            (BERT_LARGE, BERT, 14949 * MIB),
            (BERT_LARGE, replace(BERT, **SMALL), 8681 * MIB),
            (BERT_LARGE, replace(BERT, **SMALL, checkpointing=True), 6775 * MIB),
            (BERT_LARGE, replace(BERT, precision="fp16"), 13939 * MIB),
            (BERT_LARGE, replace(BERT, optimizer="adafactor"), 12295 * MIB),
            (
                BERT_LARGE,
                replace(BERT, **SMALL, optimizer="adafactor", precision="fp16", checkpointing=True),
                4847 * MIB,
            ),
        ],
    ),
    (
        "litgpt, tutorials/resource-tables.md",
        "allocated",
        [
            (LLAMA_7B, LITGPT, 21.30e9),
            (LLAMA_7B, replace(LITGPT, batch=2), 29.07e9),
            (LLAMA_7B, replace(LITGPT, bits=4), 14.14e9),
            (LLAMA_13B, LITGPT, 38.12e9),
            (LLAMA_13B, replace(LITGPT, bits=4), 23.14e9),
        ],
    ),
    (
        "QwenLM/Qwen, README.md",
        "device",
        [
            (QWEN_7B, replace(QWEN, length=n), size * GIB)
            for n, size in ((256, 20.1), (1024, 21.5), (2048, 23.8), (4096, 29.7), (8192, 36.6))
        ],
    ),
]
TINY = llama(512, 8, 8, 2, 1536, 16000)
GPT2 = {
    "model_type": "gpt2",
    "n_embd": 512,
    "n_layer": 6,
    "n_head": 8,
    "vocab_size": 16000,
    "n_positions": 512,
    "attn_pdrop": 0.1,
}
T5 = {
    "model_type": "t5",
    "d_model": 512,
    "num_layers": 4,
    "num_heads": 8,
    "d_kv": 64,
    "d_ff": 2048,
    "vocab_size": 16000,
    "is_encoder_decoder": True,
    "dropout_rate": 0.1,
}
STEP = Job(batch=2, devices=1, length=512, dtype="fp32", attention="sdpa")
COUNTED = [
    (TINY, STEP),
    (TINY, replace(STEP, attention="eager")),
    (TINY, replace(STEP, checkpointing=True)),
    (TINY, replace(STEP, precision="bf16")),
    (TINY, replace(STEP, dtype="bf16")),
    (TINY, replace(STEP, dtype="bf16", lora=Lora(16))),
    (TINY, replace(STEP, dtype="bf16", lora=Lora(16, ("all",)))),
    (TINY, replace(STEP, dtype="bf16", lora=Lora(16, ("all",)), checkpointing=True)),
    (GPT2, replace(STEP, attention="eager")),
    (T5, replace(STEP, attention="eager")),
]


def estimate(config, job, metric):
    training = Training(job, model_from(config, ""))
    tensors = training.gpu_tensors().total
    return {
        "allocated": tensors,
        "reserved": tensors * (1 + ALLOCATOR_SLACK),
        "device": training.gpu().total,
    }[metric]


def report(title, pairs):
    errors = [100 * (guess / truth - 1) for guess, truth in pairs]
    print(f"{title}: {' '.join(f'{error:+.0f}%' for error in errors)}")
    return errors


def counted(python, config, job):
    lora = job.lora and {"r": job.lora.rank, "all": bool(job.lora.targets)}
    settings = {**vars(job), "lora": lora, "sharding": None, "config": config}
    script = Path(__file__).with_name("tensor_peak.py")
    return int(
        subprocess.check_output(
            [python, script, json.dumps(settings)],
            text=True,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
        )
    )


def main():
    errors = []
    for source, metric, runs in PUBLISHED:
        errors += report(source, [(estimate(c, job, metric), truth) for c, job, truth in runs])
    print(
        f"{len(errors)} figures: median error {statistics.median(map(abs, errors)):.0f}%, from "
        f"{min(errors):+.0f}% to {max(errors):+.0f}%"
    )
    job = replace(PEFT, batch=2, devices=2, bits=4, sharding=OFFLOAD)
    training = Training(job, model_from(LLAMA_70B, ""))
    host = max(host_at_load(training).total, host_at_save(training).total)
    report("the host, in peft's FSDP run with offloading", [(host, 107 * GIB)])
    for python in sys.argv[1:]:
        report(
            "counted here",
            [(estimate(c, j, "allocated"), counted(python, c, j)) for c, j in COUNTED],
        )


if __name__ == "__main__":
    main()
