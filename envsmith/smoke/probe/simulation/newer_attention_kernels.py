"""flash-attn 3 and 4 in plain torch. Unlike version 2, they name their arguments."""

from __future__ import annotations

import functools
import inspect
import os
import traceback
from types import ModuleType
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import precision
from .attention_kernels import Attention, refuse_as_the_kernel_does
from .gaps import not_simulated, pass_on
from .tensors import kernel, seeing_cpu

_third = kernel("flash-attn 3's kernels are plain torch")
_fourth = kernel("flash-attn 4's kernels are compiled for the GPU, and plain torch does their work")
_KNOWN = "q k v out dout dq dk dv lse softmax_lse cu_seqlens_q cu_seqlens_k"


def _attention(given: dict[str, Any]) -> Attention:
    query = given["q"]
    refuse_as_the_kernel_does(query, given["k"], given["v"], (8, 0))
    for name, value in given.items():
        changes_the_result = isinstance(value, torch.Tensor) or callable(value)
        if changes_the_result and name not in _KNOWN.split() and "max_seqlen" not in name:
            raise not_simulated(f"flash-attn with {name}")
    starts = None
    if given.get("cu_seqlens_q") is not None:
        starts = given["cu_seqlens_q"].tolist(), given["cu_seqlens_k"].tolist()
    window = (given.get(f"window_size_{side}") for side in ("left", "right"))
    left, right = (-1 if size is None else size for size in window)
    scale = given.get("softmax_scale") or query.shape[-1] ** -0.5
    is_causal = bool(given.get("causal") or given.get("is_causal"))
    return Attention(scale, is_causal, left, right, given.get("softcap") or 0, starts)


def _forward(given: dict[str, Any]) -> list[Any]:
    """Also the log-sum-exp, which only the backward kernel reads."""
    out = _attention(given).forward(given["q"], given["k"], given["v"], given.get("out"))
    return [out, torch.zeros(out.shape[:-1]).mT.contiguous()]


def _backward(given: dict[str, Any]) -> list[Any]:
    gradients = [
        torch.zeros_like(given[name]) if given.get(f"d{name}") is None else given[f"d{name}"]
        for name in "qkv"
    ]
    _attention(given).backward(given["dout"], [given[name] for name in "qkv"], gradients)
    return gradients


@_third
def _operator(name: str, *arguments: Any, **options: Any) -> Any:
    schema = getattr(torch.ops.flash_attn_3, name).default._schema
    given = {**dict(zip((each.name for each in schema.arguments), arguments)), **options}
    results = _forward(given) if name == "fwd" else _backward(given)
    if name == "bwd" and len(schema.returns) < 8:  # Later builds only fill in the gradients.
        results = [torch.zeros_like(given["softmax_lse"])]
    return (*results, *(torch.empty(0) for _ in schema.returns[len(results) :]))


def install() -> None:
    # The compiler of version 4 would ask the driver, as it is imported.
    major, minor = torch.cuda.get_device_capability()
    os.environ["CUTE_DSL_ARCH"] = f"sm_{major}{minor}{'a' if major >= 9 else ''}"
    for name in ("fwd", "bwd"):
        precision.CUDA_ONLY[f"flash_attn_3::{name}"] = functools.partial(_operator, name)


def adapt(module: ModuleType) -> None:
    """Call this with each module once it is loaded."""
    if module.__name__ == "flash_attn.cute.interface":
        for name, compute in (("_flash_attn_fwd", _forward), ("_flash_attn_bwd", _backward)):
            setattr(module, name, _compiled_first(getattr(module, name), compute))


def _compiled_first(real: Any, compute: Callable[[dict[str, Any]], list[Any]]) -> Any:
    @functools.wraps(real)
    def replacement(*arguments: Any, **options: Any) -> Any:
        given = pass_on(inspect.signature(real).bind, *arguments, **options).arguments
        count = len(_compile(real, given))
        results = _fourth(lambda **given: compute(given))(**given)
        return (*results, *[None] * (count - len(results)))

    return replacement


def _compile(real: Any, given: dict[str, Any]) -> Any:
    """Given torch's fake tensors, flash-attn 4 compiles its kernels and launches none."""
    from torch._subclasses import FakeTensorMode

    if "is_fake_mode" not in real.__globals__:
        raise not_simulated("this release of flash-attn 4")

    def fake(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cuda:0")

    try:
        with seeing_cpu(), _disable_current_modes(), FakeTensorMode():
            return pass_on(real, **{name: fake(value) for name, value in given.items()})
    except Exception as error:
        if "/torch/" in traceback.extract_tb(error.__traceback__)[-1].filename:
            raise not_simulated(f"compiling this call of flash-attn 4 ({error!r})") from error
        raise
