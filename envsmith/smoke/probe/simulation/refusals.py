"""What torch refuses on a GPU, and would let pass on the CPU."""

from __future__ import annotations

import os
from typing import Any, Callable

import torch

from . import memory
from .gaps import as_torch_raises

# With the pointwise operators, these need all their tensors but scalars on one device.
_ON_ONE_DEVICE = (
    "_log_softmax _native_batch_norm_legit addbmm addmm addmv baddbmm binary_cross_entropy "
    "binary_cross_entropy_with_logits bmm cat convolution dot embedding gather index_add "
    "index_copy index_select masked_fill masked_scatter masked_select mm mse_loss mv "
    "native_batch_norm native_layer_norm nll_loss2d_forward nll_loss_forward scatter scatter_add "
    "smooth_l1_loss stack"
)
_PRODUCTS = ("addbmm", "addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv")
_has_started = _is_in_bad_fork = False


def _refuse(message: str) -> None:
    raise as_torch_raises(RuntimeError, message)


def has_two_devices(tensors: Any) -> bool:
    sized = (tensor for tensor in memory.tensors_in(tensors) if memory.storage_of(tensor))
    places = {memory.is_on_gpu(t) for t in sized if t.dim() or memory.is_on_gpu(t)}
    return len(places) > 1


def check_devices(name: str, is_pointwise: bool, arguments: Any) -> None:
    """Call this only for the operators of a call that was itself given both devices.

    The temporary tensors of torch's C++ do not know that they are on the GPU.
    """
    if name in ("index", "index_put", "index_put_"):
        if not memory.is_on_gpu(arguments[0]) and memory.is_on_gpu(arguments[1]):
            _refuse("indices should be either on cpu or on the same device as the indexed tensor")
    elif (is_pointwise or name.rstrip("_") in _ON_ONE_DEVICE.split()) and has_two_devices(
        arguments
    ):
        found = f"at least two devices, cuda:0 and cpu! (in {name})"
        _refuse(f"Expected all tensors to be on the same device, but found {found}")


def check_dtypes(name: str, arguments: Any) -> None:
    if name in _PRODUCTS:
        dtype = arguments[0].dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            _refuse(f'"{name}_cuda" not implemented for {dtype}')


def _pin_memory(tensor: Any, *_: Any, **__: Any) -> None:
    _refuse(
        f"cannot pin a tensor of {tensor.dtype} on cuda:0; only dense CPU tensors can be pinned"
    )


def _binary_cross_entropy(*_: Any, **__: Any) -> None:
    if torch.is_autocast_enabled():
        names = "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss"
        _refuse(f"{names} are unsafe to autocast. Use binary_cross_entropy_with_logits.")


def _attention(query: Any, *_: Any, **__: Any) -> None:
    kernels = torch.backends.cuda
    is_float32 = query.dtype == torch.float32 and not torch.is_autocast_enabled()
    if is_float32 and not (kernels.math_sdp_enabled() or kernels.mem_efficient_sdp_enabled()):
        _refuse("No available kernel. The attention kernels that are enabled do not take fp32")


# Each is given the arguments of a call whose first tensor is on the GPU.
_CALLS: dict[str, Callable[..., None]] = {
    "pin_memory": _pin_memory,
    "binary_cross_entropy": _binary_cross_entropy,
    "scaled_dot_product_attention": _attention,
}


def check_call(name: str, arguments: Any, options: Any) -> None:
    if name in _CALLS and memory.is_on_gpu(arguments[:1]):
        _CALLS[name](*arguments, **options)


def _note_new_storage(storage: Any, *_: Any) -> None:
    global _has_started
    if (_is_in_bad_fork or not _has_started) and memory.any_on_gpu({storage._cdata}):
        _has_started = True
        if _is_in_bad_fork:
            spawn = "To use CUDA with multiprocessing, you must use the 'spawn' start method"
            _refuse(f"Cannot re-initialize CUDA in forked subprocess. {spawn}")


def _note_fork() -> None:
    global _is_in_bad_fork
    _is_in_bad_fork = _has_started


def install() -> None:
    memory.observers.append(_note_new_storage)
    os.register_at_fork(after_in_child=_note_fork)
