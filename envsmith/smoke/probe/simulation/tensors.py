"""Tensors that say they are on the GPU, and live on the CPU.

Calls are caught at two depths. Python's calls into torch have their devices exchanged. Operators,
which include those of the backward pass, hand the GPU on from their inputs to their results.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import hollow, hollow_calls, hollow_operators, memory, precision, refusals
from .device import DEVICE, answer
from .gaps import (
    KernelError,
    NotSimulatedError,
    as_torch_raises,
    not_simulated,
    note_replacement,
    pass_on,
    remember_gap_behind,
)

_PROPERTIES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_TENSOR_PROPERTIES = ("grad", "_grad", "data", "T", "mT", "H", "mH")
# These take a device, and make no tensor.
_ONLY_NAME_A_DEVICE = ("device", "_parse_to")
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_MODE_KEYS = getattr(torch._C, "_TorchDispatchModeKey", None)
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Byte", "Char", "Int", "Long", "Bool")


class _Thread(threading.local):
    # While set, tensors are seen as the CPU tensors that they are.
    sees_cpu = False
    # Whether the call in progress makes its result on the GPU, if it names a device.
    makes_on_gpu: bool | None = None
    # A real kernel has none of the temporary tensors of its replacement.
    is_in_kernel = False
    # Whether the call in progress was given tensors of both the GPU and the CPU.
    has_two_devices = False


_thread = _Thread()
# torch frees a mode that only its own stack refers to, and then uses it.
_lasting_modes = contextlib.ExitStack()
_python_kernels: dict[str, Callable[..., Any]] = {}
_allows_hollow = False


class _While:
    """Sets one field of the thread's state. It is used for every call, and contextlib is slow."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._value = name, value

    def __enter__(self) -> None:
        self._before = getattr(_thread, self._name)
        setattr(_thread, self._name, self._value)

    def __exit__(self, *_: Any) -> None:
        setattr(_thread, self._name, self._before)


def seeing_cpu(sees_cpu: bool = True) -> _While:
    return _While("sees_cpu", sees_cpu)


def making_on(gpu: bool) -> _While:
    return _While("makes_on_gpu", gpu)


def inside_a_kernel() -> _While:
    return _While("is_in_kernel", True)


