"""transformers' Trainer with each package that it drives, as jobs usually combine them."""

from __future__ import annotations

import inspect
import os
import socket
from functools import partial
from typing import Any, Callable

from . import simulation, vision_model
from .installed import has_file, installed_packages, numbers
from .outcome import Outcome, skipped
from .plan import Plan
from .tiny_files import MODEL, sums
from .trainers import lora_config, trainer_arguments
from .training import train

_SAVED = "saved"
_LORA_TARGETS = ["q_proj", "v_proj"]
_LAYER = "LlamaDecoderLayer"
_FAMILIES = ("qwen2", "qwen3", "mistral", "gemma2", "gemma3_text")
_SIZES = [
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "pad_token_id"),
]


def full(plan: Plan) -> Outcome:
    def start() -> None:
        trainer = _trainer(_load(), _settings(plan, gradient_accumulation_steps=2))
        trainer.train()
        trainer.evaluate(trainer.train_dataset[:2])
        trainer.save_model(_SAVED)

    return _job("transformers", "Trainer", start, plan)


def resume(plan: Plan) -> Outcome:
    def start() -> None:
        first = _settings(plan, max_steps=1, save_strategy="steps", save_steps=1)
        _trainer(_load(), first).train()
        _trainer(_load(), _settings(plan)).train(resume_from_checkpoint=True)

    return _job("transformers", "Trainer, resumed from a checkpoint,", start, plan)


def lora(plan: Plan) -> Outcome:
    def start() -> None:
        import peft

        trainer = _trainer(_with_lora(_load()), _settings(plan, gradient_checkpointing=True))
        trainer.train()
        trainer.save_model(_SAVED)
        peft.PeftModel.from_pretrained(_load(), _SAVED).merge_and_unload()

    return _job("peft", "Trainer with LoRA", start, plan)


def add_adapter(plan: Plan) -> Outcome:
    if not has_file("transformers", "transformers/integrations/peft.py"):
        return skipped("this transformers has no add_adapter")

    def start() -> None:
        model = _load()
        model.add_adapter(lora_config(_LORA_TARGETS))
        _trainer(model, _settings(plan)).train()
        model.save_pretrained(_SAVED)
        _load().load_adapter(_SAVED)

    return _job("peft", "Trainer with add_adapter", start, plan)


def four_bit(plan: Plan) -> Outcome:
    return _quantized(plan, 4, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)


def eight_bit(plan: Plan) -> Outcome:
    return _quantized(plan, 8)


def _quantized(plan: Plan, bits: int, **options: Any) -> Outcome:
    def start() -> None:
        import peft
        import transformers

        config = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, **options)
        model = _load(quantization_config=config, device_map={"": 0})
        model = _with_lora(peft.prepare_model_for_kbit_training(model))
        _trainer(model, _settings(plan, optim="paged_adamw_8bit")).train()

    return _job("bitsandbytes", f"Trainer with {bits}-bit weights", start, plan, "peft")


def zero2(plan: Plan) -> Outcome:
    return _job("deepspeed", "Trainer with ZeRO-2", partial(_under_zero, 2, plan), plan)


def zero3(plan: Plan) -> Outcome:
    start = partial(_under_zero, 3, plan)
    return _job("deepspeed", "Trainer with ZeRO-3 and LoRA", start, plan, "peft")


def _as_launched(plan: Plan) -> None:
    """Much of a trainer's code runs only with several ranks, which a simulated GPU can play."""
    ranks = 2 if plan.simulated else 1
    if plan.simulated:
        simulation.play_ranks(ranks)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))


def _under_zero(stage: int, plan: Plan) -> None:
    _as_launched(plan)
    # The default buckets take gigabytes.
    zero = {"stage": stage, "reduce_bucket_size": 1 << 17, "allgather_bucket_size": 1 << 17}
    if stage == 3:
        # By default weights as small as these are never let go, as a real model's are.
        zero.update(stage3_param_persistence_threshold=256, stage3_max_reuse_distance=0)
        zero.update(stage3_gather_16bit_weights_on_model_save=True)
    config = {
        "zero_optimization": zero,
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto", "initial_scale_power": 4},
    }
    # Made first, so that ZeRO-3 shards the model as it loads.
    settings = _settings(
        plan, deepspeed=config, gradient_accumulation_steps=2, gradient_checkpointing=stage == 3
    )
    model = _load()
    trainer = _trainer(_with_lora(model) if stage == 3 else model, settings)
    trainer.train()
    trainer.save_model(_SAVED)


def fsdp(plan: Plan) -> Outcome:
    def start() -> None:
        _as_launched(plan)
        config = {"transformer_layer_cls_to_wrap": [_LAYER]}
        settings = _settings(plan, fsdp="full_shard auto_wrap", fsdp_config=config)
        trainer = _trainer(_with_lora(_load()), settings)
        trainer.train()
        trainer.save_model(_SAVED)

    return _job("accelerate", "Trainer with FSDP and LoRA", start, plan, "peft")


def fsdp1_full(plan: Plan) -> Outcome:
    return _job("accelerate", "Trainer with FSDP", partial(_launched_under_fsdp, 1, plan), plan)


