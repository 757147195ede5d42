"""DeepSpeed's ZeRO steps, against the same steps in plain torch."""

from __future__ import annotations

import copy
import os
import subprocess
import traceback
from dataclasses import replace
from typing import Any

import torch
from torch.utils import cpp_extension

from .collectives import join_group
from .compare import require_close
from .failures import gap_or_problem
from .installed import installed_packages, numbers
from .outcome import Outcome, Problem, failed, passed, skipped
from .plan import Plan

_LEARNING_RATE = 0.1
_BATCH_SIZE = 8
_ADAMW = {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.01}


def check(plan: Plan) -> Outcome:
    deepspeed = import_deepspeed()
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
    precisions = list(dict.fromkeys(["fp32", _usual_precision(plan)]))
    for stage in stages:
        for precision in precisions:
            _compare_step(deepspeed, {"stage": stage}, precision, plan.device, is_adamw=False)
    result = f"a step matches plain torch under {' and '.join(f'ZeRO-{s}' for s in stages)}"
    if not plan.on_gpu:
        return skipped(f"its CUDA accelerator needs a GPU; on the CPU {result}")
    return passed(f"{result}, in {' and '.join(precisions)}")


def check_adamw(plan: Plan) -> Outcome:
    return _with_own_optimizer(plan, 'an "optimizer" block', "fused_adam_op", {})


def check_offload(plan: Plan) -> Outcome:
    offload = {"offload_optimizer": {"device": "cpu", "pin_memory": True}}
    return _with_own_optimizer(plan, "offload", "cpu_adam_op", offload)


def _with_own_optimizer(plan: Plan, feature: str, operator: str, zero: dict[str, Any]) -> Outcome:
    """DeepSpeed's optimizers are compiled at their first use, unless they were prebuilt."""
    is_prebuilt = any(operator in file.name for file in installed_packages()["deepspeed"].libraries)
    if not is_prebuilt and not _has_fitting_nvcc():
        message = (
            "DeepSpeed compiles its optimizers when a job starts, and there is no nvcc for CUDA "
            f'{torch.version.cuda}: a config with an "optimizer" block fails, and one with '
            "offload may"
        )
        return _without_operator(plan, Problem(message))
    deepspeed, precision = import_deepspeed(), _usual_precision(plan)
    join_group(plan.device, 0, 1, "zero")
    try:
        for stage in (2, 3):
            _compare_step(
                deepspeed, {"stage": stage, **zero}, precision, plan.device, is_adamw=True
            )
    except Exception as error:
        problem = gap_or_problem(error, plan)
        if problem.severity != "error" or not _was_building(error):
            raise
        message = (
            f"a DeepSpeed config with {feature} cannot compile its operator: {problem.message}"
        )
        return _without_operator(plan, replace(problem, message=message))
    return passed(f"with {feature}, AdamW in {precision} matches torch's under ZeRO-2 and ZeRO-3")


def _without_operator(plan: Plan, problem: Problem) -> Outcome:
    problem = replace(problem, cause="ops-missing", packages=["deepspeed"])
    if plan.expects_deepspeed_ops:
        return failed(problem)
    why = "its operator is not prebuilt, and was not compiled"
    return skipped(why, replace(problem, severity="warning"))


def _has_fitting_nvcc() -> bool:
    try:
        command = [f"{cpp_extension.CUDA_HOME}/bin/nvcc", "--version"]
        banner = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return False
    return f"release {numbers(torch.version.cuda)[0]}." in banner


def _was_building(error: BaseException) -> bool:
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return any("op_builder" in line and "in jit_load" in line for line in lines)


def import_deepspeed() -> Any:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    import deepspeed

    return deepspeed


def _usual_precision(plan: Plan) -> str:
    """DeepSpeed refuses fp16 before sm_70."""
    if plan.has_bfloat16:
        return "bf16"
    return "fp16" if plan.on_gpu and plan.gpu_capabilities[0] >= 70 else "fp32"


def _compare_step(
    deepspeed: Any, zero: dict[str, Any], precision: str, device: str, *, is_adamw: bool
) -> None:
    torch.manual_seed(0)
    dtype = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[precision]
    layers = (torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    model = torch.nn.Sequential(*layers).to(dtype).float()
    reference = copy.deepcopy(model)
    inputs, targets = torch.randn(_BATCH_SIZE, 16).to(dtype).float(), torch.randn(_BATCH_SIZE, 4)
    before = reference(inputs).detach()
    torch.nn.functional.mse_loss(reference(inputs), targets).backward()

    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": _BATCH_SIZE,
        "gradient_clipping": 0.0,
        "zero_allow_untested_optimizer": True,
        # The default buckets take gigabytes.
        "zero_optimization": {**zero, "reduce_bucket_size": 4096, "allgather_bucket_size": 4096},
        "bf16": {"enabled": precision == "bf16"},
        # From the default scale, the first steps overflow and are skipped.
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": 4},
    }
    if is_adamw:
        torch.optim.AdamW(reference.parameters(), **_ADAMW).step()
        config["optimizer"] = {"type": "AdamW", "params": dict(_ADAMW)}
        given = {"model_parameters": model.parameters()}
    else:
        torch.optim.SGD(reference.parameters(), _LEARNING_RATE).step()
        given = {"optimizer": torch.optim.SGD(model.parameters(), _LEARNING_RATE)}
    engine, *_ = deepspeed.initialize(model=model, config=config, **given)

    inputs_there = inputs.to(device, dtype)
    engine.backward(torch.nn.functional.mse_loss(engine(inputs_there).float(), targets.to(device)))
    engine.step()
    with torch.no_grad():
        change, expected = engine(inputs_there).cpu().float() - before, reference(inputs) - before
    what = f"the effect of a ZeRO-{zero['stage']} step in {precision}"
    require_close(what, change, expected, 2e-2 if precision == "fp32" else 0.1, "deepspeed")
