"""Compare a result with its reference."""

from __future__ import annotations

from typing import Any

import torch

from .outcome import CheckFailedError, Problem

_ADAMW: dict[str, Any] = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.01}


def relative_error(actual: Any, expected: Any) -> float:
    actual, expected = (tensor.detach().cpu().double() for tensor in (actual, expected))
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual - expected).norm() / expected.norm())


def require_close(what: str, actual: Any, expected: Any, tolerance: float, package: str) -> float:
    error = relative_error(actual, expected)
    if not error <= tolerance:  # Written this way round so that NaN fails.
        message = f"{what} is off by {error:.2g} of its reference; {tolerance:g} is allowed"
        raise wrong_result(message, package)
    return error


def compare_adamw(
    kind: Any, size: int, tolerance: float, package: str, device: str, dtype: Any = None
) -> Any:
    """Compare three steps of another AdamW with torch's, and return that optimizer."""
    torch.manual_seed(0)
    start = torch.randn(size).to(dtype).float()
    theirs = torch.nn.Parameter(start.to(device, dtype, copy=True))
    reference = torch.nn.Parameter(start.clone())
    optimizers = kind([theirs], **_ADAMW), torch.optim.AdamW([reference], **_ADAMW)
    for _ in range(3):
        reference.grad = torch.randn(size)
        theirs.grad = reference.grad.to(device, dtype, copy=True)
        for optimizer in optimizers:
            optimizer.step()
    what = f"the effect of {kind.__name__}"
    require_close(what, theirs.cpu().float() - start, reference - start, tolerance, package)
    return optimizers[0]


def wrong_result(message: str, package: str) -> CheckFailedError:
    return CheckFailedError(Problem(message, "wrong-result", packages=[package]))
