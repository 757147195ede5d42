"""NCCL's collectives over gloo, which lacks some of them and some of their types."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

import torch
import torch.distributed

from .device import FakeObject, answer
from .gaps import pass_on
from .tensors import kernel

_collective = kernel("NCCL's collectives are done over gloo")
_REDUCTIONS = {"SUM": torch.sum, "AVG": torch.mean, "MAX": torch.amax, "MIN": torch.amin}


def _over_gloo(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def make(*arguments: Any, **options: Any) -> Any:
        call = pass_on(inspect.signature(make_group).bind, *arguments, **options)
        call.arguments["backend"] = "gloo"
        for nccl_only in ("device_id", "pg_options"):
            call.arguments.pop(nccl_only, None)
        return pass_on(make_group, *call.args, **call.kwargs)

    return make


def _from_every_rank(tensor: Any, group: Any) -> Any:
    """One row a rank. They travel as bytes, so any dtype goes."""
    group = group or torch.distributed.group.WORLD
    mine = tensor.detach().reshape(-1).clone().view(torch.uint8)
    everyone = [torch.empty_like(mine) for _ in range(group.size())]
    with torch.utils._mode_utils.no_dispatch():
        group.allgather([everyone], [mine]).wait()
    return torch.stack([row.view(tensor.dtype) for row in everyone])


def _reduced(tensor: Any, op: Any, group: Any) -> Any:
    kinds = torch.distributed.ReduceOp
    [name] = ["SUM"] if op is None else [n for n in _REDUCTIONS if op == getattr(kinds, n)]
    rows = _from_every_rank(tensor, group)
    return _REDUCTIONS[name](rows.double() if rows.is_floating_point() else rows, 0)


def _delivered(target: Any, values: Any, async_op: bool) -> Any:
    target.data.copy_(values.reshape(target.shape))
    return FakeObject(wait=answer(True), is_completed=answer(True)) if async_op else None


@_collective
def all_reduce(tensor: Any, op: Any = None, group: Any = None, async_op: bool = False) -> Any:
    return _delivered(tensor, _reduced(tensor, op, group), async_op)


@_collective
def reduce(tensor: Any, dst: int, op: Any = None, group: Any = None, async_op: bool = False) -> Any:
    total = _reduced(tensor, op, group)
    return _delivered(tensor, total if torch.distributed.get_rank() == dst else tensor, async_op)


@_collective
def broadcast(tensor: Any, src: int, group: Any = None, async_op: bool = False) -> Any:
    row = torch.distributed.get_group_rank(group, src) if group else src
    return _delivered(tensor, _from_every_rank(tensor, group)[row], async_op)


@_collective
def all_gather(tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False) -> Any:
    rows = _from_every_rank(tensor, group)
    return [_delivered(target, row, async_op) for target, row in zip(tensor_list, rows)][-1]


@_collective
def all_gather_into_tensor(
    output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
) -> Any:
    return _delivered(output_tensor, _from_every_rank(input_tensor, group), async_op)


@_collective
def reduce_scatter_tensor(
    output: Any,
    input: Any,  # noqa: A002 - callers use torch's name for it.
    op: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    shares = _reduced(input, op, group).view(-1, output.numel())
    return _delivered(output, shares[torch.distributed.get_rank(group)], async_op)


@_collective
def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Any:
    return all_reduce(torch.zeros(1), None, group, async_op)


_COLLECTIVES = (
    *(all_reduce, reduce, broadcast, barrier),
    *(all_gather, all_gather_into_tensor, reduce_scatter_tensor),
)
# gloo once lacked these, and torch's older names for them look them up in distributed_c10d.
_INNER = {
    function.__name__: function for function in (all_gather_into_tensor, reduce_scatter_tensor)
}
_torchs_own: dict[str, Any] = {}


def install() -> None:
    if not torch.distributed.is_available():
        return
    replacements = {
        **{function.__name__: function for function in _COLLECTIVES},
        "init_process_group": _over_gloo(torch.distributed.init_process_group),
        "new_group": _over_gloo(torch.distributed.new_group),
        "get_backend": answer("nccl"),
    }
    _torchs_own.update({name: getattr(torch.distributed, name) for name in replacements})
    vars(torch.distributed).update(replacements)
    vars(torch.distributed.distributed_c10d).update(_INNER)


def remove() -> None:
    vars(torch.distributed).update(_torchs_own)
    vars(torch.distributed.distributed_c10d).update({name: _torchs_own[name] for name in _INNER})
