"""What torch.save wrote, read without torch and without running any pickled code.

A pickle runs code only through the names that it imports. Here every name is an inert record of
its arguments, but for the few that describe a tensor.
"""

from __future__ import annotations

import mmap
import pickle
import struct
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from envsmith.preflight.data.arrays import array_batch
from envsmith.preflight.data.batch import (
    TOKENS_A_BATCH,
    Advance,
    Batch,
    UnreadableError,
    release,
)
from envsmith.preflight.data.columns import (
    BARE_COLUMN,
    is_ids_or_labels,
    names_if_no_ids,
    unread_id_columns,
)
from envsmith.preflight.data.rows import batches_of

_LARGEST_PICKLE = 256 << 20
_LARGEST_TENSOR = 1 << 36
_STORAGES = {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"}
_DTYPES = {"uint16": "<u2", "uint32": "<u4", "uint64": "<u8"}


class _Inert:
    """Stands for any class, function or instance."""

    name = ""

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.state: Any = arguments[0] if len(arguments) == 1 else None

    def __setstate__(self, state: Any) -> None:
        self.state = state


@dataclass(frozen=True)
class _Tensor:
    # torch's ("storage", type, key, device, size).
    storage: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    rest: tuple[Any, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return _Ordered
        if module == "torch._utils" and name.startswith("_rebuild_tensor"):
            return lambda storage, offset, shape, strides, *rest: _Tensor(
                storage, offset, shape, strides, rest
            )
        return type("Inert", (_Inert,), {"name": name})

    def persistent_load(self, identity: Any) -> Any:
        return identity


class _Ordered(dict[Any, Any]):
    """A plain dict takes no attributes, which a pickled OrderedDict may have."""


class _Archive:
    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive, path.open("rb") as stream:
            self._members = {i.filename.partition("/")[2]: i for i in archive.infolist()}
            self.pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if self._members["data.pkl"].file_size > _LARGEST_PICKLE:
                raise UnreadableError(
                    f"its pickle is over {_LARGEST_PICKLE >> 20} MB; save it as Arrow"
                )
            with archive.open(self._members["data.pkl"]) as pickled:
                self.root = _Unpickler(pickled).load()

    def plain(self, value: Any) -> Any:
        """Turn a tensor into a view of the file, and unwrap a wrapper such as BatchEncoding."""
        if isinstance(value, _Inert):
            state = getattr(value, "state", None)
            fields = state if isinstance(state, dict) else {}
            inner = map(fields.get, ("data", "tensors", "encodings"))
            wrapped: Any = next((part for part in inner if part is not None), state)
            if value.name == "TensorDataset":  # Its tensors have no names. The first is the input.
                others = {f"tensor {n}": tensor for n, tensor in enumerate(wrapped[1:], 1)}
                return {BARE_COLUMN: wrapped[0], **others}
            return self.plain(wrapped)
        return self._array(value) if isinstance(value, _Tensor) else value

    def unpacked(self, value: Any) -> Any:
        """Apply `plain` at every depth."""
        value = self.plain(value)
        if isinstance(value, dict):
            return {key: self.unpacked(inner) for key, inner in value.items()}
        items = value if isinstance(value, list | tuple) else ()
        if items and not isinstance(items[0], int | float | str):
            return list(map(self.unpacked, value))
        return value

    def _array(self, tensor: _Tensor) -> Any:
        _, kind, key, *_ = tensor.storage
        named = (_DTYPES.get(getattr(extra, "name", "")) for extra in tensor.rest)
        code = _STORAGES.get(kind.name.removesuffix("Storage")) or next(filter(None, named), None)
        if code is None:
            return "a tensor that holds no whole numbers"
        member, dtype = self._members[f"data/{key}"], np.dtype(code)
        if member.compress_type != zipfile.ZIP_STORED:
            raise UnreadableError("it was compressed after torch saved it")
        # A zip member's data follows a header of 30 bytes, its name and its extra field.
        name_size, extra_size = struct.unpack_from("<HH", self.pages, member.header_offset + 26)
        start = member.header_offset + 30 + name_size + extra_size
        storage = memoryview(self.pages)[start : start + member.file_size]
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        array = np.ndarray(tensor.shape, dtype, storage, tensor.offset * dtype.itemsize, strides)
        if array.size > min(_LARGEST_TENSOR, 1024 * max(member.file_size, 1)):
            raise UnreadableError("a tensor is far larger than its storage")
        return array


def torch_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    if not zipfile.is_zipfile(path):
        raise UnreadableError("it is not in the format that torch.save has written since 1.6")
    archive = _Archive(path)
    for batch in _batches(archive, archive.plain(archive.root), BARE_COLUMN):
        yield batch
        advance(sum(column.values.nbytes for column in batch.columns))
        release(archive.pages)


def _batches(archive: _Archive, value: Any, name: str) -> Iterator[Batch]:
    if isinstance(value, np.ndarray):
        value = np.atleast_1d(value)
        step = max(1, TOKENS_A_BATCH * len(value) // max(value.size, 1))
        yield from (array_batch(name, value[i : i + step]) for i in range(0, len(value), step))
    elif isinstance(value, dict):
        others = {key: archive.unpacked(value[key]) for key in value if not is_ids_or_labels(key)}
        yield Batch(
            [], 0, unchecked=tuple(unread_id_columns(others)), without_ids=names_if_no_ids(value)
        )
        for key in filter(is_ids_or_labels, value):
            yield from _batches(archive, archive.plain(value[key]), key)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], int):
        yield array_batch(name, np.array(value, np.int64))
    elif isinstance(value, list | tuple):
        yield from batches_of(_row(archive.unpacked(row), name) for row in value)
    else:
        raise UnreadableError(f"{name} is neither a tensor of whole numbers nor a list of them")


def _row(value: Any, name: str) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {name: value}
