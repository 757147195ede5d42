"""What the probe is asked to prove, and the checks that prove it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

# Sets the probe's lines apart from whatever a sitecustomize prints.
LINE_PREFIX = "envsmith-probe "
# For an environment that has no lock.
_USUAL_GPU = {"A100": 80}


@dataclass(frozen=True)
class Plan:
    # By name. Capabilities are written as in sm_80: major * 10 + minor.
    target_gpus: dict[str, int] = field(default_factory=dict)
    # For each capability, the oldest driver that suits the lock, and why.
    driver_floors: dict[str, list[str]] = field(default_factory=dict)
    # For environments with no lock: the oldest driver that runs each CUDA major.
    driver_by_cuda_major: dict[str, str] = field(default_factory=dict)
    time_limit: float = 300
    # The packages that must import, where they are installed.
    stack: list[str] = field(default_factory=list)
    # Whether the lock asked for DeepSpeed's operators, or for the compiler that builds them.
    expects_deepspeed_ops: bool = False
    # The GPUs that the driver check found usable. Empty until then, and on a CPU.
    gpu_capabilities: list[int] = field(default_factory=list)
    # The name of that GPU, if it is a simulated one.
    simulated: str | None = None

    @property
    def target_capabilities(self) -> list[int]:
        return sorted(set(self.target_gpus.values()))

    @property
    def gpus_to_rehearse(self) -> dict[str, int]:
        return self.target_gpus or _USUAL_GPU

    @property
    def on_gpu(self) -> bool:
        """Real or simulated."""
        return bool(self.gpu_capabilities)

    @property
    def has_bfloat16(self) -> bool:
        return self.on_gpu and self.gpu_capabilities[0] >= 80

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def place(self) -> str:
        return "simulated GPU" if self.simulated else "GPU" if self.on_gpu else "CPU"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        return cls(**json.loads(text))


@dataclass(frozen=True)
class Check:
    name: str
    entry_point: str
    # Modules without which there is nothing to check.
    uses: tuple[str, ...] = ()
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
    # Few jobs need what it checks, so it may end in a warning, and the GPU is still proved.
    may_skip: bool = False
    # The release of CHECKS that added it. Reports of earlier releases hold without it.
    since: int = 1


def _job(name: str, entry_point: str, *uses: str, **options: object) -> Check:
    """A check of what training jobs do."""
    return Check(name, entry_point, uses, first_gpu_only=True, is_simulated=True, **options)  # type: ignore[arg-type]


def _gpu_job(name: str, entry_point: str, *uses: str, **options: object) -> Check:
    return _job(name, entry_point, *uses, optional=True, needs_gpu=True, **options)


# Causes come before their effects, so the first failure is the one to mend.
CHECKS = (
    Check("packages", "packages:check", needs_working_torch=False),
    Check("driver", "driver:check", needs_working_torch=False),
    Check("torch", "torch_build:check", needs_working_torch=False),
    Check("numpy", "torch_build:check_numpy", ("numpy",)),
    Check("extensions", "extensions:check"),
    _gpu_job("imports", "imports:check", may_skip=True, since=2),
    Check("cublas", "cublas:check"),
    Check("triton-compile", "triton_jit:check_compile", ("triton",)),
    Check("triton-launcher", "triton_jit:check_launcher", ("triton",)),
    Check("triton-run", "triton_jit:check_run", ("triton",)),
    # flash-attn-4 installs a folder of the same name.
    _job("flash-attn", "attention:check_flash_attn", "flash_attn", only_with="*_interface.py"),
    _job("xformers", "attention:check_xformers", "xformers", optional=True),
    Check("torchvision", "vision:check", ("torchvision",), optional=True),
    _job("bitsandbytes", "quantization:check", "bitsandbytes"),
    _gpu_job(
        "bitsandbytes-int8", "quantization:check_int8", "bitsandbytes", may_skip=True, since=2
    ),
    _gpu_job("bitsandbytes-adam", "quantization:check_optimizers", "bitsandbytes", since=2),
    _job("deepspeed", "zero:check", "deepspeed"),
    _job(
        "deepspeed-ops",
        "deepspeed_ops:check",
        "deepspeed",
        optional=True,
        only_with="ops/adam/cpu_adam_op*.so",
    ),
    _gpu_job("deepspeed-adamw", "zero:check_adamw", "deepspeed", may_skip=True, since=2),
    _gpu_job("deepspeed-offload", "zero:check_offload", "deepspeed", may_skip=True, since=2),
    Check("nccl", "collectives:check"),
    _job("finetune", "finetune:check", "transformers", "peft"),
)
# Each report records it, and a new check takes the next number.
CHECKS_RELEASE = max(check.since for check in CHECKS)
