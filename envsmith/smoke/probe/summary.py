"""What a run's outcomes show, in the words that both envsmith and the exported probe end with."""

from __future__ import annotations

from typing import Iterable, Mapping

from .outcome import Outcome


def name_on(check: str, simulated: str | None) -> str:
    return f"{check} (simulated {simulated})" if simulated else check


def why_gpu_is_untested(outcomes: Mapping[str, Outcome]) -> str | None:
    """Say why the run does not count as a test of the GPU, apart from failed checks."""
    driver = outcomes.get("driver")
    if driver is None or driver.status == "skipped":
        return "this machine has no NVIDIA GPU" if driver else "the driver was not examined"
    if driver.status == "failed":
        return None
    # Libraries can be imitated from user space. The kernel's device node cannot.
    if not driver.facts["kernel_driver"]:
        return "the CUDA library in use has no kernel driver behind it"
    if "cublas" not in outcomes or outcomes["cublas"].status == "skipped":
        return "nothing was computed on it"
    return None


def why_nothing_was_trained(outcomes: Mapping[str, Outcome]) -> str | None:
    """A trainer can take its steps without the peft that the `finetune` check needs."""
    finetune = outcomes.get("finetune")
    if finetune is None or any("steps" in outcome.facts for outcome in outcomes.values()):
        return None
    return finetune.reason if finetune.status == "skipped" else None


def passed_on_cpu(gap: str, simulated: Iterable[str], not_simulated: Iterable[str]) -> str:
    gpus, missed = " and ".join(simulated), ", ".join(dict.fromkeys(not_simulated))
    if not gpus:
        return f"Passed on the CPU only; the GPU is unverified: {gap}."
    exceptions = f" (but for {missed})" if missed else ""
    return (
        f"Passed on the CPU and on a simulated {gpus}{exceptions}; "
        "the GPU is unverified: the driver, cuBLAS, the kernels and NCCL need a real one."
    )
