"""The compiled functions of causal-conv1d and mamba-ssm that training calls, in plain torch."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import pad, silu, softplus

from .gaps import KernelError, not_simulated
from .tensors import kernel

_convolution = kernel("causal-conv1d's kernels are plain torch")
_scan = kernel("mamba-ssm's selective scan is plain torch")


def _into(target: Any, value: Any, like: Any) -> Any:
    return (torch.empty_like(like) if target is None else target).copy_(value)


def _taps(x: Any, weight: Any, sequences: Any) -> list[tuple[int, Any]]:
    """For each column of the weights: how far back it looks, and where that is in the sequence."""
    width, length = weight.shape[1], x.shape[2]
    if not 2 <= width <= 4:
        raise KernelError("causal_conv1d only supports width between 2 and 4")
    ids = torch.zeros(len(x), length) if sequences is None else sequences
    return [(back, (_delayed(ids, back) == ids)[:, None]) for back in reversed(range(width))]


def _delayed(values: Any, steps: int) -> Any:
    return pad(values, (steps, -steps))


def _convolved(x: Any, weight: Any, bias: Any, sequences: Any) -> Any:
    taps = zip(weight.float().T, _taps(x, weight, sequences))
    total = sum(column[:, None] * _delayed(x, back) * inside for column, (back, inside) in taps)
    return total if bias is None else total + bias[:, None]


@_convolution
def causal_conv1d_fwd(x: Any, weight: Any, bias: Any, sequences: Any, *rest: Any) -> Any:
    """From 1.5.1 the caller brings the output."""
    first_state, *out, last_state, has_silu = rest
    if first_state is not None or last_state is not None:
        raise not_simulated("causal-conv1d with a state")
    total = _convolved(x, weight, bias, sequences)
    return _into(next(iter(out), None), silu(total) if has_silu else total, x)


@_convolution
def causal_conv1d_bwd(x: Any, weight: Any, bias: Any, upstream: Any, *rest: Any) -> Any:
    """From 1.5.1 the caller brings the weights' gradients too."""
    sequences, _first_state, _of_last_state, of_x, *brought, _, has_silu = rest
    upstream = upstream.float()
    if has_silu:
        total = _convolved(x, weight, bias, sequences)
        upstream = upstream * total.sigmoid() * (1 + total * (1 - total.sigmoid()))
    taps = [(back, upstream * inside) for back, inside in _taps(x, weight, sequences)]
    back_in_time = (_delayed(seen, -back) * w[:, None] for w, (back, seen) in zip(weight.T, taps))
    by_column = torch.stack([(seen * _delayed(x, back)).sum((0, 2)) for back, seen in taps], 1)
    of_weight, of_bias = brought or (None, None)
    if bias is not None:
        of_bias = _into(of_bias, upstream.sum((0, 2)), bias)
    return _into(of_x, sum(back_in_time), x), _into(of_weight, by_column, weight), of_bias, None


def _scanned(inputs: Any, has_softplus: bool) -> tuple[Any, Any, Any]:
    """The output, the same after its gate, and the last state."""
    x, step, rate, into, out_of, skip, gate, step_bias = inputs
    if rate.is_complex() or into.dim() < 4 or out_of.dim() < 4:
        raise not_simulated("a selective scan that is complex or does not vary with time")
    step = step.float() if step_bias is None else step + step_bias[:, None]
    step = softplus(step) if has_softplus else step
    into, out_of = (t.repeat_interleave(x.shape[1] // t.shape[1], 1) for t in (into, out_of))
    state, outputs = torch.zeros(into.shape[:3]), []
    for time in range(x.shape[2]):
        now = step[..., time, None]
        state = state * (now * rate).exp() + now * into[..., time] * x[..., time, None]
        outputs.append((state * out_of[..., time]).sum(-1))
    out = torch.stack(outputs, -1) + (0 if skip is None else skip[:, None] * x)
    gated = out if gate is None else out * silu(gate.float())
    return out.to(x.dtype), gated.to(x.dtype), state


@_scan
def selective_scan_fwd(*arguments: Any) -> Any:
    *inputs, has_softplus = arguments
    out, gated, state = _scanned(inputs, has_softplus)
    states = state.repeat_interleave(2, -1)[:, :, None]
    return [out, states] if inputs[6] is None else [out, states, gated]


@_scan
def selective_scan_bwd(*arguments: Any) -> Any:
    *inputs, upstream, _states, _out, of_gate, has_softplus, wants_output = arguments
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        _, gated, _ = _scanned(leaves, has_softplus)
        gated.backward(upstream)
    gradients = [None if leaf is None else leaf.grad for leaf in leaves]
    found = gradients.pop(6)
    if found is not None:
        gradients.append(_into(of_gate, found, found))
    return [*gradients, gated.detach()] if wants_output else gradients


CAUSAL_CONV1D = {"causal_conv1d_fwd": causal_conv1d_fwd, "causal_conv1d_bwd": causal_conv1d_bwd}
SELECTIVE_SCAN = {"fwd": selective_scan_fwd, "bwd": selective_scan_bwd}
