"""How a job's settings spread the model over GPUs."""

from __future__ import annotations

from dataclasses import replace

from envsmith.job.scripts import Script
from envsmith.job.settings import JobSettings, names_deepspeed_file
from envsmith.job.trainers import Trainer
from envsmith.preflight.job import Sharding

_FSDP_STAGES = {"no_shard": 0, "3": 0, "shard_grad_op": 2, "2": 2, "hybrid_shard_zero2": 2}


def sharding_of(
    stated: JobSettings, trainer: Trainer, script: Script | None
) -> tuple[Sharding, list[str]]:
    """Return how the job is sharded, and what had to be assumed."""
    if _uses_deepspeed(stated):
        return _deepspeed(stated, trainer)
    return _fsdp(stated, trainer, script) if _uses_fsdp(stated) else (Sharding(), [])


def sharding_conflicts(stated: JobSettings) -> list[str]:
    is_both = _uses_deepspeed(stated) and _uses_fsdp(stated)
    return ["DeepSpeed and FSDP are both on"] if is_both else []


def _strategies(stated: JobSettings) -> set[str]:
    return {item.values[0].lower() for item in stated.all("strategy")}


def _uses_deepspeed(stated: JobSettings) -> bool:
    is_named = "deepspeed" in _strategies(stated) or bool(stated.switch("use_deepspeed"))
    is_named |= _has_deepspeed_file(stated)
    return is_named or stated.first("zero_stage") is not None or stated.is_auto("zero_stage")


def _has_deepspeed_file(stated: JobSettings) -> bool:
    named = (s for s in stated.all("config") if s.values[0].lower() != "false")
    return any(map(names_deepspeed_file, named))


def _uses_fsdp(stated: JobSettings) -> bool:
    is_named = "fsdp" in _strategies(stated) or bool(stated.switch("use_fsdp"))
    is_set = stated.first("fsdp") and (stated.text("fsdp") or "").lower() != "false"
    return is_named or bool(is_set) or stated.first("fsdp_version") is not None


def _deepspeed(stated: JobSettings, trainer: Trainer) -> tuple[Sharding, list[str]]:
    assumptions = []
    stage = min(stated.number("zero_stage") or 0, 3)
    if stated.first("zero_stage") is None:
        if trainer.default_zero_stage is not None:
            stage = trainer.default_zero_stage
        elif stated.is_auto("zero_stage") or not _has_deepspeed_file(stated):
            stage = 2  # accelerate's default. That of DeepSpeed's own config is 0.
        assumptions.append(f"ZeRO stage {stage}, the default where none is set")
    sharding = Sharding(
        "deepspeed",
        stage,
        offloads_optimizer=stage > 0
        and bool(stated.first("optimizer_device") or stated.switch("old_offload")),
        offloads_weights=stage == 3 and stated.first("parameter_device") is not None,
        loads_once=stage == 3 and stated.switch("zero_init") is not False,
        saved_by="one" if stage < 3 or stated.switch("gathers_on_save") else "shards",
    )
    return sharding, assumptions


def _fsdp(
    stated: JobSettings, trainer: Trainer, script: Script | None
) -> tuple[Sharding, list[str]]:
    words = [word.lower() for word in stated.words("fsdp")]
    stage = next((_FSDP_STAGES[word] for word in words if word in _FSDP_STAGES), 3)
    if (stated.text("fsdp_reshards") or "").lower() in ("false", "shard_grad_op"):
        stage = min(stage, 2)
    offloads = "offload" in words or bool(stated.switch("fsdp_offload"))
    state = (stated.text("fsdp_state") or "").upper()
    is_sharded = "SHARDED" in state or "LOCAL" in state
    is_sharded |= not state and stated.text("fsdp_version") == "2"
    # accelerate gathers on rank 0. A script that takes the state dict itself does so on every rank.
    is_managed = bool(trainer.name or state) or "fsdp" in _strategies(stated)
    is_by_hand = not is_managed
    if script:
        is_by_hand = script.has(r"model\.state_dict\(\)") and not script.has("rank0_only=True")
    assumptions = []
    if is_by_hand and not is_sharded and script is None:
        assumptions.append("every rank gathers the model to save it, as model.state_dict() does")
    sharding = Sharding(
        "fsdp",
        stage,
        offloads_optimizer=offloads,
        offloads_weights=offloads,
        loads_once=bool(stated.switch("fsdp_loads_once")),
        saved_by="each" if is_by_hand else "one",
    )
    return replace(sharding, saved_by="shards") if is_sharded else sharding, assumptions
