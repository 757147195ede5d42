"""Estimates against the memory that there is, and the fewest changes that would fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version

from envsmith.findings import Finding, Severity, finding
from envsmith.model.lock import Lock
from envsmith.preflight.estimates import GIB, Estimate, gib, mildest_changes
from envsmith.preflight.gpu_memory import Training
from envsmith.preflight.host_memory import host_at_load, host_at_save
from envsmith.preflight.job import Job, Lora, Sharding
from envsmith.preflight.model import Model

# GPU estimates err either way, so only one well over the size is an error. A host's counts only
# what must be there, and the system needs some too.
_GPU_ERROR, _GPU_WARNING = 1.2, 0.85
HOST_ERROR, HOST_WARNING = 0.95, 0.75
# Where a host's memory is not given, more than this for each GPU is worth a warning.
USUAL_HOST = 48 * GIB
# The default of transformers' Trainer.
_BATCH = 8
# A change of settings: its description, and a function that applies it.
Change = tuple[str, Callable[[Job], Job]]


@dataclass(frozen=True)
class Estimates:
    """The memory that a job needs on each GPU and on its host."""

    gpu: Estimate | None
    host_at_load: Estimate
    host_at_save: Estimate
    assumptions: tuple[str, ...]

    def named(self) -> dict[str, Estimate]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Estimate)}

    def to_json(self) -> dict[str, Any]:
        parts = {name: estimate.to_json() for name, estimate in self.named().items()}
        return {**parts, "assumptions": self.assumptions}


def with_assumptions(job: Job, model: Model, longest: int, lock: Lock | None) -> Job:
    """Fill in what the estimates need and the job does not say, and record each assumption."""
    assumed = list(job.assumptions)

    def given(value: Any, default: Any, assumption: str) -> Any:
        if value is None:
            assumed.append(assumption)
        return default if value is None else value

    transformers = lock.versions.get("transformers") if lock else None
    bits = job.bits or (model.quantized[1] if model.quantized else None)
    precision = job.precision or ("bf16" if job.picks_precision else None)
    is_half = job.picks_precision or bits or (job.lora and precision)
    dtype = "bf16" if is_half else "fp32"
    if not is_half and transformers and transformers.major >= 5 and job.trainer.keeps_stored_dtype:
        dtype = model.dtype or dtype
    is_old = transformers is not None and transformers < Version("4.36")
    attention = "eager" if is_old or "t5" in model.model_type else "sdpa"
    length = min(filter(None, (longest, job.length)), default=None)
    if job.padded_to and job.padded_to == job.length:
        length = job.length
    elif length and not longest:
        assumed.append(f"rows reach the limit of {length} tokens")
    if job.lora is None and not job.is_complete:
        assumed.append("every weight is trained")
    if not model.is_known_family:
        assumed.append(f"{model.model_type or 'the model'} is built like Llama")
    if model.has_more_than_text:
        assumed.append("only the language model counts")
    return replace(
        job,
        is_complete=job.is_complete and not (job.devices is None and job.sharding.stage),
        bits=bits,
        precision=precision,
        lora=job.lora or (Lora() if bits else None),
        length=length,
        devices=given(job.devices, 1, "one GPU (--devices)"),
        batch=given(job.batch, _BATCH, f"a batch of {_BATCH}, as Trainer's default is"),
        dtype=given(job.dtype, dtype, f"the weights are loaded in {dtype}"),
        attention=given(job.attention, attention, f"{attention} attention"),
        assumptions=tuple(assumed),
    )


def estimates_of(job: Job, model: Model) -> Estimates:
    training = Training(job, model)
    gpu = training.gpu() if job.length else None
    return Estimates(gpu, host_at_load(training), host_at_save(training), job.assumptions)


def gpu_problems(job: Job, model: Model, name: str, sizes: Sequence[float]) -> Iterator[Finding]:
    """`sizes` are the GiB with which a GPU of this name is sold."""
    # With no length there is still what the weights and the optimizer take.
    job = job if job.length else replace(job, length=1)
    estimate = Training(job, model).gpu()
    tight = [size for size in sizes if estimate.total > _GPU_WARNING * size * GIB]
    if not tight:
        return
    size = max(tight)
    is_sure = job.is_complete and estimate.total > _GPU_ERROR * max(sizes) * GIB
    largest = max(sizes)
    others = "" if size == largest else f" (it fits one with {largest:g}; name the size in --gpu)"
    fix = _advice(job, model, list(_gpu_changes(job)), Training.gpu, _GPU_WARNING * size * GIB)
    yield finding(
        "gpu-out-of-memory",
        f"each GPU needs an estimated {gib(estimate.total)}, and {name} has {size:g}{others}",
        severity="error" if is_sure else "warning",
        fix=fix or "Use more GPUs, or larger ones.",
        evidence=estimate.working(),
    )


def host_problems(job: Job, model: Model, size: float | None) -> Iterator[Finding]:
    room = HOST_WARNING * size * GIB if size else USUAL_HOST * (job.devices or 1)
    moments = {"saving": host_at_save, "loading": host_at_load}
    for moment, estimator in moments.items():
        estimate = estimator(Training(job, model))
        if estimate.total <= room:
            continue
        is_sure = size is not None and job.is_complete and estimate.total > HOST_ERROR * size * GIB
        severity: Severity = "error" if is_sure else "warning"
        has = f"it has {size:g}" if size else "--host-memory does not say what it has"
        larger = f"a host with {gib(estimate.total / HOST_WARNING)} or more"
        advice = _advice(job, model, list(_host_changes(job)), estimator, room)
        yield finding(
            "host-out-of-memory",
            f"while {moment} the host needs an estimated {gib(estimate.total)}, and {has}",
            severity=severity,
            fix=f"{advice} Or use {larger}." if advice else f"Use {larger}.",
            evidence=estimate.working(),
        )


def _advice(
    job: Job, model: Model, changes: list[Change], need: Callable[[Training], Estimate], room: float
) -> str | None:
    settings = [dict([change]) for change in changes]
    found = mildest_changes(job, settings, lambda other: need(Training(other, model)).total, room)
    return f"With {found[0]}, it needs an estimated {gib(found[1])}." if found else None


def _setting(**values: Any) -> Callable[[Job], Job]:
    return lambda job: replace(job, **values)


def _sharded(**values: Any) -> Callable[[Job], Job]:
    return lambda job: replace(job, sharding=replace(job.sharding, **values))


def _gpu_changes(job: Job) -> Iterator[Change]:
    batch, sharding, is_full = job.batch or 1, job.sharding, job.lora is None
    if job.attention == "eager":
        yield "sdpa attention", _setting(attention="sdpa")
    if not job.checkpointing:
        yield "gradient checkpointing", _setting(checkpointing=True)
    for size in sorted({batch // 2, batch // 4, batch // 8, 1} - {0, batch}, reverse=True):
        yield f"a batch of {size} (accumulate the rest)", _setting(batch=size, accumulation=2)
    if job.precision is None:
        yield "16-bit mixed precision", _setting(precision="bf16")
    if (job.devices or 1) * job.nodes > 1 and sharding.stage < 3 and not job.bits:
        yield "ZeRO-3 or FSDP", _setting(sharding=Sharding("deepspeed", 3))
    if is_full and "8bit" not in job.optimizer and not sharding.engine:
        yield "an 8-bit optimizer", _setting(optimizer="adamw_8bit")
    if is_full and sharding.stage and not sharding.offloads_optimizer:
        yield "the optimizer offloaded", _sharded(offloads_optimizer=True)
    if is_full or (job.dtype == "fp32" and not job.bits):
        yield "LoRA on 16-bit weights", _setting(lora=job.lora or Lora(16), dtype="bf16")
    if job.bits != 4 and sharding.stage < 3:
        yield "4-bit weights (QLoRA)", _setting(bits=4, lora=job.lora or Lora(16), dtype="bf16")
    for divisor in (2, 4):
        if (length := (job.length or 1) // divisor) >= 256:
            yield f"rows of {length} tokens", _setting(length=length)


def _host_changes(job: Job) -> Iterator[Change]:
    sharding, is_fsdp = job.sharding, job.sharding.engine == "fsdp"
    if sharding.saved_by == "each":
        yield "the state dict gathered on rank 0 alone (rank0_only=True)", _sharded(saved_by="one")
    if is_fsdp and sharding.saved_by != "shards":
        yield "fsdp_state_dict_type SHARDED_STATE_DICT", _sharded(saved_by="shards")
    if sharding.stage == 3 and not sharding.loads_once:
        flag = "fsdp_cpu_ram_efficient_loading" if is_fsdp else "zero3_init_flag"
        yield flag, _sharded(loads_once=True)
    if job.dtype == "fp32":
        yield "the weights loaded in 16 bits", _setting(dtype="bf16")
    if sharding.offloads_optimizer:
        yield "no offloading", _sharded(offloads_optimizer=False, offloads_weights=False)
