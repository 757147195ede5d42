"""A DeepSpeed ZeRO step, against the same step in plain torch."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch

from .collectives import join_group
from .compare import require_close
from .installed import numbers
from .outcome import Outcome, passed, skipped
from .plan import Plan

_LEARNING_RATE = 0.1
_BATCH_SIZE = 8


def check(plan: Plan) -> Outcome:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    import deepspeed

    accelerator = deepspeed.accelerator.get_accelerator().device_name()
    if accelerator != plan.device and not plan.on_gpu:
        return skipped(f"DeepSpeed {deepspeed.__version__} imports, but can step only on a GPU")
    if accelerator != plan.device:
        raise RuntimeError(f"DeepSpeed chose its {accelerator} accelerator although there is a GPU")
    if not plan.on_gpu:
        # Only the CPU accelerator has this operator, and it takes minutes to compile.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    join_group(plan.device, 0, 1, "zero")

    # gloo lacks the collective that stage 3 needs in older versions of torch.
    stages = [2, 3] if plan.on_gpu or numbers(torch.__version__) >= (2, 3) else [2]
    for stage in stages:
        _compare_step(deepspeed, stage, plan.device)
    result = f"a step matches plain torch under {' and '.join(f'ZeRO-{s}' for s in stages)}"
    if not plan.on_gpu:
        return skipped(f"its CUDA accelerator needs a GPU; on the CPU {result}")
    return passed(result)


def _compare_step(deepspeed: Any, stage: int, device: str) -> None:
    torch.manual_seed(0)
    layers = (torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    model = torch.nn.Sequential(*layers)
    reference = copy.deepcopy(model)
    inputs, targets = torch.randn(_BATCH_SIZE, 16), torch.randn(_BATCH_SIZE, 4)
    before = reference(inputs).detach()
    torch.nn.functional.mse_loss(reference(inputs), targets).backward()
    torch.optim.SGD(reference.parameters(), _LEARNING_RATE).step()

    # torch's own optimizer: DeepSpeed's fused ones would be compiled here, with nvcc.
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), _LEARNING_RATE),
        config={
            "train_micro_batch_size_per_gpu": _BATCH_SIZE,
            "gradient_clipping": 0.0,
            "zero_allow_untested_optimizer": True,
            # The default buckets take gigabytes.
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": 4096,
                "allgather_bucket_size": 4096,
            },
        },
    )
    inputs_there = inputs.to(device)
    engine.backward(torch.nn.functional.mse_loss(engine(inputs_there), targets.to(device)))
    engine.step()
    with torch.no_grad():
        change, expected = engine(inputs_there).cpu() - before, reference(inputs) - before
    require_close(f"the effect of a ZeRO-{stage} step", change, expected, 2e-2, "deepspeed")