def kernel(sentence: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn plain torch code into the replacement of a compiled kernel."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def replacement(*arguments: Any, **options: Any) -> Any:
            note_replacement(sentence)
            inputs = memory.addresses([*arguments, *options.values()])
            try:
                with seeing_cpu(), torch.no_grad(), inside_a_kernel():
                    results = function(*arguments, **options)
                return memory.place_new(results, inputs, maker=_maker(function.__name__))
            except (KernelError, NotSimulatedError):
                raise
            except Exception as error:
                raise not_simulated(f"this call of {function.__name__} ({error!r})") from error

        return replacement

    return decorate


def _maker(name: str) -> str:
    return "" if _thread.is_in_kernel else name


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _thread.sees_cpu:
            return pass_on(function, *args, **(kwargs or {}))
        try:
            with seeing_cpu():
                return _call(function, args, dict(kwargs or {}))
        except Exception as error:
            remember_gap_behind(error)
            raise


def _call(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        attribute = getattr(function.__self__, "__name__", "")
        if attribute in _PROPERTIES and memory.is_on_gpu(arguments):
            return _PROPERTIES[attribute]
        if attribute not in _TENSOR_PROPERTIES:
            return pass_on(function, *arguments)
    if name in _ONLY_NAME_A_DEVICE:
        # torch 2.6 asks the driver what a number means.
        if arguments and type(arguments[0]) is int:
            arguments = (f"cuda:{arguments[0]}", *arguments[1:])
        return pass_on(function, *arguments, **options)
    if _allows_hollow:
        refusals.check_call(name, arguments, options)
    if name in _METHODS and isinstance(next(iter(arguments), None), torch.Tensor):
        return _METHODS[name](function, *arguments, **options)

    options.pop("pin_memory", None)
    device = options.get("device")
    if device is None and function in torch.utils._device._device_constructors():
        device = getattr(torch.utils._device, "CURRENT_DEVICE", None)
    if device is not None:
        options["device"] = _real_device(device)
        return _move(_is_gpu(device), function, *arguments, **options)
    inputs = memory.addresses([*arguments, *options.values()])
    if not memory.any_on_gpu(inputs):
        return pass_on(function, *arguments, **options)
    arguments, options = precision.autocast(name, arguments, options)
    call = hollow_calls.CALLS.get(name, pass_on) if _allows_hollow else pass_on
    # A gradient of zeros that autograd makes up does not know its device.
    is_forward = torch._C._current_graph_task_id() == -1
    with _While("has_two_devices", is_forward and not memory.all_on_gpu(inputs)):
        return memory.place_new(call(function, *arguments, **options), inputs)


def _is_gpu(device: Any) -> bool:
    return isinstance(device, int) or bool(pass_on(torch.device, device).type == "cuda")


def _real_device(device: Any) -> Any:
    return "cpu" if _is_gpu(device) else device


def _move(to_gpu: bool, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """A move between the GPU and the CPU copies, and so does its gradient on the way back."""
    is_conversion = getattr(function, "__name__", "") in ("to", "type_as")
    inputs = memory.addresses(arguments[:1] if is_conversion else arguments)
    was_on_gpu = memory.any_on_gpu(inputs)
    with making_on(to_gpu):
        result = pass_on(function, *arguments, **options)
        if memory.addresses(result) & inputs and memory.is_on_gpu(result) != to_gpu:
            result = result.clone()
    if was_on_gpu != to_gpu and getattr(result, "grad_fn", None):

        def move_back(gradients: Any, _: Any) -> Any:
            with making_on(was_on_gpu):
                copies = tuple(None if found is None else found.clone() for found in gradients)
            return memory.place_new(copies, set(), was_on_gpu)

        result.grad_fn.register_hook(move_back)
    return memory.place_new(result, inputs, to_gpu)


def _itself(tensor: Any) -> Any:
    return tensor


def _to(function: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
    first = next(iter(arguments), None)
    to_gpu = memory.is_on_gpu(tensor)
    if isinstance(first, torch.Tensor):
        to_gpu = memory.is_on_gpu(first)
    elif isinstance(first, (str, int, torch.device)):
        to_gpu, arguments = _is_gpu(first), (_real_device(first), *arguments[1:])
    elif (device := options.get("device")) is not None:
        to_gpu, options["device"] = _is_gpu(device), _real_device(device)
    return _move(to_gpu, function, tensor, *arguments, **options)


def _type(function: Any, tensor: Any, dtype: Any = None, *_: Any, **__: Any) -> Any:
    """Old code names a dtype and a device at once, as in torch.cuda.FloatTensor."""
    to_gpu = memory.is_on_gpu(tensor)
    if dtype is None:
        return function(tensor).replace("torch.", "torch.cuda." if to_gpu else "torch.")
    if not isinstance(dtype, torch.dtype):
        name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        to_gpu, dtype = ".cuda." in name, name.replace(".cuda.", ".")
    return _move(to_gpu, function, tensor, dtype)


def _numpy(function: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
    if memory.is_on_gpu(tensor) and not options.get("force"):
        message = f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first."
        raise as_torch_raises(TypeError, message)
    return pass_on(function, tensor, *arguments, **options)


# Each is given torch's own method, and then that method's arguments.
_METHODS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "type_as": _to,
    "type": _type,
    "cuda": lambda _, tensor, *__, **___: _move(True, _itself, tensor),
    "cpu": lambda _, tensor, *__, **___: _move(False, _itself, tensor),
    "numpy": _numpy,
    "__array__": _numpy,
    "get_device": lambda _, tensor, *__: 0 if memory.is_on_gpu(tensor) else -1,
    "pin_memory": lambda _, tensor, *__, **___: tensor,
    "is_pinned": lambda _, tensor, *__, **___: not memory.is_on_gpu(tensor),
}


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler in the middle of an operator.

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _is_faking():
            return pass_on(operator, *args, **(kwargs or {}))
        if any(kind.__torch_dispatch__ is not _NO_DISPATCH for kind in types):
            return NotImplemented  # Such as a DTensor, which comes back as plain tensors.
        options, name = kwargs or {}, operator.name()
        with seeing_cpu(), torch._C.DisableTorchFunction():
            inputs = memory.addresses([*args, *options.values()])
            in_python = memory.any_on_gpu(inputs) and _python_kernels.get(name)
            if not in_python and not (_allows_hollow and _is_composite(name)):
                try:
                    return _operate(operator, args, options, inputs)
                except RuntimeError as error:
                    if "Unable to cast" not in str(error):
                        raise
                return _operate(operator, _with_tensors(operator, args), options, inputs)
        if not in_python:
            with seeing_cpu(), _Operators():
                return pass_on(operator.decompose, *args, **options)
        with _seeing_gpu(), _Operators():
            return pass_on(in_python, *args, **options)


def _operate(operator: Any, arguments: Any, options: Any, inputs: set[int]) -> Any:
    name, on_gpu = operator.name(), memory.any_on_gpu(inputs)
    compute = precision.on_cpu if on_gpu else _as_it_is
    if _allows_hollow:
        facts = hollow_operators.facts_of(operator)
        if _thread.has_two_devices:
            refusals.check_devices(facts.name, facts.is_pointwise, arguments)
        if on_gpu and not _thread.is_in_kernel:
            refusals.check_dtypes(facts.name, arguments)
        results = hollow_operators.run(compute, operator, arguments, options, inputs)
    else:
        results = compute(operator, arguments, options)
    if name.startswith("aten::set_") and not on_gpu:
        return results  # The storage that it adopts stays where it is.
    if _allows_hollow and not on_gpu and name.partition(".")[0].endswith("_"):
        inputs = set()  # The host gives a tensor its memory when it is written to.
    on_gpu = on_gpu if _thread.makes_on_gpu is None else _thread.makes_on_gpu
    return memory.place_new(results, inputs, on_gpu, _maker(name))


def _with_tensors(operator: Any, arguments: Any) -> list[Any]:
    """Old torches hand a mode the 1 of `mask | 1` as a number, and do not take it back as one."""
    return [
        torch.as_tensor(value) if str(expected.type) == "Tensor" else value
        for expected, value in zip(operator._schema.arguments, arguments)
    ]


def _is_faking() -> bool:
    """DTensor finds an operator's shapes with torch's fake tensors, which have no memory."""
    return _MODE_KEYS is not None and torch._C._get_dispatch_mode(_MODE_KEYS.FAKE) is not None


def _as_it_is(operator: Any, arguments: Any, options: Any) -> Any:
    return pass_on(operator, *arguments, **options)


@functools.lru_cache(maxsize=None)
def _is_composite(name: str) -> bool:
    """In inference mode such an operator arrives whole, and might copy a hollow tensor unseen."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return name.startswith("aten::") and has("CompositeImplicitAutograd") and not has("CPU")


def allow_hollow_tensors() -> None:
    """From now on large tensors take no memory, and operators on them no time.

    It is for a user's own job, which is also refused what a GPU would refuse.
    """
    global _allows_hollow
    _allows_hollow = True
    hollow.install()
    refusals.install()


def _collect_python_kernels() -> None:
    """Packages register Python functions as their operators' CUDA kernels. Those run as written."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        name = op_name if isinstance(op_name, str) else op_name.name()
        name = f"{library.ns}::{name.rpartition('::')[2]}"
        key = dispatch_key or library.dispatch_key
        if library.ns != "aten" and not options.get("with_keyset"):
            if key == "CUDA":
                _python_kernels[name] = fn
            elif key == "CompositeExplicitAutograd":
                _python_kernels.setdefault(name, fn)
        return pass_on(register, library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl


@contextlib.contextmanager
def _seeing_gpu() -> Iterator[None]:
    """Use this for a package's Python that torch calls back, inside an intercepted call."""
    with seeing_cpu(False), _Calls():
        yield


def _show_gpu_to_saving_hooks() -> None:
    """Gradient checkpointing compares the device that these saw with that of a second pass."""
    push = torch._C._autograd._push_saved_tensors_default_hooks

    def seeing_gpu(hook: Any) -> Any:
        @functools.wraps(hook)
        def call(saved: Any) -> Any:
            with _seeing_gpu():
                return pass_on(hook, saved)

        return call

    def push_hooks(*hooks: Any) -> None:
        push(*map(seeing_gpu, hooks))

    torch._C._autograd._push_saved_tensors_default_hooks = push_hooks


class _AutogradEngine:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def run_backward(self, *arguments: Any, **options: Any) -> Any:
        with _seeing_gpu():
            return pass_on(self._real.run_backward, *arguments, **options)


def _legacy_type(name: str) -> type:
    on_cpu = getattr(torch, name)

    class Kind(type):
        def __call__(cls, *arguments: Any, device: Any = None) -> Any:
            return on_cpu(*arguments).cuda()

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, on_cpu) and memory.is_on_gpu(value)

    return Kind(name, (), {"__module__": "torch.cuda", "dtype": on_cpu.dtype})


def _keep_wrappers_on_cpu() -> None:
    """A subclass such as DTensor would take the GPU of the tensor that it wraps for a real one."""
    real = torch.Tensor._make_wrapper_subclass

    def make(*arguments: Any, **options: Any) -> Any:
        # torch 2.3 itself gives the device by place, after the class and six others.
        device = arguments[7] if len(arguments) > 7 else options.get("device")
        device = "cpu" if device is None else device
        if len(arguments) > 7:
            arguments = (*arguments[:7], _real_device(device), *arguments[8:])
        else:
            options["device"] = _real_device(device)
        with seeing_cpu():
            wrapper = pass_on(real, *arguments, **options)
        return memory.place_new(wrapper, set(), _is_gpu(device))

    torch.Tensor._make_wrapper_subclass = staticmethod(make)


def _saved_location(storage: Any) -> str | None:
    return str(DEVICE) if memory.any_on_gpu({storage._cdata}) else None


def _restored(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    memory.place(storage, True)
    return storage


def install() -> None:
    _collect_python_kernels()
    _show_gpu_to_saving_hooks()
    _keep_wrappers_on_cpu()
    torch.Tensor.record_stream = answer()
    for name in _LEGACY_TYPES:
        setattr(torch.cuda, f"{name}Tensor", _legacy_type(f"{name}Tensor"))
    torch.serialization.register_package(0, _saved_location, _restored)
    variable = torch.autograd.Variable
    variable._execution_engine = _AutogradEngine(variable._execution_engine)

    # torch's modes hold for one thread, and transformers loads weights in several.
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_in_modes(thread: threading.Thread) -> None:
        with _Calls(), _Operators():
            start_thread(thread)

    threading.Thread._bootstrap_inner = start_in_modes  # type: ignore[attr-defined]
    _lasting_modes.enter_context(_Calls())
    _lasting_modes.enter_context(_Operators())
