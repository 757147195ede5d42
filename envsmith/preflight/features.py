"""A job's dtypes, attention and quantization against the GPUs and the locked versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.version import Version

from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.findings import Finding, Severity, finding
from envsmith.model.target import Gpu, Release
from envsmith.preflight.facts import job_facts
from envsmith.preflight.job import Job
from envsmith.preflight.model import Model

_AMPERE, _ADA = Release(8, 0), Release(8, 9)
# Those with the shared memory that the backward pass of a wide head needs.
_LARGE_GPUS = (Release(8, 0), Release(9, 0), Release(10, 0), Release(10, 3))
_NEWEST = Version("9999")


def dtype_problems(job: Job, gpu: Gpu) -> Iterator[Finding]:
    if gpu.capability < _AMPERE:
        if job.precision == "bf16":
            message = f"the job trains in bf16, which {gpu} lacks"
            yield finding("dtype-unsupported", message, fix="Use fp16 in place of bf16.")
        elif "bf16" in (job.dtype, job.compute_dtype):
            message = (
                f"the job computes in bf16, which {gpu} lacks: it fails, or emulates it slowly"
            )
            yield finding("dtype-unsupported", message, severity="warning", fix="Use float16.")
        if job.tf32:
            message = f"the job asks for tf32, which {gpu} lacks"
            yield finding("dtype-unsupported", message, fix="Turn tf32 off.")
    if job.precision == "fp8" and gpu.capability < _ADA:
        message = f"the job trains in fp8, which {gpu} lacks"
        yield finding("dtype-unsupported", message, fix="Turn fp8 off.")


def attention_problems(
    job: Job, model: Model | None, gpus: Sequence[Gpu], context: Context
) -> Iterator[Finding]:
    if job.attention != "flash":
        return
    versions = context.lock.versions if context.lock else {}
    version = versions.get("flash-attn")
    release = version or _NEWEST
    name = f"flash-attn {version}" if version else "flash-attn 2"
    limits = [row for row in job_facts().flash_limits if row.versions.contains(release, True)]
    fix = "Use attn_implementation=sdpa."
    profile = context.matrix.profile("flash-attn")
    old = [gpu for gpu in gpus if not profile.runs_on(gpu.capability, release)]
    for gpu in old:
        message = f"the job asks for {name}, which does not run on {gpu}"
        yield finding("gpu-arch-unsupported", message, fix=fix, packages=["flash-attn"])
    if job.dtype == "fp32" and job.precision is None and not job.bits:
        message = "flash-attn takes only fp16 and bf16, and the job computes in fp32"
        yield finding("dtype-unsupported", message, fix="Turn bf16 or fp16 on.")
    if model is None or model.shape is None:
        return
    head = model.shape.head_size
    for limit in limits:
        if head <= limit.largest_head or (limit.with_dropout and not model.attention_dropout):
            continue
        subject = f"{model.name} has heads of size {head}, "
        subject += f"and {name} trains none above {limit.largest_head}"
        small = [gpu for gpu in gpus if gpu.capability not in _LARGE_GPUS and gpu not in old]
        if not limit.small_gpus:
            yield finding("attention-unsupported", subject, packages=["flash-attn"])
            return
        for gpu in small:
            message = f"{subject} on {gpu}{' with dropout' if limit.with_dropout else ''}"
            yield finding("gpu-arch-unsupported", message, fix=fix, packages=["flash-attn"])


def quantization_problems(job: Job, model: Model | None, context: Context) -> Iterator[Finding]:
    method, bits = (model.quantized if model else None) or ("bitsandbytes", job.bits)
    sharding = job.sharding
    is_deepspeed = sharding.engine == "deepspeed"
    if not bits or sharding.stage < (3 if is_deepspeed else 1):
        return
    cause = "zero3-quantization" if is_deepspeed else "fsdp-quantization"
    subject = f"the job shards {bits}-bit weights with {sharding}"
    plain = "ZeRO stage 2" if is_deepspeed else "plain data parallelism"
    fix = f"Use {plain}, or weights that are not quantized."
    packages = ["deepspeed", "bitsandbytes"] if is_deepspeed else ["bitsandbytes"]

    def found(reason: str, advice: str, severity: Severity = "error") -> Finding:
        message = f"{subject}: {reason}"
        return finding(cause, message, severity=severity, fix=advice, packages=packages)

    versions = context.lock.versions if context.lock else {}
    needed = _minimum_versions(context.matrix)
    too_old = [name for name in needed if name in versions and versions[name] < needed[name]]
    behind = ", ".join(f"{name} {versions[name]}" for name in too_old)
    to_raise = too_old if versions else list(needed)
    flags = " ".join(f"--with '{name}>={needed[name]}'" for name in to_raise)
    if method != "bitsandbytes" or bits != 4:
        # Some of FSDP's wrapping policies leave such weights whole, and so get by.
        reason = "only bitsandbytes' 4-bit weights can be sharded"
        yield found(reason, fix, "error" if is_deepspeed else "warning")
    elif job.trainer.sharded_quantization_fix:
        reason = f"{job.trainer.title or job.trainer.name} cannot combine them"
        reason += f", and neither can {behind}" if behind else ""
        yield found(reason, job.trainer.sharded_quantization_fix)
    elif behind:
        yield found(f"{behind} cannot combine them", f"{fix} Or run `envsmith lock {flags}`.")
    elif job.storage_dtype == "uint8" or (
        job.storage_dtype is None and not job.trainer.stores_4bit_as_floats
    ):
        advice = "Set bnb_4bit_quant_storage to the model's dtype, such as bfloat16."
        reason = "they must be stored as floats, and by default are not"
        yield found(reason, advice, "error" if job.storage_dtype else "warning")
    elif job.storage_dtype and job.dtype and job.storage_dtype != job.dtype:
        reason = f"they are stored as {job.storage_dtype}, and the rest of the model as {job.dtype}"
        yield found(reason, "Give bnb_4bit_quant_storage and the model the same dtype.")
    elif context.lock is None:
        reason = "that needs releases from March 2024 on, and there is no lock to check"
        yield found(reason, f"Run `envsmith lock {flags}`.", "warning")


def _minimum_versions(matrix: Matrix) -> dict[str, Version]:
    """Return the releases that first sharded quantized weights, with ZeRO-3 and FSDP alike."""
    rules = (rule for rule in matrix.conflicts if rule.cause == "zero3-quantization")
    return {
        name: Version(clause.version)
        for rule in rules
        for name, versions in rule.when.items()
        for clause in versions
        if clause.operator == "<"
    }
