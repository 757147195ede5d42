"""Operators on hollow tensors, of which only the shapes are worked out.

torch's meta kernels give the shapes, and refuse those that do not fit. A large result is hollow
in turn. A small one gets made-up values, so that Python which reads it can go on.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, NamedTuple

import torch

from . import hollow, memory
from .gaps import as_torch_raises, not_simulated, pass_on
from .hollow import LARGE, TINY
from .precision import CUDA_ONLY, each

# Masks and positions are worth their memory for longer, and the host's token ids always are.
_LARGE_MASK = 64 * LARGE
_BYTES = (torch.uint8, torch.int8)
# These make a view, or hand on their input, though their schemas do not say so.
_RETURN_THEIR_INPUT = ("_unsafe_view", "wait_tensor", "_reshape_alias")
_UNINITIALISED = ("empty", "empty_strided", "new_empty", "new_empty_strided", "empty_like")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution")
# A router's choices are spread over so many experts. Each one costs time.
_EXPERTS = 16
# The positions of the indices and of the indexed tensor, and its dimension if that is fixed.
_LOOKUPS = {
    "embedding": (1, 0, 0),
    "nll_loss_forward": (1, 0, -1),
    "nll_loss2d_forward": (1, 0, 1),
    "gather": (2, 0, None),
    "index_select": (2, 0, None),
}


class _Operator(NamedTuple):
    name: str
    # It touches no values, or its result cannot be known without them.
    always_runs: bool
    is_pointwise: bool


class _Result(NamedTuple):
    """A tensor that an operator returns."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    size: int
    # Which of the input tensors it is, if the operator works in place.
    position: int | None


# By operator and the shapes of its arguments. A model's layers repeat, and meta kernels are slow.
_known_results: dict[Any, Any] = {}
_NO_META_KERNEL = object()


def run(compute: Callable[..., Any], operator: Any, args: Any, options: Any, inputs: Any) -> Any:
    """`compute` does the real arithmetic. `inputs` are the addresses of the input storages."""
    facts = facts_of(operator)
    if facts.always_runs:
        return compute(operator, args, options)
    has_hollow = hollow.any_hollow(inputs)
    tensors = list(memory.tensors_in([*args, *options.values()]))
    is_blank = facts.name in _UNINITIALISED and hollow.is_in_use()
    is_meta = not _is_cpu(options.get("device")) or (
        tensors and not inputs and "device" not in options
    )
    if is_meta or not (has_hollow or is_blank or _may_be_large(tensors, args)):
        return compute(operator, args, options)
    shaping = (args[0], list(_without_masks(*args))) if facts.name == "index" else args
    results = _results_of(operator, shaping, options, tensors)
    if results is _NO_META_KERNEL:
        return compute(operator, args, options)
    if not has_hollow and not any(_starts_hollow(r, is_blank, inputs) for r in _flat(results)):
        done = compute(operator, args, options)
        # A skipped kernel will not fill it, and what was there might be taken for a NaN.
        return done.zero_() if is_blank and done.is_floating_point() else done
    _refuse_as_the_kernel_does(facts.name, operator, args)

    def made(result: Any) -> Any:
        if not isinstance(result, _Result):
            return result
        if result.position is not None:
            return _resized(tensors[result.position], result)
        count = math.prod(result.shape)
        if count > (TINY if _is_like_weights(result.dtype) else LARGE):
            return hollow.make(*result[:4])
        tensor = torch.empty_strided(result.shape, result.strides, dtype=result.dtype)
        return tensor.copy_(_made_up(result, facts, operator, args, options))

    return made(results) if isinstance(results, _Result) else each(results, made)


@functools.lru_cache(maxsize=None)
def facts_of(operator: Any) -> _Operator:
    schema, tags = operator._schema, {str(tag).rpartition(".")[2] for tag in operator.tags}
    namespace, _, name = schema.name.partition("::")
    is_view = any(r.alias_info and not r.alias_info.is_write for r in schema.returns)
    needs_values = bool(tags & {"dynamic_output_shape", "data_dependent_output"})
    always_runs = (
        is_view
        or ("inplace_view" in tags and not name.startswith("resize"))
        or name in (*_RETURN_THEIR_INPUT, "set_")
        or namespace in ("c10d", "profiler")
        or (needs_values and name != "index")
    )
    return _Operator(name, always_runs, "pointwise" in tags)


def _resized(tensor: Any, result: _Result) -> Any:
    """`resize_` and `out=` may need more room than a hollow storage has, and it cannot grow."""
    if tensor.shape == result.shape:
        return tensor
    needed = result.size + tensor.storage_offset() * tensor.element_size()
    if needed <= tensor.untyped_storage().nbytes():
        return tensor.resize_(result.shape)
    return tensor.set_(hollow.make(*result[:4]))


def _is_cpu(device: Any) -> bool:
    return device is None or device.type == "cpu"


def _is_like_weights(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex or dtype in _BYTES)


def _may_be_large(tensors: list[Any], args: Any) -> bool:
    """A quick bound on a result's size, which spares most small operators a meta kernel."""
    sizes = (n for a in args if isinstance(a, (list, tuple)) for n in a if type(n) is int and n > 0)
    return bool(math.prod(sizes) * math.prod(t.numel() or 1 for t in tensors) > LARGE)


def _starts_hollow(result: _Result, is_blank: bool, inputs: set[int]) -> bool:
    count = math.prod(result.shape)
    if result.position is not None:
        return False
    # Adapters start uninitialised. Hollow, so are their gradients and optimizer states.
    if is_blank and result.dtype.is_floating_point:
        return count > TINY
    if _is_like_weights(result.dtype):
        return count > LARGE
    return count > _LARGE_MASK and (result.dtype == torch.bool or memory.any_on_gpu(inputs))


