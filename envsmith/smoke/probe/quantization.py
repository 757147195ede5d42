"""bitsandbytes' 4-bit round trip."""

from __future__ import annotations

import torch

from .compare import require_close, wrong_result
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
    torch.manual_seed(0)
    dtype = torch.float16 if plan.on_gpu else torch.float32
    weights = torch.randn(128, 256).to(plan.device, dtype)
    packed, state = bitsandbytes.functional.quantize_4bit(weights, quant_type="nf4")
    if packed.numel() * packed.element_size() * 2 != weights.numel():
        raise wrong_result("quantised weights do not take 4 bits each", "bitsandbytes")
    restored = bitsandbytes.functional.dequantize_4bit(packed, state, quant_type="nf4")
    error = require_close("a 4-bit round trip", restored, weights, _NF4_TOLERANCE, "bitsandbytes")

    inputs = torch.randn(8, 256).to(plan.device, dtype).requires_grad_()
    product = bitsandbytes.matmul_4bit(inputs, packed.t(), state)
    expected = inputs.detach().cpu().double() @ restored.cpu().double().T
    require_close("a 4-bit matrix product", product, expected, 2e-2, "bitsandbytes")
    if not plan.on_gpu:
        return skipped("its CUDA kernels need a GPU; the round trip is right in its CPU code")
    return passed(f"an NF4 round trip loses {error:.0%}, as it should, and multiplies correctly")
