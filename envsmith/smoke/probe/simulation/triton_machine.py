"""Run a kernel's IR on the CPU, one program of the grid after another.

Triton's own interpreter runs the kernel's Python instead. It has no bf16 arithmetic and no
libdevice, and patches the language in ways that break the compiler in the same process.
"""

from __future__ import annotations

import itertools
import re
from typing import Any, Callable, Iterator, Sequence

import torch

from .gaps import KernelError, not_simulated
from .triton_arithmetic import COMPUTED, bits_of, elementwise, scalar, size_of
from .triton_ir import Block, Operation, callee, dtype_named, values_in

_ENDS_A_REGION = ("return", "yield", "condition")
_WITHOUT_EFFECT = ("barrier", "assume", "print")
_ATOMICS: dict[str, Callable[[Any, Any], Any]] = {
    "add": torch.add,
    "fadd": torch.add,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "max": torch.maximum,
    "min": torch.minimum,
    "umax": lambda old, new: torch.where((old > new) ^ ((old < 0) != (new < 0)), old, new),
    "umin": lambda old, new: torch.where((old < new) ^ ((old < 0) != (new < 0)), old, new),
    "exch": lambda _, new: new,
}


class Memory:
    """The storages of a launch's tensors, which are all that a kernel may touch here."""

    def __init__(self, storages: Sequence[Any]) -> None:
        self._storages = {storage.data_ptr(): storage for storage in storages}

    def read(self, addresses: Any, dtype: Any) -> Any:
        """Kernels often read past the end of a tensor, and use none of it. That gives zeros."""
        values = torch.zeros(addresses.shape, dtype=bits_of(dtype))
        parts = list(self._parts(addresses, dtype))
        if len(addresses) and not parts:
            raise not_simulated("a Triton kernel that reads outside its arguments")
        for inside, cells, indices in parts:
            values[inside] = cells[indices]
        return values.view(dtype)

    def write(self, addresses: Any, values: Any) -> None:
        parts = list(self._parts(addresses, values.dtype))
        if sum(len(indices) for _, _, indices in parts) < len(addresses):
            raise not_simulated("a Triton kernel that writes outside its arguments")
        for inside, cells, indices in parts:
            cells[indices] = values.view(cells.dtype)[inside]

    def _parts(self, addresses: Any, dtype: Any) -> Iterator[tuple[Any, Any, Any]]:
        if not len(addresses):
            return
        lowest, highest, size = int(addresses.min()), int(addresses.max()), size_of(dtype)
        for start, storage in self._storages.items():
            end = start + storage.nbytes() // size * size
            if start <= highest and lowest < end:
                inside = (addresses >= start) & (addresses < end)
                cells = torch.empty(0, dtype=bits_of(dtype)).set_(storage)
                yield inside, cells, (addresses[inside] - start) // size


def launch(
    functions: dict[str, Operation], grid: Sequence[int], arguments: list[Any], memory: Memory
) -> None:
    """The arguments are numbers, with an address for each tensor."""
    [kernel] = [function for function in functions.values() if " public @" in function.text]
    types = re.findall(r"%[^:]+: (!?\w+)", kernel.text)
    if len(types) != len(arguments):
        raise not_simulated("this way of passing arguments to a Triton kernel")
    values = [
        scalar(value, torch.int64 if name == "!tt" else dtype_named(name))
        for name, value in zip(types, arguments)
    ]
    for position in itertools.product(*map(range, reversed(grid))):
        _Call(functions, grid, position[::-1], memory).of(kernel, values)


