"""Fused attention kernels, forward and backward, against attention written out in full."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Callable

import torch

from .compare import require_close
from .installed import installed_packages, with_extras
from .optional_kernels import outcome_of
from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan

# Takes query, key and value as (batch, length, heads, head size), and attends causally.
Attend = Callable[[Any, Any, Any], Any]
_SHAPE = (2, 96, 4, 64)
# The same tokens as sequences of uneven length, as a padded or packed batch reaches the kernel.
_STARTS = [0, 17, 120, 192]
_HALF_TOLERANCE, _BFLOAT_TOLERANCE = 1e-2, 3e-2


def check_flash_attn(plan: Plan) -> Outcome:
    from flash_attn import flash_attn_interface as interface

    if not plan.on_gpu:
        return skipped("it imports, but its kernels need a GPU")
    is_first_version = hasattr(interface, "flash_attn_unpadded_func")
    capability = plan.gpu_capabilities[0]
    oldest = plan.oldest_gpu("flash-attn", [1] if is_first_version else [2])
    if capability < oldest <= min(plan.target_capabilities, default=0):
        return skipped(f"it needs sm_{oldest}, as the target has and this GPU has not")
    name = "flash_attn_unpadded_func" if is_first_version else "flash_attn_varlen_func"

    def packed(query: Any, key: Any, value: Any) -> Any:
        starts = torch.tensor(_STARTS, dtype=torch.int32, device=query.device)
        longest = int(starts.diff().max())
        flat = [tensor.flatten(0, 1) for tensor in (query, key, value)]
        attend = getattr(interface, name)
        return attend(*flat, starts, starts, longest, longest, 0.0, causal=True).view_as(query)

    result = _compare_on_gpu(packed, _plain_packed_attention, "flash-attn", plan)
    if is_first_version:
        return passed(f"{result}, on sequences of uneven length")
    batched = partial(interface.flash_attn_func, causal=True)
    _compare_on_gpu(batched, _plain_attention, "flash-attn", plan)
    return passed(f"{result}, on a batch and on sequences of uneven length")


def check_flash_attn_3(plan: Plan) -> Outcome:
    return _check_newer("flash-attn-3", "flash_attn_interface", plan)


def check_flash_attn_4(plan: Plan) -> Outcome:
    if plan.gpu_capabilities[0] < 90:
        return skipped("flash-attn 4 has no backward pass below sm_90")
    return _check_newer("flash-attn-4", "flash_attn.cute", plan)


def _check_newer(package: str, module: str, plan: Plan) -> Outcome:
    def attend(function: str, *tensors: Any, **options: Any) -> Any:
        out = getattr(import_module(module), function)(*tensors, causal=True, **options)
        return out[0] if isinstance(out, tuple) else out

    def packed(*tensors: Any) -> Any:
        starts = torch.tensor(_STARTS, dtype=torch.int32, device="cuda")
        lengths = dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), int(starts.diff().max()))
        flat = [tensor.flatten(0, 1) for tensor in tensors]
        options = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, **lengths}
        return attend("flash_attn_varlen_func", *flat, **options).view(_SHAPE)

    def compare() -> str:
        # In one dtype, since version 4 compiles for each.
        _compare(partial(attend, "flash_attn_func"), _plain_attention, package, torch.bfloat16)
        _compare(packed, _plain_packed_attention, package, torch.bfloat16)
        return "forward and backward match plain attention in bf16, batched and packed"

    return outcome_of(package, compare, plan)


def check_xformers(plan: Plan) -> Outcome:
    from xformers import ops

    if not hasattr(ops, "memory_efficient_attention"):
        version = installed_packages()["xformers"].version
        message = f"xformers {version} imports, but has no memory_efficient_attention"
        problem = Problem(message, "package-api-mismatch", ["xformers"])
        needed = (package.required_names for package in installed_packages().values())
        if "xformers" in with_extras(plan.named) or not any("xformers" in n for n in needed):
            return failed(problem)
        # unsloth and axolotl require it, and use torch's attention where it has none.
        warning = replace(problem, severity="warning")
        return passed("it imports, and has no kernels to test", warning)
    if not plan.on_gpu:
        return skipped("it imports, but its kernels need a GPU")

    def attend(query: Any, key: Any, value: Any) -> Any:
        return ops.memory_efficient_attention(query, key, value, ops.LowerTriangularMask())

    return passed(_compare_on_gpu(attend, _plain_attention, "xformers", plan))


def _compare_on_gpu(attend: Attend, reference: Attend, package: str, plan: Plan) -> str:
    """Each dtype has kernels of its own."""
    dtypes = {"fp16": torch.float16, **({"bf16": torch.bfloat16} if plan.has_bfloat16 else {})}
    for dtype in dtypes.values():
        _compare(attend, reference, package, dtype)
    return f"forward and backward match plain attention in {' and '.join(dtypes)}"


def _compare(attend: Attend, reference: Attend, package: str, dtype: Any) -> None:
    torch.manual_seed(0)
    *inputs, gradient = (torch.randn(_SHAPE).to(dtype) for _ in range(4))

    def results(function: Attend, *placement: Any) -> list[Any]:
        leaves = [tensor.to(*placement).clone().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        output.backward(gradient.to(*placement))
        return [output, *(leaf.grad for leaf in leaves)]

    names = ("output", "query gradient", "key gradient", "value gradient")
    pairs = zip(results(attend, "cuda"), results(reference, "cpu", torch.float64))
    tolerance = _BFLOAT_TOLERANCE if dtype == torch.bfloat16 else _HALF_TOLERANCE
    for name, (actual, expected) in zip(names, pairs):
        require_close(f"{package}'s {name}", actual, expected, tolerance, package)


def _plain_packed_attention(*tensors: Any) -> Any:
    outputs = [
        _plain_attention(*(tensor.flatten(0, 1)[None, start:end] for tensor in tensors))
        for start, end in zip(_STARTS, _STARTS[1:])
    ]
    return torch.cat(outputs, 1).view(_SHAPE)


def _plain_attention(query: Any, key: Any, value: Any) -> Any:
    length, head_size = query.shape[1], query.shape[3]
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / head_size**0.5
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    weights = scores.masked_fill(future, float("-inf")).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, value)
