"""Adam in plain torch, and DeepSpeed's fused kernel in terms of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .tensors import kernel


@dataclass(frozen=True)
class AdamStep:
    """The settings of one step of Adam or AdamW."""

    number: int
    learning_rate: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    decays_apart: bool = True
    corrects_bias: bool = True

    def take(self, parameter: Any, gradient: Any, mean: Any, variance: Any) -> None:
        """Changes all but the gradient in place."""
        weights, gradient = parameter.float(), gradient.float()
        decay = self.weight_decay * weights
        if not self.decays_apart:
            gradient, decay = gradient + decay, 0
        first = self.beta1 * mean.float() + (1 - self.beta1) * gradient
        second = self.beta2 * variance.float() + (1 - self.beta2) * gradient**2
        mean.copy_(first)
        variance.copy_(second)
        if self.corrects_bias:
            first = first / (1 - self.beta1**self.number)
            second = second / (1 - self.beta2**self.number)
        change = first / (second.sqrt() + self.epsilon) + decay
        parameter.copy_(weights - self.learning_rate * change)


@kernel("DeepSpeed's fused Adam kernel is plain torch")
def multi_tensor_adam(_chunk: int, _overflow: Any, tensors: Any, *settings: Any) -> None:
    rate, beta1, beta2, epsilon, number, is_adamw, corrects_bias, decay = settings
    step = AdamStep(int(number), rate, beta1, beta2, epsilon, decay, is_adamw, corrects_bias)
    for gradient, parameter, mean, variance in zip(*tensors):
        step.take(parameter.data, gradient, mean, variance)


FUSED_ADAM = {"multi_tensor_adam": multi_tensor_adam}
