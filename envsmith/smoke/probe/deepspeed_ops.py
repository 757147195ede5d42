"""DeepSpeed's prebuilt Adam operators, against torch's own AdamW."""

from __future__ import annotations

import os

from .compare import compare_adamw
from .installed import installed_packages, owner_of
from .outcome import CheckFailedError, Outcome, Problem, passed, skipped
from .plan import Plan
from .zero import import_deepspeed

# Odd, so that both the vector loop and its remainder run.
_SIZE = 4099


def check(plan: Plan) -> Outcome:
    if not plan.on_gpu:
        os.environ["DS_ACCELERATOR"] = "cuda"  # As it would choose on the target.
    import_deepspeed()
    from deepspeed import git_version_info
    from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam

    # Releases that record none take prebuilt operators on any accelerator.
    recorded = getattr(git_version_info, "accelerator_name", "cuda")
    if recorded != "cuda":
        raise _ignored(f"were recorded for its {recorded} accelerator")
    optimizer = compare_adamw(DeepSpeedCPUAdam, _SIZE, 1e-3, "deepspeed", "cpu")
    if owner_of(optimizer.ds_opt_adam.__file__) != "deepspeed":
        raise _ignored("were compiled again")
    result = "the prebuilt CPU Adam matches torch's AdamW"
    if not any(
        "fused_adam_op" in file.name for file in installed_packages()["deepspeed"].libraries
    ):
        return passed(result)
    if not plan.on_gpu:
        return skipped(f"fused Adam needs a GPU; {result}")
    compare_adamw(FusedAdam, _SIZE, 1e-3, "deepspeed", "cuda")
    return passed(f"{result}, as does fused Adam")


def _ignored(why: str) -> CheckFailedError:
    message = f"DeepSpeed's prebuilt operators {why}, so a job on a GPU would need a compiler"
    return CheckFailedError(Problem(message, "ops-ignored", packages=["deepspeed"]))
