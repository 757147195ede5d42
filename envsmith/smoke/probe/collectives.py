"""An all-reduce across the visible GPUs, one process each."""

from __future__ import annotations

import os
from pathlib import Path

import torch
import torch.distributed
import torch.multiprocessing

from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan

_RANKS_ON_CPU = 2
_LOG_LINES = 20
# Large enough to go through NCCL's shared-memory buffers.
_ELEMENTS = 1 << 20


def join_group(device: str, rank: int, ranks: int, name: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(rank)
    # Meeting through a file needs no free port.
    torch.distributed.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        init_method=f"file://{Path(f'{name}.rendezvous').absolute()}",
        rank=rank,
        world_size=ranks,
    )


def check(plan: Plan) -> Outcome:
    if not torch.distributed.is_available() or not torch.distributed.is_nccl_available():
        return skipped("torch was built without NCCL")
    ranks = len(plan.gpu_capabilities) or _RANKS_ON_CPU
    os.environ.setdefault("NCCL_DEBUG", "WARN")  # Without it NCCL gives no reason.
    # CUDA does not survive a fork. Without it, a fork saves each rank importing torch.
    method = "spawn" if plan.on_gpu else "fork"
    try:
        torch.multiprocessing.start_processes(
            _all_reduce, (ranks, plan.device), ranks, start_method=method
        )
    except Exception as error:
        # The first line says only that a process failed.
        lines = [line for line in str(error).splitlines() if line.strip()]
        errors = [line for line in lines if "Error:" in line] or lines or [repr(error)]
        return failed(Problem(errors[-1].strip(), None, ["torch"], evidence=lines[-_LOG_LINES:]))
    expected = str(float(sum(range(1, ranks + 1))))
    sums = [Path(f"sum.{rank}").read_text() for rank in range(ranks)]
    if any(total != expected for total in sums):
        message = f"an all-reduce gave {sums} on its {ranks} ranks, not {expected}"
        return failed(Problem(message, "wrong-result", ["torch"]))
    if not plan.on_gpu:
        return skipped("NCCL needs a GPU; the same all-reduce is right over gloo")
    if ranks == 1:
        return passed("NCCL initialises and launches a kernel, but with one GPU no link was tried")
    return passed(f"an all-reduce is right on {ranks} GPUs")


def _all_reduce(rank: int, ranks: int, device: str) -> None:
    join_group(device, rank, ranks, "all-reduce")
    values = torch.full((_ELEMENTS,), float(rank + 1), device=device)
    torch.distributed.all_reduce(values)
    if ranks == 1:  # NCCL returns at once from a lone rank's sum, but scales its average.
        torch.distributed.all_reduce(values, torch.distributed.ReduceOp.AVG)
    Path(f"sum.{rank}").write_text(" ".join(map(str, values.cpu().unique().tolist())))
    torch.distributed.destroy_process_group()
