"""Compare a result with its reference."""

from __future__ import annotations

from typing import Any

from .outcome import CheckFailedError, Problem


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


def wrong_result(message: str, package: str) -> CheckFailedError:
    return CheckFailedError(Problem(message, "wrong-result", packages=[package]))
