"""What the probe is asked to test, and the checks that test it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Sequence

# Sets the probe's lines apart from whatever a sitecustomize prints.
LINE_PREFIX = "envsmith-probe "
# For an environment that has no lock.
_USUAL_GPU = {"A100": 80}


@dataclass(frozen=True)
class Check:
    """One check of the smoke test, and when it runs."""

    name: str
    # MODULE:FUNCTION in this package. Without one, the check is that `uses` can be imported.
    entry_point: str | None
    # The modules that it needs. Of a package's own, only the first decides whether it runs.
    uses: Sequence[str] = ()
    # The package whose profile has this check.
    package: str | None = None
    # A file that its first module's folder must have too.
    only_with: str | None = None
    # Left out of the report, not skipped, when those are absent.
    optional: bool = False
    needs_working_torch: bool = True
    # Trainer and DeepSpeed would otherwise spread a one-process job over every GPU.
    first_gpu_only: bool = False
    # Whether it is run again on each simulated GPU, where there is no real one.
    is_simulated: bool = False
    # Run only on a GPU, real or simulated.
    needs_gpu: bool = False
    # Few jobs need what it checks, so it may end in a warning, and the GPU still counts as tested.
    may_skip: bool = False
    # The release of the list of checks that added it. Reports of earlier releases hold without it.
    since: int = 1
    # Evidence needs it only if the lock asked for the package's compiled operators.
    needs_ops: bool = False

    @property
    def runs_a_trainer(self) -> bool:
        return str(self.entry_point).startswith("trainers:")

    @property
    def required_modules(self) -> Sequence[str]:
        return self.uses[:1] if self.package else self.uses


# Causes come before their effects, so the first failure is the one to fix.
_BEFORE_PACKAGES = (
    Check("packages", "packages:check", needs_working_torch=False),
    Check("driver", "driver:check", needs_working_torch=False),
    Check("torch", "torch_build:check", needs_working_torch=False),
    Check("numpy", "torch_build:check_numpy", ("numpy",)),
    Check("extensions", "extensions:check"),
    Check(
        "imports",
        "imports:check",
        optional=True,
        first_gpu_only=True,
        is_simulated=True,
        needs_gpu=True,
        may_skip=True,
        since=2,
    ),
    Check("cublas", "cublas:check"),
    Check("triton-compile", "triton_jit:check_compile", ("triton",)),
    Check("triton-launcher", "triton_jit:check_launcher", ("triton",)),
    Check("triton-run", "triton_jit:check_run", ("triton",)),
)
FINETUNE = Check(
    "finetune", "finetune:check", ("transformers", "peft"), first_gpu_only=True, is_simulated=True
)
_AFTER_PACKAGES = (Check("nccl", "collectives:check"), FINETUNE)


@dataclass(frozen=True)
class Plan:
    """All that envsmith tells the probe, and what the driver check adds to it."""

    # By name. Capabilities are written as in sm_80: major * 10 + minor.
    target_gpus: dict[str, int] = field(default_factory=dict)
    # For each capability, the oldest driver that suits the lock, and why.
    min_drivers: dict[str, list[str]] = field(default_factory=dict)
    # For environments with no lock: the oldest driver that runs each CUDA major.
    driver_by_cuda_major: dict[str, str] = field(default_factory=dict)
    time_limit: float = 300
    # The packages that must import, where they are installed.
    stack: list[str] = field(default_factory=list)
    # What --with named, and what requirements files list. Each is NAME or NAME[EXTRAS].
    named: list[str] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)
    # Whether the lock asked for DeepSpeed's operators, or for the compiler that builds them.
    expects_deepspeed_ops: bool = False
    # matrices/packages.yaml explains these four. Versions are lists of numbers.
    package_checks: list[Check] = field(default_factory=list)
    lazy_modules: dict[str, list[str]] = field(default_factory=dict)
    cuda_fallback_since: dict[str, list[int]] = field(default_factory=dict)
    # For each package: a capability, and the versions since which and before which it is needed.
    oldest_gpus: dict[str, list[tuple[int, list[int], list[int]]]] = field(default_factory=dict)
    # The release of the list of checks. Each report records it.
    checks_release: int = 1
    # The GPUs that the driver check found usable. Empty until then, and on a CPU.
    gpu_capabilities: list[int] = field(default_factory=list)
    # The name of that GPU, if it is a simulated one.
    simulated: str | None = None

    @property
    def checks(self) -> list[Check]:
        return [*_BEFORE_PACKAGES, *self.package_checks, *_AFTER_PACKAGES]

    def oldest_gpu(self, package: str, version: list[int]) -> int:
        """Return the lowest capability that this release runs on, or 0 if none is known."""
        needed = [
            capability
            for capability, since, before in self.oldest_gpus.get(package, ())
            if version >= since and (not before or version < before)
        ]
        return max(needed, default=0)

    @property
    def target_capabilities(self) -> list[int]:
        return sorted(set(self.target_gpus.values()))

    @property
    def gpus_to_simulate(self) -> dict[str, int]:
        return self.target_gpus or _USUAL_GPU

    @property
    def on_gpu(self) -> bool:
        """A simulated GPU counts too."""
        return bool(self.gpu_capabilities)

    @property
    def has_bfloat16(self) -> bool:
        return self.on_gpu and self.gpu_capabilities[0] >= 80

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def place(self) -> str:
        if self.simulated:
            return "simulated GPU"
        return "GPU" if self.on_gpu else "CPU"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        fields = json.loads(text)
        fields["package_checks"] = [Check(**check) for check in fields["package_checks"]]
        return cls(**fields)
