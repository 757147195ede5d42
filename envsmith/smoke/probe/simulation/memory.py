"""Which tensors count as being on the GPU.

The mark is on the storage, so views and `parameter.data = ...` carry it as they would a device.
"""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# While a weak reference lasts, no other storage can get the same address.
_on_gpu: dict[int, Any] = {}
_FIRST_SWEEP = 10_000
_next_sweep = _FIRST_SWEEP


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if isinstance(item, (torch.Tensor, list, tuple)):
                yield from tensors_in(item)


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has no memory of its own, such as a meta or a sparse one."""
    with torch._C.DisableTorchFunction():
        is_plain = tensor.is_cpu and torch._C._has_storage(tensor)
        return tensor.untyped_storage() if is_plain else None


def addresses(value: Any) -> set[int]:
    return {s._cdata for s in map(storage_of, tensors_in(value)) if s is not None}


def any_on_gpu(storages: set[int]) -> bool:
    return not _on_gpu.keys().isdisjoint(storages)


def is_on_gpu(value: Any) -> bool:
    return any_on_gpu(addresses(value))


def place(storage: Any, on_gpu: bool) -> None:
    global _next_sweep
    if not on_gpu:
        _on_gpu.pop(storage._cdata, None)
    elif storage._cdata not in _on_gpu:
        _on_gpu[storage._cdata] = StorageWeakRef(storage)
    if len(_on_gpu) > _next_sweep:
        for address, reference in list(_on_gpu.items()):
            if reference.expired():
                _on_gpu.pop(address, None)
        _next_sweep = max(_FIRST_SWEEP, 2 * len(_on_gpu))


def place_new(results: Any, inputs: set[int], on_gpu: bool = True) -> Any:
    """Place what a call made. Views of its inputs stay where they are."""
    for storage in map(storage_of, tensors_in(results)):
        if storage is not None and storage._cdata not in inputs:
            place(storage, on_gpu)
    return results
