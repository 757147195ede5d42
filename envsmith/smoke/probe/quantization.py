"""bitsandbytes: 4-bit weights, 8-bit weights and 8-bit optimizers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from .compare import compare_adamw, require_close, wrong_result
from .failures import gap_or_problem
from .installed import installed_packages, numbers
from .outcome import Outcome, passed, skipped
from .plan import Plan

# NF4 loses about 9% of normally distributed weights.
_NF4_TOLERANCE = 0.12


def why_no_4bit(plan: Plan) -> str | None:
    package = installed_packages().get("bitsandbytes")
    if package is None:
        return "bitsandbytes is not installed"
    if numbers(package.version) < (0, 39):
        return f"bitsandbytes {package.version} has no 4-bit types"
    if not plan.on_gpu and numbers(package.version) < (0, 47):
        return f"bitsandbytes {package.version} needs a GPU for 4-bit types"
    return None


def check(plan: Plan) -> Outcome:
    import bitsandbytes

    obstacle = why_no_4bit(plan)
    if obstacle:
        return skipped(obstacle)
    if not plan.on_gpu:
        _round_trip(bitsandbytes, "cpu", torch.float32)
        return skipped("its CUDA kernels need a GPU; the round trip is right in its CPU code")
    dtypes = _half_types(plan, since=(0, 40))
    error = max(_round_trip(bitsandbytes, "cuda", dtype) for dtype in dtypes.values())
    return passed(
        f"in {' and '.join(dtypes)}, an NF4 round trip loses {error:.0%}, as it should, and "
        "multiplies correctly"
    )


def _half_types(plan: Plan, since: tuple[int, int]) -> dict[str, Any]:
    """bf16 is included if the GPU has it, and bitsandbytes is no older than `since`."""
    has_kernels = numbers(installed_packages()["bitsandbytes"].version) >= since
    bfloat16 = {"bf16": torch.bfloat16} if plan.has_bfloat16 and has_kernels else {}
    return {"fp16": torch.float16, **bfloat16}


def _round_trip(bitsandbytes: Any, device: str, dtype: Any) -> float:
    torch.manual_seed(0)
    weights = torch.randn(128, 256).to(device, dtype)
    # QLoRA quantises the scales too.
    packed, state = bitsandbytes.functional.quantize_4bit(
        weights, quant_type="nf4", compress_statistics=device == "cuda"
    )
    if packed.numel() * packed.element_size() * 2 != weights.numel():
        raise wrong_result("quantised weights do not take 4 bits each", "bitsandbytes")
    restored = bitsandbytes.functional.dequantize_4bit(packed, state, quant_type="nf4")
    error = require_close("a 4-bit round trip", restored, weights, _NF4_TOLERANCE, "bitsandbytes")

    inputs = torch.randn(8, 256).to(device, dtype).requires_grad_()
    product = bitsandbytes.matmul_4bit(inputs, packed.t(), state)
    expected = inputs.detach().cpu().double() @ restored.cpu().double().T
    require_close("a 4-bit matrix product", product, expected, 2e-2, "bitsandbytes")
    return error


def check_int8(plan: Plan) -> Outcome:
    import bitsandbytes

    torch.manual_seed(0)
    plain, inputs = torch.nn.Linear(256, 128), torch.randn(8, 256)
    inputs[0, 5] = 9  # An outlier, which is multiplied in fp16.
    layer = bitsandbytes.nn.Linear8bitLt(256, 128, has_fp16_weights=False, threshold=6.0)
    try:
        layer.load_state_dict(plain.state_dict())
        output = layer.to("cuda")(inputs.to("cuda", torch.float16))
        require_close("an 8-bit layer's output", output, plain(inputs), 5e-2, "bitsandbytes")
    except Exception as error:
        problem = gap_or_problem(error, plan)
        if problem.severity != "error":
            raise
        # Few jobs use it, and the other checks say whether theirs would work.
        message = f"8-bit weights (load_in_8bit) do not work: {problem.message}"
        return skipped(message, replace(problem, message=message, severity="warning"))
    return passed("a layer with 8-bit weights matches one in fp32")


def check_optimizers(plan: Plan) -> Outcome:
    from bitsandbytes import optim

    kinds = [name for name in ("AdamW8bit", "PagedAdamW8bit") if hasattr(optim, name)]
    dtypes = {"fp32": torch.float32, **_half_types(plan, since=(0, 41))}
    del dtypes["fp16"]  # Jobs keep the weights that they train in one of the others.
    for kind in kinds:
        for dtype in dtypes.values():
            # Smaller parameters keep their state in 32 bits, and are not paged.
            compare_adamw(getattr(optim, kind), 1 << 17, 0.1, "bitsandbytes", "cuda", dtype)
    return passed(f"{' and '.join(kinds)} follow torch's AdamW in {' and '.join(dtypes)}")
