"""On an idle GPU of 80 GB, compare `preflight`'s memory estimates with real training steps.

python -m benchmarks.gpu_memory ENV [--only TEXT]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.memory_estimates import BERT_LARGE, GPT2, LLAMA_7B, T5, estimate, llama
from envsmith.preflight.estimates import GIB
from envsmith.preflight.job import Job, Lora, Sharding

LLAMA_1B = llama(2048, 16, 32, 8, 8192, 128256, tie_word_embeddings=True)
LLAMA_3B = llama(3072, 28, 24, 8, 8192, 128256, tie_word_embeddings=True)
MISTRAL_7B = llama(4096, 32, 32, 8, 14336, 32000, model_type="mistral")
QWEN_05B = llama(896, 24, 14, 2, 4864, 151936, model_type="qwen2", tie_word_embeddings=True)
GPT2_MEDIUM = GPT2 | {"n_embd": 1024, "n_layer": 24, "n_head": 16, "vocab_size": 50257}
T5_BASE = T5 | {
    "d_model": 768,
    "num_layers": 12,
    "num_heads": 12,
    "d_ff": 3072,
    "vocab_size": 32128,
}

MIXED = Job(
    batch=4,
    devices=1,
    length=1024,
    dtype="fp32",
    precision="bf16",
    attention="sdpa",
    optimizer="adamw_torch",
)
HALF = replace(MIXED, dtype="bf16")
LORA = replace(HALF, lora=Lora(16, ("all",)), checkpointing=True, accumulation=2, length=2048)
SHORT = replace(MIXED, length=512, batch=8)
RUNS = {
    "Llama 1B, mixed precision": (LLAMA_1B, MIXED),
    "Llama 1B, 8-bit Adam": (LLAMA_1B, replace(HALF, optimizer="adamw_bnb_8bit")),
    "Llama 1B, ZeRO-2": (LLAMA_1B, replace(HALF, sharding=Sharding("deepspeed", 2))),
    "Llama 1B, ZeRO-3": (LLAMA_1B, replace(HALF, sharding=Sharding("deepspeed", 3))),
    "Llama 1B, 8-bit LoRA": (LLAMA_1B, replace(LORA, bits=8)),
    "Llama 3B, QLoRA": (LLAMA_3B, replace(LORA, bits=4, batch=2)),
    "Llama 7B, LoRA on q and v": (LLAMA_7B, replace(HALF, lora=Lora(8), batch=2)),
    "Llama 7B, bf16 weights": (
        LLAMA_7B,
        replace(HALF, checkpointing=True, optimizer="adamw_torch_fused"),
    ),
    "Mistral 7B, LoRA": (MISTRAL_7B, LORA),
    "Mistral 7B, LoRA, 16k tokens": (MISTRAL_7B, replace(LORA, batch=1, length=16384)),
    "Qwen 0.5B, eager attention": (QWEN_05B, replace(HALF, attention="eager", length=2048)),
    "GPT-2 medium, fp16": (GPT2_MEDIUM, replace(SHORT, precision="fp16")),
    "T5 base": (T5_BASE, replace(SHORT, attention="eager")),
    "BERT large, fp32": (BERT_LARGE, replace(SHORT, precision=None)),
}


def measured(env: Path, config: dict, job: Job) -> dict[str, int] | str:
    lora = job.lora and {"r": job.lora.rank, "all": bool(job.lora.targets)}
    more = {"lora": lora, "sharding": None, "stage": job.sharding.stage, "config": config}
    script = Path(__file__).absolute().with_name("gpu_training_peak.py")
    command = [env.absolute() / "bin/python", script, json.dumps(vars(job) | more)]
    with tempfile.TemporaryDirectory() as scratch:
        run = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    return run.stderr[-600:] if run.returncode else json.loads(run.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", type=Path)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    runs = {name: run for name, run in RUNS.items() if options.only in name}

    def compare(name: str) -> float | None:
        peaks = measured(options.env, *runs[name])
        if isinstance(peaks, str):
            print(f"{name} failed: {peaks}", flush=True)
            return None
        errors = {
            metric: 100 * (estimate(*runs[name], metric) / peaks[metric] - 1)
            for metric in ("allocated", "device")
        }
        parts = (f"{m} {peaks[m] / GIB:.2f} GiB ({error:+.0f}%)" for m, error in errors.items())
        print(f"{name}: {', '.join(parts)}, outside torch {peaks['outside'] / GIB:.2f}", flush=True)
        return errors["device"]

    with ThreadPoolExecutor(len(runs)) as pool:
        errors = [error for error in pool.map(compare, runs) if error is not None]
    median, span = (
        statistics.median(map(abs, errors)),
        f"{min(errors):+.0f}% to {max(errors):+.0f}%",
    )
    print(f"{len(errors)} runs: median error {median:.0f}%, from {span}")


if __name__ == "__main__":
    main()