def fsdp2_full(plan: Plan) -> Outcome:
    found = {name: numbers(package.version) for name, package in installed_packages().items()}
    if found.get("accelerate", ()) < (1, 6) or found["torch"] < (2, 5, 1):
        return skipped("FSDP2 came with accelerate 1.6, and needs torch 2.5.1")
    return _job("accelerate", "Trainer with FSDP2", partial(_launched_under_fsdp, 2, plan), plan)


def _launched_under_fsdp(version: int, plan: Plan) -> None:
    """The variables are those that `accelerate launch` makes of a config file."""
    _as_launched(plan)
    os.environ.update(
        ACCELERATE_USE_FSDP="true",
        FSDP_VERSION=str(version),
        FSDP_AUTO_WRAP_POLICY="TRANSFORMER_BASED_WRAP",
        FSDP_TRANSFORMER_CLS_TO_WRAP=_LAYER,
        FSDP_STATE_DICT_TYPE="FULL_STATE_DICT" if version == 1 else "SHARDED_STATE_DICT",
        FSDP_USE_ORIG_PARAMS="true",
    )
    settings = _settings(plan)
    trainer = _trainer(_load(), settings)
    trainer.train()
    if version == 1:
        trainer.save_model(_SAVED)
        _load(_SAVED)


def liger(plan: Plan) -> Outcome:
    start = partial(_with_liger, _load, plan)
    return _job("liger-kernel", "Trainer with Liger's kernels", start, plan)


def liger_families(plan: Plan) -> Outcome:
    """Liger replaces each family's own forward, so each can break alone."""

    def start() -> None:
        import transformers
        from liger_kernel.transformers import monkey_patch

        llama = transformers.AutoConfig.from_pretrained(MODEL).to_dict()
        sizes = {name: llama[name] for name in _SIZES}
        for family in _FAMILIES:
            if family in transformers.CONFIG_MAPPING and hasattr(
                monkey_patch, f"apply_liger_kernel_to_{family}"
            ):
                config = transformers.AutoConfig.for_model(family, head_dim=64, **sizes)
                make = partial(transformers.AutoModelForCausalLM.from_config, config)
                _with_liger(make, plan, family, max_steps=1)

    return _job("liger-kernel", "Trainer with Liger's kernels for other models", start, plan)


def pictures(plan: Plan) -> Outcome:
    return _on_pictures("transformers", plan)


def liger_pictures(plan: Plan) -> Outcome:
    return _on_pictures("liger-kernel", plan, use_liger_kernel=True, fp16=False)


def _on_pictures(package: str, plan: Plan, **options: Any) -> Outcome:
    """Train, and then generate, as GRPO and an evaluation do."""
    if not (family := vision_model.newest_family()):
        return skipped("this transformers has no Qwen-VL")

    def start() -> None:
        import transformers

        model = vision_model.make_model(family)
        inputs = vision_model.inputs_for(model)
        transformers.Trainer(
            model=model.bfloat16() if plan.has_bfloat16 else model,
            args=_settings(plan, gradient_checkpointing=True, **options),
            train_dataset=[{"input_ids": [0]}] * 8,
            data_collator=lambda rows: {**inputs, "labels": inputs["input_ids"]},
        ).train()
        there = {name: value.to(model.device) for name, value in inputs.items()}
        model.eval().generate(**there, max_new_tokens=2)

    return _job(package, f"Trainer with {family} and a picture", start, plan)


def _with_liger(make: Callable[[], Any], plan: Plan, family: str = "llama", **options: Any) -> None:
    import transformers
    from liger_kernel.transformers import monkey_patch

    if "use_liger_kernel" in inspect.signature(transformers.TrainingArguments).parameters:
        options["use_liger_kernel"] = True
    else:
        getattr(monkey_patch, f"apply_liger_kernel_to_{family}")()
    # Before 0.4 its kernels ignore autocast, and jobs load their weights in bf16 anyway.
    settings = _settings(plan, fp16=False, **options)
    _trainer(make().bfloat16() if plan.has_bfloat16 else make(), settings).train()


def _job(package: str, what: str, start: Callable[[], None], plan: Plan, *needs: str) -> Outcome:
    for name in ("transformers", "accelerate", *needs):
        if name not in installed_packages():
            return skipped(f"{name} is not installed")
    return train(package, what, start, plan)


def _settings(plan: Plan, **options: Any) -> Any:
    import transformers

    usual = {**trainer_arguments(plan), "save_strategy": "no", "disable_tqdm": True}
    usual["max_steps"] -= 1
    return transformers.TrainingArguments(**{**usual, **options})


def _load(folder: str = MODEL, **options: Any) -> Any:
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(os.path.abspath(folder), **options)


def _with_lora(model: Any) -> Any:
    import peft

    # With gradient checkpointing, no gradient would otherwise reach the adapter.
    model.enable_input_require_grads()
    return peft.get_peft_model(model, lora_config(_LORA_TARGETS))


def _trainer(model: Any, settings: Any) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return transformers.Trainer(
        model=model,
        args=settings,
        train_dataset=[dict(tokenizer(right)) for _, right, _ in sums()],
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    )
