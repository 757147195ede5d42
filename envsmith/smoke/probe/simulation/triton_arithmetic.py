"""The operations of Triton's IR that only compute a value, in plain torch."""

from __future__ import annotations

import re
from typing import Any, Callable

import torch

from .gaps import not_simulated
from .triton_ir import Operation

# Takes the operation, and then its operands' values.
Compute = Callable[..., Any]
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(dtype: Any) -> Any:
    """The integer type of the same size."""
    return _INTEGERS[size_of(dtype)]


def size_of(dtype: Any) -> int:
    return int(torch.empty(0, dtype=dtype).element_size())


def scalar(number: float, dtype: Any) -> Any:
    if dtype.is_floating_point:
        return torch.tensor(number, dtype=torch.float64).to(dtype)
    return torch.tensor(number - (1 << 64) if number >= 1 << 63 else number).to(dtype)


def _unsigned(value: Any) -> Any:
    """The IR's integers have no sign: each operation says how it reads them."""
    size = value.element_size()
    return value if size == 8 else value.long() & ((1 << 8 * size) - 1)


def _in_unsigned_order(value: Any) -> Any:
    return _unsigned(value) ^ -(1 << 63)


def _widened(value: Any) -> Any:
    return value.float() if value.is_floating_point() and value.element_size() < 4 else value


def _divide(left: Any, right: Any) -> Any:
    # Lanes that a mask will hide may divide by zero, which a GPU allows.
    return torch.div(left, right.masked_fill(right == 0, 1), rounding_mode="trunc")


def _remainder(left: Any, right: Any) -> Any:
    return left - _divide(left, right) * right


def _shift_in_zeros(value: Any, count: Any) -> Any:
    copies_of_sign = torch.full_like(value, -2, dtype=torch.int64) << (63 - count.long())
    return (_unsigned(value) >> count) & ~copies_of_sign


def _high_half(left: Any, right: Any) -> Any:
    if left.element_size() == 8:
        raise not_simulated("Triton's 128-bit product")
    return (_unsigned(left) * _unsigned(right)) >> 32


def _same(value: Any) -> Any:
    return value


# By the name less its dialect, or as libdevice has it.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("extf", "truncf", "fptosi", "fp_to_fp", "int_to_ptr", "ptr_to_int"), _same),
    **dict.fromkeys(("extsi", "sitofp"), lambda x: -x.long() if x.dtype == torch.bool else x),
    **dict.fromkeys(("extui", "uitofp"), _unsigned),
    **dict.fromkeys(("divf", "precise_divf", "divide"), torch.div),
    **dict.fromkeys(("rint", "llrint", "nearbyint"), torch.round),
    **dict.fromkeys(("round", "llround"), lambda x: (x + x.sign() / 2).trunc()),
    **dict.fromkeys(("absf", "absi", "fabs"), torch.abs),
    **dict.fromkeys(("maximumf", "maxsi"), torch.maximum),
    **dict.fromkeys(("minimumf", "minsi"), torch.minimum),
    "addf": torch.add,
    "addi": lambda a, b: a ^ b if a.dtype == torch.bool else a + b,
    "subf": torch.sub,
    "subi": lambda a, b: a ^ b if a.dtype == torch.bool else a - b,
    **dict.fromkeys(("mulf", "fmul_rn"), torch.mul),
    "muli": torch.mul,
    "negf": torch.neg,
    "remf": torch.fmod,
    "divsi": _divide,
    "remsi": _remainder,
    "divui": lambda a, b: _divide(_unsigned(a), _unsigned(b)),
    "remui": lambda a, b: _remainder(_unsigned(a), _unsigned(b)),
    "mulhiui": _high_half,
    "andi": torch.bitwise_and,
    "ori": torch.bitwise_or,
    "xori": torch.bitwise_xor,
    "shli": torch.bitwise_left_shift,
    "shrsi": torch.bitwise_right_shift,
    "shrui": _shift_in_zeros,
    "maxnumf": torch.fmax,
    "minnumf": torch.fmin,
    "maxui": lambda a, b: torch.where(_in_unsigned_order(a) > _in_unsigned_order(b), a, b),
    "minui": lambda a, b: torch.where(_in_unsigned_order(a) < _in_unsigned_order(b), a, b),
    "fptoui": lambda x: x.long(),
    "clampf": torch.clamp,
    "fma": lambda a, b, c: a * b + c,
    "precise_sqrt": torch.sqrt,
    "select": torch.where,
    "ex2": torch.exp2,
    "lg2": torch.log2,
    "rcp": torch.reciprocal,
    "finite": torch.isfinite,
}
_AS_IN_TORCH = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 "
    "floor fmod isinf isnan lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc"
)
_ELEMENTWISE.update({name: getattr(torch, name) for name in _AS_IN_TORCH.split()})


