"""What a training job keeps in its host's memory, at the two moments when that is most."""

from __future__ import annotations

from envsmith.preflight.estimates import GIB, Estimate, Term, amount, estimate_of, gib
from envsmith.preflight.memory import Training

_PROCESS = 3 * GIB
_LARGEST_SHARD = 5e9


def host_at_load(training: Training) -> Estimate:
    processes, model = training.job.devices or 1, training.model
    whole = model.parameters * training.loaded_bytes
    sharding = training.job.sharding
    if training.job.bits and sharding.engine == "fsdp" and sharding.loads_once:
        copies = Term("weights", training.stored[0], f"1 process x {training.stored[1]}")
    elif training.job.bits or (sharding.loads_once and training.is_deepspeed):
        shard = min(whole, _LARGEST_SHARD)
        copies = Term(
            "weights", processes * shard, f"{processes} processes x one file of {gib(shard)}"
        )
    else:
        count = 1 if sharding.loads_once else processes
        copies = Term(
            "weights",
            count * whole,
            f"{count} x {amount(model.parameters)} x {training.loaded_bytes} B",
        )
    offloaded = _offloaded(training) if training.job.bits or sharding.loads_once else []
    return estimate_of(copies, *offloaded, _processes(training))


def host_at_save(training: Training) -> Estimate:
    sharding, processes = training.job.sharding, training.job.devices or 1
    # FSDP and ZeRO-3 gather frozen weights too.
    is_whole = training.job.lora is None or sharding.stage == 3
    whole, working = training.stored if is_whole else (training.trainable * 4, "the adapters")
    count = {"each": processes, "one": 1, "shards": 1 / training.job.nodes}[sharding.saved_by]
    copies = Term("gathered weights", count * whole, f"{count:.2g} x {working}")
    is_gathered = sharding.engine == "fsdp" and sharding.saved_by == "one"
    state = Term(
        "gathered optimizer",
        is_gathered * training.trainable * training.state_bytes,
        "on rank 0, for a checkpoint",
    )
    return estimate_of(
        max(copies, state, key=lambda term: term.bytes), *_offloaded(training), _processes(training)
    )


def _processes(training: Training) -> Term:
    count = training.job.devices or 1
    return Term(
        "processes", count * _PROCESS, f"{count} x {gib(_PROCESS)} for Python, torch and CUDA"
    )


def _offloaded(training: Training) -> list[Term]:
    sharding, nodes = training.job.sharding, training.job.nodes
    gradient = 4 if training.is_deepspeed else training.trained_bytes
    state = training.trainable * training.state_bytes * sharding.offloads_optimizer / nodes
    pinned = (
        training.trainable * gradient * sharding.offloads_optimizer
        + training.stored[0] * sharding.offloads_weights
    )
    rounding = 1.0
    if sharding.engine == "fsdp":  # torch rounds each pinned block up to a power of two.
        block = max(2, int(training.stored[0] / training.shape.layers / training.ranks))
        rounding = (1 << (block - 1).bit_length()) / block
    return [
        Term(
            "offloaded optimizer",
            state,
            f"{amount(training.trainable)} x {training.state_bytes:g} B",
        ),
        Term(
            "offloaded weights and gradients",
            pinned * rounding / nodes,
            f"{gib(pinned / nodes)} x {rounding:.2f} once pinned",
        ),
    ]
