"""The few calls that the probe makes straight into NVIDIA's driver libraries."""

from __future__ import annotations

import ctypes

from .hardware import kernel_driver_version

OUT_OF_MEMORY = 2
STUB_LIBRARY = 34
NO_DEVICE = 100
_MEANINGS = {
    OUT_OF_MEMORY: "out of memory",
    3: "not initialised",
    STUB_LIBRARY: "libcuda is the toolkit's link stub, not a driver",
    46: "the device is busy or unavailable",
    NO_DEVICE: "no device",
    101: "invalid device",
    802: "the system is not ready; is nvidia-fabricmanager running?",
    803: "the driver's library and kernel module do not match",
    804: "forward compatibility is not supported on this GPU",
    999: "unknown error",
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
# NVML's statuses. A GPU that has fallen off the bus often gets the last.
_LOST = {8: "insufficient power", 11: "interrupt fault", 15: "GPU is lost", 999: "unknown error"}


class DriverError(Exception):
    """A call into libcuda returned an error status."""

    def __init__(self, function: str, status: int) -> None:
        meaning = f" ({_MEANINGS[status]})" if status in _MEANINGS else ""
        super().__init__(f"{function} returned {status}{meaning}")
        self.status = status


class Driver:
    """An initialised driver. Raises OSError where there is no libcuda."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, function: str, *arguments: object) -> None:
        status = getattr(self._library, function)(*arguments)
        if status != 0:
            raise DriverError(function, status)

    def _integer(self, function: str, *arguments: object) -> int:
        value = ctypes.c_int()
        self._call(function, ctypes.byref(value), *arguments)
        return value.value

    def newest_cuda(self) -> tuple[int, int]:
        encoded = self._integer("cuDriverGetVersion")
        return encoded // 1000, encoded % 1000 // 10

    def devices(self) -> list[int]:
        count = self._integer("cuDeviceGetCount")
        return [self._integer("cuDeviceGet", index) for index in range(count)]

    def name(self, device: int) -> str:
        buffer = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", buffer, len(buffer), device)
        return buffer.value.decode(errors="replace")

    def capability(self, device: int) -> int:
        major = self._integer("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        return major * 10 + self._integer("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)

    def free_memory(self, device: int) -> int:
        """Bytes free on the device; none if it cannot even hold a context."""
        context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        try:
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
            self._call("cuCtxSetCurrent", context)
            self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        except DriverError as error:
            if error.status != OUT_OF_MEMORY:
                raise
        return free.value


def is_installed() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def driver_version() -> str | None:
    """The version that nvidia-smi prints, such as 535.104.05."""
    buffer = ctypes.create_string_buffer(96)
    if _nvml("nvmlSystemGetDriverVersion", buffer, len(buffer)) == 0:
        return buffer.value.decode()
    return kernel_driver_version()


def lost_gpus() -> dict[int, str]:
    """By nvidia-smi's index, the GPUs that the driver counts but cannot reach, and its reason.

    One that a container or scheduler withholds is not counted, or is refused with another status.
    """
    count, handle = ctypes.c_uint(), ctypes.c_void_p()
    _nvml("nvmlDeviceGetCount_v2", ctypes.byref(count))
    statuses = (
        _nvml("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
        for index in range(count.value)
    )
    return {index: _LOST[status] for index, status in enumerate(statuses) if status in _LOST}


def _nvml(function: str, *arguments: object) -> int | None:
    """The call's status; none where NVML is absent or does not start."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        return int(getattr(nvml, function)(*arguments)) if nvml.nvmlInit_v2() == 0 else None
    except (OSError, AttributeError):
        return None