def _without_masks(tensor: Any, indices: Any) -> Any:
    """The shape of a mask's result depends on its values. These indices give the same shape."""
    lengths = iter(tensor.shape)
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            if list(index.shape) != [next(lengths, None) for _ in index.shape]:
                shapes = f"mask {list(index.shape)} does not match the shape of the indexed tensor"
                raise as_torch_raises(IndexError, f"The shape of the {shapes} {list(tensor.shape)}")
            count = 0 if hollow.is_hollow(index) else int(index.count_nonzero())
            yield from [torch.zeros((), dtype=torch.int64).expand(count)] * index.dim()
        else:
            next(lengths, None)
            yield index


def _flat(results: Any) -> list[_Result]:
    if isinstance(results, _Result):
        return [results]
    return [r for item in results for r in _flat(item)] if type(results) in (list, tuple) else []


def _key_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_key_of, value))
    return type(value), value  # 1 and 1.0 give different dtypes.


def _results_of(operator: Any, args: Any, options: Any, tensors: list[Any]) -> Any:
    key = operator, _key_of(args), _key_of(list(options.items())), torch.get_default_dtype()
    if key not in _known_results:
        _known_results[key] = _ask_meta_kernel(operator, args, options, tensors)
    return _known_results[key]


def _ask_meta_kernel(operator: Any, args: Any, options: Any, tensors: list[Any]) -> Any:
    stand_ins: list[Any] = []

    def on_meta(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return torch.device("meta") if isinstance(value, torch.device) else value
        shape, strides = value.shape, value.stride()
        stand_ins.append(torch.empty_strided(shape, strides, dtype=value.dtype, device="meta"))
        return stand_ins[-1]

    def described(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        position = next((n for n, tensor in enumerate(stand_ins) if tensor is value), None)
        if not operator._schema.is_mutable:
            position = None
        shape, strides = tuple(value.shape), value.stride()
        extent = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
        return _Result(shape, strides, value.dtype, extent * value.element_size(), position)

    if operator._schema.is_mutable and not operator._schema.returns:
        return None  # Such as an optimizer's, over hundreds of tensors.
    args, options = each(args, on_meta), each(options, on_meta)
    if (name := facts_of(operator).name).startswith("_foreach_"):  # Few have a meta kernel.
        reduces = name in ("_foreach_norm", "_foreach_max")
        return [described(tensor.new_empty(() if reduces else tensor.shape)) for tensor in args[0]]
    if not tensors:
        options["device"] = torch.device("meta")
    # torch's meta kernels of these take a product's out_dtype for another argument.
    kernel = CUDA_ONLY.get(operator.name(), operator) if name in _PRODUCTS else operator
    try:
        return each(pass_on(kernel, *args, **options), described)
    except NotImplementedError:
        return _NO_META_KERNEL
    except (TypeError, AttributeError) as error:  # The arguments fit the operator's schema.
        raise not_simulated(f"{operator.name()} on a large tensor") from error


def _refuse_as_the_kernel_does(name: str, operator: Any, args: Any) -> None:
    """Meta kernels see no values, and most let dtypes differ."""
    dtypes = list(dict.fromkeys(str(tensor.dtype) for tensor in memory.tensors_in(args)))
    if name in _PRODUCTS and operator._overloadname in ("default", "out") and dtypes[1:]:
        message = f"expected mat1 and mat2 to have the same dtype, but got: {' != '.join(dtypes)}"
        raise as_torch_raises(RuntimeError, message)
    if name in _LOOKUPS:
        where, table, dimension = _LOOKUPS[name]
        indices, count = args[where], args[table].shape[args[1] if dimension is None else dimension]
        if hollow.is_hollow(indices):
            return
        if name.startswith("nll_loss"):
            indices = indices[indices != args[4]]
        for index in map(int, (indices.min(), indices.max()) if indices.numel() else ()):
            if not 0 <= index < count:
                raise as_torch_raises(IndexError, _out_of_range(name, index, count))


def _out_of_range(name: str, index: int, count: int) -> str:
    """In the words of the CPU's kernels. A GPU's give a device-side assert."""
    if name == "embedding":
        return f"index out of range in self (id {index}, and the embedding has {count} rows)"
    if name.startswith("nll_loss"):
        return f"Target {index} is out of bounds. (There are {count} classes.)"
    return f"index {index} is out of bounds for a dimension with size {count}"


@functools.lru_cache(maxsize=None)
def _noise() -> Any:
    """Always the same, since gradient checkpointing needs a second pass to match the first."""
    with torch.inference_mode(False):
        return torch.rand(TINY, generator=torch._C.Generator(), dtype=torch.float32) / 2 + 0.25


def _made_up(result: _Result, facts: _Operator, operator: Any, args: Any, options: Any) -> Any:
    shape, count = result.shape, math.prod(result.shape)
    if result.dtype.is_floating_point:
        return _noise()[:count].view(shape)
    if facts.is_pointwise:  # Such as isnan, or a comparison: what it gives for an ordinary number.

        def ordinary(value: Any) -> Any:
            if not hollow.is_hollow(value):
                return value
            return value.new_full((), 0.5 if value.is_floating_point() else 0)

        return pass_on(operator, *each(args, ordinary), **each(options, ordinary))
    if facts.name == "topk":
        choices = min(args[0].shape[args[2] if len(args) > 2 else -1], max(_EXPERTS, args[1]))
        return torch.arange(count).view(shape) % choices
    if facts.name == "sort" and shape:
        dimension = args[1] if len(args) > 1 else options.get("dim", -1)
        return torch.zeros(shape).argsort(dim=dimension, stable=True)
    if facts.name == "multinomial":  # So that generated texts differ.
        return torch.randint(args[0].shape[-1], shape)
    return torch.tensor(facts.name == "all")
