"""Estimates against the memory that there is, and the fewest changes that would fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from packaging.version import Version

from envsmith.findings import Finding, Severity, finding
from envsmith.preflight.estimates import GIB, Estimate, gib
from envsmith.preflight.host_memory import host_at_load, host_at_save
from envsmith.preflight.job import Job, Lora, Sharding
from envsmith.preflight.memory import Training
from envsmith.preflight.model import Model

# GPU estimates err either way, so only one well over the size is an error. A host's counts only
# what must be there, and the system needs some too.
_GPU_ERROR, _GPU_WARNING = 1.2, 0.85
_HOST_ERROR, _HOST_WARNING = 0.95, 0.75
# Where a host's memory is not given, more than this for each GPU is worth a warning.
_USUAL_HOST = 48 * GIB
_TRAINER_BATCH = 8
_MOST_CHANGES = 5
Change = tuple[str, Callable[[Job], Job]]


@dataclass(frozen=True)
class Estimates:
    gpu: Estimate | None
    host_at_load: Estimate
    host_at_save: Estimate
    assumptions: tuple[str, ...]

    def named(self) -> dict[str, Estimate]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Estimate)}

    def to_json(self) -> dict[str, Any]:
        parts = {name: estimate.to_json() for name, estimate in self.named().items()}
        return {**parts, "assumptions": self.assumptions}


def settled(job: Job, model: Model, longest: int, versions: Mapping[str, Version]) -> Job:
    """With a value, said aloud, for all that the estimates need and nothing states."""
    assumed = list(job.assumptions)

    def given(value: Any, default: Any, assumption: str) -> Any:
        if value is None:
            assumed.append(assumption)
        return default if value is None else value

    transformers = versions.get("transformers")
    bits = job.bits or (model.quantised[1] if model.quantised else None)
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
        batch=given(
            job.batch, _TRAINER_BATCH, f"a batch of {_TRAINER_BATCH}, as Trainer's default is"
        ),
        dtype=given(job.dtype, dtype, f"the weights are loaded in {dtype}"),
        attention=given(job.attention, attention, f"{attention} attention"),
        assumptions=tuple(assumed),
    )


def estimates_of(job: Job, model: Model) -> Estimates:
    training = Training(job, model)
    gpu = training.gpu() if job.length else None
    return Estimates(gpu, host_at_load(training), host_at_save(training), job.assumptions)


def gpu_faults(job: Job, model: Model, name: str, sizes: Sequence[float]) -> Iterator[Finding]:
    """`sizes` are the GiB with which a GPU of this name is sold."""
    # With no length there is still what the weights and the optimizer take.
    job = job if job.length else replace(job, length=1)
    estimate = Training(job, model).gpu()
    tight = [size for size in sizes if estimate.total > _GPU_WARNING * size * GIB]
    if not tight:
        return
    size = max(tight)
    is_sure = job.is_complete and estimate.total > _GPU_ERROR * max(sizes) * GIB
    others = (
        "" if size == max(sizes) else f" (it fits one with {max(sizes):g}; name the size in --gpu)"
    )
    fix = _advice(
        _gpu_changes(job),
        job,
        lambda other: Training(other, model).gpu().total,
        _GPU_WARNING * size * GIB,
    )
    yield finding(
        "gpu-out-of-memory",
        f"each GPU needs an estimated {gib(estimate.total)}, and {name} has {size:g}{others}",
        severity="error" if is_sure else "warning",
        fix=fix or "Use more GPUs, or larger ones.",
        evidence=_working(estimate),
    )


def host_faults(job: Job, model: Model, size: float | None) -> Iterator[Finding]:
    room = _HOST_WARNING * size * GIB if size else _USUAL_HOST * (job.devices or 1)
    moments = {"saving": host_at_save, "loading": host_at_load}
    for moment, estimator in moments.items():
        estimate = estimator(Training(job, model))
        if estimate.total <= room:
            continue
        is_sure = size is not None and job.is_complete and estimate.total > _HOST_ERROR * size * GIB
        severity: Severity = "error" if is_sure else "warning"
        has = f"it has {size:g}" if size else "--host-memory does not say what it has"

        def need(other: Job, estimator: Callable[[Training], Estimate] = estimator) -> float:
            return estimator(Training(other, model)).total

        larger = f"a host with {gib(estimate.total / _HOST_WARNING)} or more"
        advice = _advice(_host_changes(job), job, need, room)
        yield finding(
            "host-out-of-memory",
            f"while {moment} the host needs an estimated {gib(estimate.total)}, and {has}",
            severity=severity,
            fix=f"{advice} Or use {larger}." if advice else f"Use {larger}.",
            evidence=_working(estimate),
        )


def _working(estimate: Estimate) -> list[str]:
    return [f"{term.name}: {gib(term.bytes)} = {term.working}" for term in estimate.terms]


def _advice(
    changes: list[Change], job: Job, need: Callable[[Job], float], room: float
) -> str | None:
    """The changes come mildest first, and none is made that milder ones can do without."""
    for last in range(len(changes)):
        for count in range(min(last + 1, _MOST_CHANGES)):
            for chosen in combinations(changes[:last], count):
                other = job
                for _, apply in (*chosen, changes[last]):
                    other = apply(other)
                if need(other) <= room:
                    names = " and ".join(name for name, _ in (*chosen, changes[last]))
                    return f"With {names}, it needs an estimated {gib(need(other))}."
    return None


def _setting(**values: Any) -> Callable[[Job], Job]:
    return lambda job: replace(job, **values)


def _sharded(**values: Any) -> Callable[[Job], Job]:
    return lambda job: replace(job, sharding=replace(job.sharding, **values))


def _gpu_changes(job: Job) -> list[Change]:
    batch, length, is_full = job.batch or 1, job.length or 1, job.lora is None
    can_shard = (job.devices or 1) * job.nodes > 1 and job.sharding.stage < 3 and not job.bits
    batches = sorted({batch >> n for n in (1, 2, 3)} - {0} | {1}, reverse=True) if batch > 1 else []
    options: list[tuple[object, str, Callable[[Job], Job]]] = [
        (job.attention == "eager", "sdpa attention", _setting(attention="sdpa")),
        (not job.checkpointing, "gradient checkpointing", _setting(checkpointing=True)),
        *(
            (True, f"a batch of {n} (accumulate the rest)", _setting(batch=n, accumulation=2))
            for n in batches
        ),
        (job.precision is None, "16-bit mixed precision", _setting(precision="bf16")),
        (can_shard, "ZeRO-3 or FSDP", _setting(sharding=Sharding("deepspeed", 3))),
        (
            is_full and "8bit" not in job.optimizer and not job.sharding.engine,
            "an 8-bit optimizer",
            _setting(optimizer="adamw_8bit"),
        ),
        (
            is_full and job.sharding.stage and not job.sharding.offloads_optimizer,
            "the optimizer offloaded",
            _sharded(offloads_optimizer=True),
        ),
        (
            is_full or (job.dtype == "fp32" and not job.bits),
            "LoRA on 16-bit weights",
            _setting(lora=job.lora or Lora(16), dtype="bf16"),
        ),
        (
            job.bits != 4 and job.sharding.stage < 3,
            "4-bit weights (QLoRA)",
            _setting(bits=4, lora=job.lora or Lora(16), dtype="bf16"),
        ),
        *(
            (length >> n >= 256, f"rows of {length >> n} tokens", _setting(length=length >> n))
            for n in (1, 2)
        ),
    ]
    return [(name, apply) for applies, name, apply in options if applies]


def _host_changes(job: Job) -> list[Change]:
    sharding, is_fsdp = job.sharding, job.sharding.engine == "fsdp"
    options: list[tuple[object, str, Callable[[Job], Job]]] = [
        (
            sharding.saved_by == "each",
            "the state dict gathered on rank 0 alone (rank0_only=True)",
            _sharded(saved_by="one"),
        ),
        (
            is_fsdp and sharding.saved_by != "shards",
            "fsdp_state_dict_type SHARDED_STATE_DICT",
            _sharded(saved_by="shards"),
        ),
        (
            sharding.stage == 3 and not sharding.loads_once,
            "fsdp_cpu_ram_efficient_loading" if is_fsdp else "zero3_init_flag",
            _sharded(loads_once=True),
        ),
        (job.dtype == "fp32", "the weights loaded in 16 bits", _setting(dtype="bf16")),
        (
            sharding.offloads_optimizer,
            "no offloading",
            _sharded(offloads_optimizer=False, offloads_weights=False),
        ),
    ]
    return [(name, apply) for applies, name, apply in options if applies]
