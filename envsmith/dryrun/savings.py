"""The settings with which a job would fit, judged by how they would scale what was counted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from envsmith.preflight.estimates import gib, mildest_changes
from envsmith.preflight.gpu_memory import ALLOCATOR_SLACK, CONTEXT

# Bytes by kind of tensor, at one of the job's peaks.
Sizes = Mapping[str, float]
# The values that one setting might be given, by name.
Setting = Mapping[str, Callable[[Sizes], Sizes]]
_OF_A_BATCH = ("activations", "logits", "backward")
_OF_TRAINING = ("gradients", "optimizer")
# Bytes a parameter: in 16 bits; in 4, with scales and embeddings; with Adam in mixed precision.
_HALF, _PACKED, _TRAINED = 2, 0.7, 16


@dataclass(frozen=True)
class Traits:
    """What the job was seen to do already. Little is known of one that took no step."""

    ranks: int = 1
    parameters: int = 0
    optimizer: str = ""
    checkpointing: bool = False
    adapters: bool = False
    quantized: bool = False


def advice(peaks: Sequence[Sizes], rows: int, traits: Traits, room: float) -> str:
    """`rows` is the size of a batch, and `room` is for tensors alone."""

    def need(changed: Sequence[Sizes]) -> float:
        return max(sum(sizes.values()) for sizes in changed)

    def at_every_peak(change: Callable[[Sizes], Sizes]) -> Callable[[Sequence[Sizes]], list[Sizes]]:
        return lambda before: list(map(change, before))

    settings = [
        {name: at_every_peak(change) for name, change in setting.items()}
        for setting in _settings(rows, traits)
    ]
    found = mildest_changes(peaks, settings, need, room)
    if found is None:
        return "Use more GPUs, or larger ones."
    total = found[1] * (1 + ALLOCATOR_SLACK) + CONTEXT
    return f"With {found[0]}, it needs about {gib(total)}. Another dry run will count it."


def once_for_all_ranks(phase: str) -> str:
    if phase == "loading":
        return "the weights loaded once (fsdp_cpu_ram_efficient_loading, or zero3_init_flag)"
    return "the state dict gathered on rank 0 alone (rank0_only=True), or saved in shards"


def _scaled(kinds: Sequence[str], factor: float) -> Callable[[Sizes], Sizes]:
    return lambda sizes: {k: size * factor if k in kinds else size for k, size in sizes.items()}


def _with_state(state: float) -> Callable[[Sizes], Sizes]:
    """The weights, gradients and optimizer together become at most this."""

    def change(sizes: Sizes) -> Sizes:
        before = sum(sizes.get(kind, 0) for kind in ("weights", *_OF_TRAINING))
        return {**_scaled(_OF_TRAINING, 0)(sizes), "weights": min(state, before)}

    return change


def _settings(rows: int, traits: Traits) -> Iterator[Setting]:
    """Mildest first."""
    count, is_full = traits.parameters, not traits.adapters
    yield {
        f"{share} the batch for evaluating or generating": _scaled(["evaluation"], factor)
        for factor, share in {0.5: "half", 0.125: "an eighth of"}.items()
    }
    if not traits.checkpointing:  # The layers' inputs are kept, and one layer whole.
        yield {"gradient checkpointing": _scaled(["activations"], 0.12)}
    yield {
        f"a batch of {size} (accumulate the rest)": _scaled(_OF_A_BATCH, size / rows)
        for size in sorted({rows // 2, rows // 4, rows // 8, 1} - {0, rows}, reverse=True)
    }
    yield {"a fused loss, such as liger-kernel's": _scaled(["logits"], 0.15)}
    if count and traits.ranks > 1 and not traits.quantized:
        each = _TRAINED if is_full else _HALF
        yield {"ZeRO-3 or FSDP": _with_state(count * (each / traits.ranks + 0.1))}
    if is_full and traits.optimizer.startswith("torch."):
        yield {"an 8-bit optimizer": _scaled(["optimizer"], 0.4)}
    if count and not traits.quantized:
        yield {
            "LoRA on 16-bit weights": _with_state(count * _HALF * 1.05),
            "LoRA on 4-bit weights (QLoRA)": _with_state(count * _PACKED),
        }
    yield {"rows of half the length": _scaled(_OF_A_BATCH, 0.5)}
