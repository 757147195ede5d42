"""Fused attention kernels, forward and backward, against attention written out in full."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .compare import require_close
from .installed import installed_packages
from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan

# Takes query, key and value as (batch, length, heads, head size), and attends causally.
Attend = Callable[[Any, Any, Any], Any]
_SHAPE = (2, 96, 4, 64)
_HALF_TOLERANCE, _BFLOAT_TOLERANCE = 1e-2, 3e-2


def check_flash_attn(plan: Plan) -> Outcome:
    from flash_attn import flash_attn_interface as interface

    if not plan.on_gpu:
        return skipped("it imports, but its kernels need a GPU")
    is_first_version = hasattr(interface, "flash_attn_unpadded_func")
    capability, oldest = plan.gpu_capabilities[0], 75 if is_first_version else 80
    if capability < oldest <= min(plan.target_capabilities, default=0):
        return skipped(f"it needs sm_{oldest}, as the target has and this GPU has not")

    def attend(query: Any, key: Any, value: Any) -> Any:
        if not is_first_version:
            return interface.flash_attn_func(query, key, value, causal=True)
        # Version 1 takes the batch's sequences end to end.
        batch, length = query.shape[:2]
        starts = torch.arange(batch + 1, dtype=torch.int32, device=query.device) * length
        flat = [tensor.flatten(0, 1) for tensor in (query, key, value)]
        return interface.flash_attn_unpadded_func(
            *flat, starts, starts, length, length, 0.0, causal=True
        ).view_as(query)

    return _compare_on_gpu(attend, "flash-attn", plan)


def check_xformers(plan: Plan) -> Outcome:
    from xformers import ops

    if not hasattr(ops, "memory_efficient_attention"):
        version = installed_packages()["xformers"].version
        message = f"xformers {version} imports, but has no memory_efficient_attention"
        return failed(Problem(message, "package-api-mismatch", ["xformers"]))
    if not plan.on_gpu:
        return skipped("it imports, but its kernels need a GPU")

    def attend(query: Any, key: Any, value: Any) -> Any:
        return ops.memory_efficient_attention(query, key, value, ops.LowerTriangularMask())

    return _compare_on_gpu(attend, "xformers", plan)


def _compare_on_gpu(attend: Attend, package: str, plan: Plan) -> Outcome:
    """Each dtype has kernels of its own."""
    result = compare_attention(attend, package, "cuda", torch.float16)
    if plan.gpu_capabilities[0] < 80:
        return passed(f"in fp16, {result}")
    compare_attention(attend, package, "cuda", torch.bfloat16)
    return passed(f"in fp16, {result}; bf16 matches too")


def compare_attention(attend: Attend, package: str, device: str, dtype: Any) -> str:
    torch.manual_seed(0)
    *inputs, gradient = (torch.randn(_SHAPE).to(dtype) for _ in range(4))

    def results(function: Attend, *placement: Any) -> list[Any]:
        leaves = [tensor.to(*placement).clone().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        output.backward(gradient.to(*placement))
        return [output, *(leaf.grad for leaf in leaves)]

    names = ("output", "query gradient", "key gradient", "value gradient")
    pairs = zip(results(attend, device), results(_plain_attention, "cpu", torch.float64))
    tolerance = _BFLOAT_TOLERANCE if dtype == torch.bfloat16 else _HALF_TOLERANCE
    worst = max(
        require_close(f"{package}'s {name}", actual, expected, tolerance, package)
        for name, (actual, expected) in zip(names, pairs)
    )
    return f"forward and backward match plain attention to {worst:.1g}"


def _plain_attention(query: Any, key: Any, value: Any) -> Any:
    length, head_size = query.shape[1], query.shape[3]
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / head_size**0.5
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    weights = scores.masked_fill(future, float("-inf")).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, value)
