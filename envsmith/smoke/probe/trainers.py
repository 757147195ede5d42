"""A LoRA job for each trainer, started as its own manual starts one."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any, Callable

from .installed import has_file, installed_packages, numbers, with_extras
from .outcome import Outcome, skipped
from .plan import Plan
from .tiny_files import INSTRUCTIONS, MODEL, write_json
from .training import train
from .trl_jobs import CHATS, DPO, DPO_WITH_EVALUATION, GRPO, KTO, LENGTH, ORPO, SFT, TrlJob

_LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def trainer_built_on(name: str, plan: Plan) -> str | None:
    """Name the trainer that this one is installed for, unless the user asked for it too.

    Other trainers need a few parts of trl, and work even if the rest of it is broken.
    """
    trainers = {check.package for check in plan.checks if check.runs_a_trainer}
    if name not in trainers or name in with_extras(plan.named):
        return None
    others = (p for p in installed_packages().values() if p.name in trainers - {name})
    return next((package.name for package in others if name in package.required_names), None)


def trainer_arguments(plan: Plan) -> dict[str, Any]:
    """Those of transformers' Trainer, on which all five are built."""
    in_fp16 = plan.on_gpu and not plan.has_bfloat16
    return {
        "output_dir": "trained",
        # In fp16 the first steps may be dropped, while the scale of the loss is found.
        "max_steps": 6 if in_fp16 else 3,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 1,
        "learning_rate": 0.001,
        # Decay would change the weights even if no gradient reached them.
        "weight_decay": 0.0,
        "logging_steps": 1,
        "bf16": plan.has_bfloat16,
        "fp16": in_fp16,
        "report_to": "none",
    }


def lora_config(targets: list[str]) -> Any:
    """Before 0.4, peft has no default for the alpha or the dropout."""
    import peft

    return peft.LoraConfig(
        r=8, lora_alpha=8, lora_dropout=0.0, target_modules=targets, task_type="CAUSAL_LM"
    )


def axolotl(plan: Plan) -> Outcome:
    config = {
        **trainer_arguments(plan),
        "base_model": MODEL,
        "datasets": [{"path": INSTRUCTIONS, "ds_type": "json", "type": "alpaca"}],
        "sequence_len": 2 * LENGTH,
        "adapter": "lora",
        "lora_r": 8,
        "lora_alpha": 16,
        "lora_dropout": 0.0,
        "lora_target_modules": _LORA_TARGETS,
        "optimizer": "adamw_torch",
        # One for each core is the default. The second name replaced the first in 0.13.
        "dataset_processes": 1,
        "dataset_num_proc": 1,
    }
    config["micro_batch_size"] = config.pop("per_device_train_batch_size")
    del config["report_to"]
    return _command("axolotl", plan, "axolotl", "train", write_json("job.yml", config))


def llamafactory(plan: Plan) -> Outcome:
    data = Path(INSTRUCTIONS)
    write_json(str(data.with_name("dataset_info.json")), {"sums": {"file_name": data.name}})
    config = {
        **trainer_arguments(plan),
        "model_name_or_path": MODEL,
        "dataset": "sums",
        "dataset_dir": str(data.parent),
        "template": "default",
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "lora_target": ",".join(_LORA_TARGETS),
    }
    job = write_json("job.yaml", config)
    return _command("llamafactory", plan, "llamafactory-cli", "train", job)


def swift(plan: Plan) -> Outcome:
    options = {**trainer_arguments(plan), "dataset": INSTRUCTIONS, "dataloader_num_workers": 0}
    if _version("ms-swift") >= (3,):
        options.update(model=MODEL, model_type="llama", template="default")
    else:
        options.update(model_id_or_path=MODEL, model_type="llama2-7b", template_type="default")
        for name in ("bf16", "fp16"):  # It has `dtype` for these.
            del options[name]
    flags = (word for name, value in options.items() for word in (f"--{name}", str(value)))
    return _command("ms-swift", plan, "swift", "sft", *flags)


def _version(package: str) -> tuple[int, ...]:
    return numbers(installed_packages()[package].version)


def _command(package: str, plan: Plan, *words: str) -> Outcome:
    installed = installed_packages()[package]
    script = next((s for s in installed.console_scripts if s.name == words[0]), None)
    if script is None:
        return skipped(f"{package} {installed.version} has no `{words[0]}` command")

    def start() -> None:
        sys.argv = list(words)
        sys.exit(script.load()())

    return train(package, f"`{words[0]} {words[1]}`", start, plan)


def _trl(job: TrlJob, plan: Plan) -> Outcome:
    def start() -> None:
        import transformers

        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        lora = lora_config(_LORA_TARGETS) if "peft" in installed_packages() else None
        job.run(trainer_arguments(plan), model, tokenizer, peft_config=lora)

    return _lack_of(job) or train("trl", f"{job.method}Trainer", start, plan)


def _unsloth(job: TrlJob, plan: Plan, *, then: Callable[[Any, Any], None] | None = None) -> Outcome:
    def start() -> None:
        # It patches transformers and trl, so it is imported before them.
        fast = importlib.import_module("unsloth").FastLanguageModel
        model, tokenizer = fast.from_pretrained(MODEL, max_seq_length=LENGTH, load_in_4bit=True)
        model = fast.get_peft_model(model, r=8, target_modules=_LORA_TARGETS, max_seq_length=LENGTH)
        job.run({**trainer_arguments(plan), "optim": "adamw_8bit"}, model, tokenizer)
        if then:
            fast.for_inference(model)
            then(model, tokenizer)

    what = f"FastLanguageModel with {job.method}Trainer"
    return _lack_of(job) or train("unsloth", what, start, plan)


def _generate(model: Any, tokenizer: Any) -> None:
    model.generate(**tokenizer("What is", return_tensors="pt").to("cuda"), max_new_tokens=3)


def _lack_of(job: TrlJob) -> Outcome | None:
    trl = installed_packages().get("trl")
    if trl and not has_file("trl", f"trl/trainer/{job.method.lower()}_trainer.py"):
        return skipped(f"trl {trl.version} has no {job.method}Trainer")
    return None


trl_sft, trl_dpo, trl_grpo = (partial(_trl, job) for job in (SFT, DPO, GRPO))
trl_chats, trl_kto, trl_orpo = (partial(_trl, job) for job in (CHATS, KTO, ORPO))
trl_dpo_evaluation = partial(_trl, DPO_WITH_EVALUATION)
unsloth, unsloth_dpo, unsloth_grpo = (partial(_unsloth, job) for job in (SFT, DPO, GRPO))
unsloth_generation = partial(_unsloth, SFT, then=_generate)
