"""Which tensors count as being on the GPU.

The mark is on the storage, so views and `parameter.data = ...` carry it as they would a device.
"""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef

_FIRST_SWEEP = 10_000
# Each is told of a storage that was made or resized, with the operator and a tensor if known.
observers: list[Callable[[Any, str, Any], None]] = []


class Marks:
    """A set of storages, by address, that keeps none of them alive."""

    def __init__(self) -> None:
        # While a weak reference lasts, no other storage can get the same address.
        self._references: dict[int, Any] = {}
        self._next_sweep = _FIRST_SWEEP

    def has_any(self, storages: set[int]) -> bool:
        return not self._references.keys().isdisjoint(storages)

    def has_all(self, storages: set[int]) -> bool:
        return self._references.keys() >= storages

    def add(self, storage: Any) -> None:
        if storage._cdata not in self._references:
            self._references[storage._cdata] = StorageWeakRef(storage)
        if len(self._references) > self._next_sweep:
            for address, reference in list(self._references.items()):
                if reference.expired():
                    self._references.pop(address, None)
            self._next_sweep = max(_FIRST_SWEEP, 2 * len(self._references))

    def discard(self, storage: Any) -> None:
        self._references.pop(storage._cdata, None)


_on_gpu = Marks()
any_on_gpu, all_on_gpu = _on_gpu.has_any, _on_gpu.has_all


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if isinstance(item, torch.Tensor):
                yield item
            elif isinstance(item, (list, tuple)):
                yield from tensors_in(item)


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has no memory of its own, such as a meta or a sparse one."""
    with torch._C.DisableTorchFunction():
        tensor = getattr(tensor, "_local_tensor", tensor)  # A DTensor is where its shard is.
        is_plain = tensor.is_cpu and torch._C._has_storage(tensor)
        try:
            return tensor.untyped_storage() if is_plain else None
        except NotImplementedError:  # A wrapper of other tensors, in torch 2.0.
            return None


def addresses(value: Any) -> set[int]:
    return {s._cdata for s in map(storage_of, tensors_in(value)) if s is not None}


def is_on_gpu(value: Any) -> bool:
    return any_on_gpu(addresses(value))


def place(storage: Any, on_gpu: bool) -> None:
    (_on_gpu.add if on_gpu else _on_gpu.discard)(storage)


def announce(storage: Any, maker: str = "", tensor: Any = None) -> None:
    for observer in observers:
        observer(storage, maker, tensor)


def place_new(results: Any, inputs: set[int], on_gpu: bool = True, maker: str = "") -> Any:
    """Place what a call made. Views of its inputs stay where they are.

    The observers hear of it only if its `maker` is given.
    """
    for tensor in tensors_in(results):
        storage = storage_of(tensor)
        if storage is not None and storage._cdata not in inputs:
            place(storage, on_gpu)
            if maker:
                announce(storage, maker, tensor)
    return results
