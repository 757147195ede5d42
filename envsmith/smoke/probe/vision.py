"""torchvision's compiled operators, which can load into the wrong torch and still not work."""

from __future__ import annotations

import torch
import torchvision

from .compare import wrong_result
from .outcome import Outcome, passed
from .plan import Plan


def check(plan: Plan) -> Outcome:
    # The first two boxes overlap almost wholly, so only the better of them is kept.
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30]], device=plan.device)
    scores = torch.tensor([0.8, 0.9, 0.7], device=plan.device)
    kept = torchvision.ops.nms(boxes, scores, 0.5).tolist()
    if kept != [1, 2]:
        raise wrong_result(f"nms kept boxes {kept} instead of [1, 2]", "torchvision")
    return passed(f"nms is right on the {plan.place}")