class _Call:
    """One call of a function of the IR. A method `_do_NAME` runs the operation of that name."""

    def __init__(
        self,
        functions: dict[str, Operation],
        grid: Sequence[int],
        position: Sequence[int],
        memory: Memory,
    ) -> None:
        self._functions, self._memory = functions, memory
        self._grid, self._position = grid, position
        self._values: dict[str, Any] = {}

    def of(self, function: Operation, arguments: Sequence[Any]) -> list[Any]:
        return self._run(function.regions[0], arguments, function.operands)

    def _run(
        self, region: dict[str, Block], arguments: Sequence[Any] = (), names: Sequence[str] = ()
    ) -> list[Any]:
        block = region[""]
        self._values.update(zip(names or block.parameters, arguments))
        operations = iter(block.operations)
        while operation := next(operations, None):
            name = operation.name.rpartition(".")[2]
            if name in _ENDS_A_REGION:
                return self._look_up(operation.operands)
            if name in ("br", "cond_br"):
                operations = iter(self._jump(operation, region).operations)
            elif name not in _WITHOUT_EFFECT:
                do = getattr(self, f"_do_{name}", None) or COMPUTED.get(name) or elementwise(name)
                # The operands of one with regions include names that it has yet to bind.
                results = do(operation, *map(self._values.get, operation.operands))
                results = results if isinstance(results, list) else [results]
                self._values.update(zip(operation.results, results))
        return []

    def _look_up(self, names: Sequence[str]) -> list[Any]:
        return [self._values[name] for name in names]

    def _jump(self, operation: Operation, region: dict[str, Block]) -> Block:
        targets = re.findall(r"(\^\w+)([^^]*)", operation.text)
        is_first = len(targets) == 1 or self._values[operation.operands[0]]
        label, passed = targets[0 if is_first else 1]
        self._values.update(zip(region[label].parameters, self._look_up(values_in(passed))))
        return region[label]

    def _do_call(self, operation: Operation, *arguments: Any) -> list[Any]:
        call = _Call(self._functions, self._grid, self._position, self._memory)
        return call.of(self._functions[callee(operation)], arguments)

    def _do_if(self, operation: Operation, condition: Any) -> list[Any]:
        branches = operation.regions[0 if condition else 1 :]
        return self._run(branches[0]) if branches else []

    def _do_for(self, operation: Operation, *values: Any) -> list[Any]:
        """It reads `%i = %start to %end step %step iter_args(%name = %first, ...)`."""
        names, carried = operation.operands[::2], list(values[5::2])
        for index in range(*map(int, values[1:4])):
            counter = torch.tensor(index, dtype=values[1].dtype)
            carried = self._run(operation.regions[0], [counter, *carried], names[:1] + names[2:])
        return carried

    def _do_while(self, operation: Operation, *values: Any) -> list[Any]:
        test, body = operation.regions
        carried = list(values[1::2])
        while True:
            goes_on, *results = self._run(test, carried, operation.operands[::2])
            if not goes_on:
                return results
            carried = self._run(body, results)

    def _do_reduce(self, operation: Operation, *values: Any) -> list[Any]:
        """The region combines two numbers, so it also combines whole rows. Sizes are 2**n."""
        rows = [value.movedim(operation.number("axis"), 0) for value in values]
        while len(rows[0]) > 1:
            pairs = [row[::2] for row in rows] + [row[1::2] for row in rows]
            rows = self._run(operation.regions[0], pairs)
        return [row[0] for row in rows]

    def _do_scan(self, operation: Operation, *values: Any) -> list[Any]:
        axis, flipped = operation.number("axis"), [0] if "reverse = true" in operation.text else []
        rows, reach = [value.movedim(axis, 0).flip(flipped) for value in values], 1
        while reach < len(rows[0]):
            pairs = [row[:-reach] for row in rows] + [row[reach:] for row in rows]
            combined = self._run(operation.regions[0], pairs)
            rows = [torch.cat([row[:reach], rest]) for row, rest in zip(rows, combined)]
            reach *= 2
        return [row.flip(flipped).movedim(0, axis) for row in rows]

    def _do_get_program_id(self, operation: Operation) -> Any:
        return torch.tensor(self._position["xyz".index(operation.find(r"(\w)"))]).int()

    def _do_get_num_programs(self, operation: Operation) -> Any:
        return torch.tensor(self._grid["xyz".index(operation.find(r"(\w)"))]).int()

    def _do_assert(self, operation: Operation, condition: Any) -> None:
        if not condition.all():
            raise KernelError("device-side assert triggered: " + operation.find(r'"([^"]*)"'))

    def _do_load(
        self, operation: Operation, addresses: Any, mask: Any = None, other: Any = None
    ) -> Any:
        mask, dtype = _or_all(mask, addresses), operation.pointee
        bits = torch.zeros(addresses.shape, dtype=bits_of(dtype))
        if other is not None:
            bits.copy_(other.view(bits.dtype))
        bits[mask] = self._memory.read(addresses[mask], bits.dtype)
        return bits.view(dtype)

    def _do_store(self, _: Operation, addresses: Any, values: Any, mask: Any = None) -> None:
        mask = _or_all(mask, addresses)
        self._memory.write(addresses[mask], values.view(bits_of(values.dtype))[mask])

    def _do_atomic_rmw(
        self, operation: Operation, addresses: Any, values: Any, mask: Any = None
    ) -> Any:
        combine = _ATOMICS[operation.find(r"(\w+)")]
        return self._update(addresses, mask, combine, values)

    def _do_atomic_cas(self, _: Operation, addresses: Any, expected: Any, values: Any) -> Any:
        def swap(old: Any, wanted: Any, new: Any) -> Any:
            return torch.where(old == wanted, new, old)

        return self._update(addresses, None, swap, expected, values)

    def _update(self, addresses: Any, mask: Any, combine: Callable[..., Any], *values: Any) -> Any:
        """Lanes that share an address take turns. Each gets what was there before it."""
        before = torch.zeros(addresses.numel(), dtype=values[0].dtype)
        waiting = _or_all(mask, addresses).flatten().nonzero()[:, 0]
        while len(waiting):
            places, order = addresses.flatten()[waiting].sort(stable=True)
            is_first = torch.cat([torch.tensor([True]), places.diff() != 0])
            lanes, waiting = waiting[order][is_first], waiting[order][~is_first]
            before[lanes] = self._memory.read(places[is_first], before.dtype)
            after = combine(before[lanes], *(value.flatten()[lanes] for value in values))
            self._memory.write(places[is_first], after)
        return before.view(addresses.shape)


def _or_all(mask: Any, addresses: Any) -> Any:
    return torch.ones(addresses.shape, dtype=torch.bool) if mask is None else mask