def elementwise(name: str) -> Compute:
    if name not in _ELEMENTWISE:
        raise not_simulated(f"Triton's {name}")
    function = _ELEMENTWISE[name]
    return lambda operation, *values: function(*map(_widened, values)).to(operation.dtype)


def _from_libdevice(operation: Operation, *values: Any) -> Any:
    name = operation.find(r'symbol = "__nv_(?:fast_)?(\w+)"')
    for_any_type = name if name in _ELEMENTWISE else re.sub(r"[fd]$", "", name)
    return elementwise(for_any_type)(operation, *values)


def _from_assembly(operation: Operation, *values: Any) -> Any:
    """Only a single approximate instruction, which is how kernels ask for a fast tanh or exp."""
    match = re.match(r' "(?:\\0A|\s)*(\w+)\.approx[\w.]* +\$0, *\$1;(?:\\0A|\s)*"', operation.text)
    if match is None:
        raise not_simulated("assembly in a Triton kernel")
    return elementwise(match[1])(operation, *values)


def _constant(operation: Operation) -> Any:
    word = operation.find(r"^ (?:dense<)?([^ >]+)")
    if word in ("true", "false"):
        value = torch.tensor(word == "true")
    elif word.startswith("0x"):  # Infinities and NaN are written as bits.
        value = scalar(int(word, 16), bits_of(operation.dtype)).view(operation.dtype)
    else:
        value = scalar((float if operation.dtype.is_floating_point else int)(word), operation.dtype)
    return value.expand(operation.shape) if "dense<" in operation.text else value


def _compare(operation: Operation, left: Any, right: Any) -> Any:
    predicate = operation.find(r"^ (\w+),")
    left, right = _widened(left), _widened(right)
    if not left.is_floating_point():
        if predicate.startswith("u"):
            left, right = _in_unsigned_order(left), _in_unsigned_order(right)
        return getattr(torch, predicate[-2:])(left, right)
    has_nan = left.isnan() | right.isnan()
    if predicate in ("ord", "uno"):
        return has_nan if predicate == "uno" else ~has_nan
    return getattr(torch, predicate[-2:])(left, right).masked_fill(has_nan, predicate[0] == "u")


def _dot(operation: Operation, left: Any, right: Any, total: Any) -> Any:
    return (left.double() @ right.double() + total).to(total.dtype)


def _transpose(operation: Operation, value: Any) -> Any:
    return value.permute(*map(int, operation.find(r"array<i32: ([^>]*)>").split(",")))


def _truncate(operation: Operation, value: Any) -> Any:
    return (value & 1 if operation.dtype == torch.bool else value).to(operation.dtype)


def _histogram(operation: Operation, values: Any, mask: Any = None) -> Any:
    counted = values if mask is None else values[mask]
    return (counted[:, None] == torch.arange(operation.shape[0])).sum(0).int()


COMPUTED: dict[str, Compute] = {
    **dict.fromkeys(("splat", "broadcast"), lambda op, value: value.expand(op.shape)),
    **dict.fromkeys(("reshape", "expand_dims"), lambda op, value: value.reshape(op.shape)),
    **dict.fromkeys(("cmpi", "cmpf"), _compare),
    "constant": _constant,
    "poison": lambda op: torch.zeros(op.shape, dtype=op.dtype),
    "make_range": lambda op: torch.arange(op.number("start"), op.number("end")).int(),
    "addptr": lambda op, address, offset: address + offset.long() * size_of(op.pointee),
    "bitcast": lambda op, value: value.view(op.dtype),
    "trunci": _truncate,
    "unsplat": lambda _, value: value.reshape(()),
    "trans": _transpose,
    "cat": lambda _, *values: torch.cat(values),
    "join": lambda _, *values: torch.stack(values, -1),
    "split": lambda _, value: list(value.unbind(-1)),
    "gather": lambda op, value, indices: value.gather(op.number("axis"), indices.long()),
    "histogram": _histogram,
    "dot": _dot,
    "extern_elementwise": _from_libdevice,
    "elementwise_inline_asm": _from_assembly,
}
