"""torch's questions to the driver, answered as the GPU would."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable

import torch

from .gaps import note_replacement

# No check depends on these, so they are an A100's whatever the GPU.
_SIZES = {
    "multi_processor_count": 108,
    "max_threads_per_multi_processor": 2048,
    "max_threads_per_block": 1024,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 48 << 10,
    "L2_cache_size": 40 << 20,
    "warp_size": 32,
    "clock_rate": 1_410_000,
    "memory_clock_rate": 1_215_000,
    "memory_bus_width": 5120,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
}
# The KiB of shared memory that a kernel may ask for, from CUDA's programming guide. Else 99.
_SHARED_MEMORY = {60: 48, 61: 48, 70: 96, 75: 64, 80: 163, 87: 163}
_SHARED_MEMORY.update(dict.fromkeys((90, 100, 101, 103, 107, 110), 227))
DEVICE = torch.device("cuda", 0)


def answer(value: Any = None) -> Callable[..., Any]:
    return lambda *_, **__: value


class FakeObject:
    """A fake object of the driver's. A missing attribute is raised here, so it counts as a gap."""

    def __init__(self, **answers: Any) -> None:
        self.__dict__.update(answers)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the simulated GPU has no {name}")


# Not a subclass of torch's own, whose constructor calls the driver.
_STREAM_BASES = [base for base in torch.cuda.Stream.__bases__ if base.__module__ != "torch._C"]


class Stream(FakeObject, *_STREAM_BASES):  # type: ignore[misc]
    """Work on the CPU is done when the call returns, so there is nothing to wait for."""

    device, device_index, device_type = DEVICE, 0, 1
    cuda_stream = stream_id = priority = 0
    wait_event = wait_stream = synchronize = __exit__ = answer()
    query, is_capturing = answer(True), answer(False)

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> Stream:
        return self

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def record_event(self, event: Any = None) -> Any:
        return event or torch.cuda.Event()


class _GeneratorKind(type(torch.Generator)):  # type: ignore[misc]
    """Random numbers for the simulated GPU come from the CPU's kind of generator."""

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


def set_count(count: int) -> None:
    """Say how many GPUs there are. Tensors still say that they are on the first."""
    torch._C._cuda_getDeviceCount = answer(count)
    vars(torch.cuda).update(
        _device_count_nvml=answer(count),
        _cached_device_count=None,
        default_generators=tuple(torch.Generator() for _ in range(count)),
    )
    with contextlib.suppress(AttributeError):
        torch.cuda.device_count.cache_clear()


def install(name: str, capability: int, memory: int) -> None:
    note_replacement("the driver's answers are made up, and tensors stay on the CPU")
    # Compiled graphs would hold Triton kernels.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    major, minor = divmod(capability, 10)
    properties = FakeObject(name=f"NVIDIA {name}", major=major, minor=minor, **_SIZES)
    shared = _SHARED_MEMORY.get(capability, 99) << 10
    vars(properties).update(
        total_memory=memory,
        shared_memory_per_block_optin=shared,
        shared_memory_per_multiprocessor=shared + 1024,
    )
    stream = Stream()

    zero = "getDevice exchangeDevice maybeExchangeDevice getCurrentRawStream getDeviceIndex"
    nothing = (
        "init setDevice setDeviceIndex setStream synchronize synchronizeDevice emptyCache "
        "ipc_collect setMemoryFraction resetPeakMemoryStats resetAccumulatedMemoryStats "
        "resetPeakStats resetAccumulatedStats clearCublasWorkspaces"
    )
    answers: dict[str, Any] = {
        **dict.fromkeys(zero.split(), 0),
        **dict.fromkeys(nothing.split()),
        **dict.fromkeys(("getCurrentStream", "getDefaultStream"), (0, 0, 1)),
        "getStream": stream,
        "getAccelerator": torch.device("cuda"),
        "memoryStats": _memory_statistics(),
        "getMemoryInfo": (memory, memory),
        "isCurrentStreamCapturing": False,
        "hasPrimaryContext": True,
        "canDeviceAccessPeer": True,
        "isInBadFork": False,
    }
    for function, value in answers.items():
        for prefix in ("_cuda_", "_accelerator_"):
            if hasattr(torch._C, prefix + function):
                setattr(torch._C, prefix + function, answer(value))

    # These were bound when torch was imported, or are set when the real driver starts.
    vars(torch.cuda).update(
        _exchange_device=answer(0),
        _maybe_exchange_device=answer(0),
        # Setting up the simulation starts CUDA, and checks fork after that.
        _is_in_bad_fork=answer(False),
        _get_device_properties=answer(properties),
        _cudart=FakeObject(cudaMemGetInfo=answer((memory, memory))),
        Stream=Stream,
    )
    torch._C._get_accelerator = answer(torch.device("cuda"))
    torch.cuda.streams.Stream = Stream
    torch.Generator = _GeneratorKind("Generator", (torch.Generator,), {"__module__": "torch._C"})
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = answer(False)
    for method in ("record", "wait", "synchronize"):
        setattr(torch.cuda.Event, method, answer())
    torch.cuda.Event.query, torch.cuda.Event.elapsed_time = answer(True), answer(1.0)
    for method in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, method, answer(0))


def _memory_statistics() -> dict[str, Any]:
    """Every key that `torch.cuda.memory_stats` documents, at zero."""
    counts = dict.fromkeys(("current", "peak", "allocated", "freed"), 0)
    pools = dict.fromkeys(("all", "large_pool", "small_pool"), counts)
    sized = ("allocated", "reserved", "active", "inactive_split", "requested")
    return {
        **dict.fromkeys(("allocation", "segment", "active", "inactive_split"), pools),
        **{f"{name}_bytes": pools for name in sized},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), counts),
        **dict.fromkeys(("num_alloc_retries", "num_ooms", "max_split_size"), 0),
    }
