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
    # Run only on a GPU, real or simulated. Evidence holds without it, as older reports lack it.
    is_extra: bool = False


def _job(name: str, entry_point: str, *uses: str, **options: object) -> Check:
    """A check of what training jobs do."""
    return Check(name, entry_point, uses, first_gpu_only=True, is_simulated=True, **options)  # type: ignore[arg-type]


def _extra(name: str, entry_point: str, *uses: str) -> Check:
    return _job(name, entry_point, *uses, optional=True, is_extra=True)


# Causes come before their effects, so the first failure is the one to mend.
CHECKS = (
    Check("packages", "packages:check", needs_working_torch=False),
    Check("driver", "driver:check", needs_working_torch=False),
    Check("torch", "torch_build:check", needs_working_torch=False),
    Check("numpy", "torch_build:check_numpy", ("numpy",)),
    Check("extensions", "extensions:check"),
    _extra("imports", "imports:check"),
    Check("cublas", "cublas:check"),
    Check("triton-compile", "triton_jit:check_compile", ("triton",)),
    Check("triton-launcher", "triton_jit:check_launcher", ("triton",)),
    Check("triton-run", "triton_jit:check_run", ("triton",)),
    # flash-attn-4 installs a folder of the same name.
    _job("flash-attn", "attention:check_flash_attn", "flash_attn", only_with="*_interface.py"),
    _job("xformers", "attention:check_xformers", "xformers", optional=True),
    Check("torchvision", "vision:check", ("torchvision",), optional=True),
    _job("bitsandbytes", "quantization:check", "bitsandbytes"),
    _extra("bitsandbytes-int8", "quantization:check_int8", "bitsandbytes"),
    _extra("bitsandbytes-adam", "quantization:check_optimizers", "bitsandbytes"),
    _job("deepspeed", "zero:check", "deepspeed"),
    _job(
        "deepspeed-ops",
        "deepspeed_ops:check",
        "deepspeed",
        optional=True,
        only_with="ops/adam/cpu_adam_op*.so",
    ),
    _extra("deepspeed-adamw", "zero:check_adamw", "deepspeed"),
    _extra("deepspeed-offload", "zero:check_offload", "deepspeed"),
    Check("nccl", "collectives:check"),
    _job("finetune", "finetune:check", "transformers", "peft"),
)
