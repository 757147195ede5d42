"""NumPy's .npy and .npz."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from envsmith.preflight.data.batch import (
    TOKENS_A_BATCH,
    Advance,
    Batch,
    Column,
    Integers,
    UnreadableError,
)
from envsmith.preflight.data.columns import (
    BARE_COLUMN,
    cannot_be_ids,
    is_ids_or_labels,
    is_labels,
    names_if_no_ids,
    unread_id_columns,
)

_LONGEST_ROW = 32 << 20


def numpy_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            name = _column_of(path.stem)
            while stream.peek(1):  # Each np.save to an open file adds an array.
                yield from _batches(stream, name, advance)
        return
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if "arr_0" in members and not any(map(is_ids_or_labels, members)):
            members[BARE_COLUMN] = members.pop("arr_0")
        examples = {name: _example(archive, member) for name, member in members.items()}
        yield Batch(
            [],
            0,
            unchecked=tuple(unread_id_columns(examples)),
            without_ids=names_if_no_ids(members),
        )
        for name in filter(is_ids_or_labels, members):
            with archive.open(members[name]) as member:
                yield from _batches(member, name, advance)


def _example(archive: zipfile.ZipFile, member: str) -> list[int] | None:
    """Make up a value like the array's, if it may hold ids."""
    if not member.endswith(".npy"):
        return None
    with archive.open(member) as stream:
        shape, _, dtype = _header(stream)
    return [0] if shape and dtype.kind in "iuO" else None


def _column_of(stem: str) -> str:
    if cannot_be_ids(stem):
        raise UnreadableError("its name says that it holds no ids")
    if is_ids_or_labels(stem):
        return stem
    return "labels" if re.search(r"(?i)label|target", stem) else BARE_COLUMN


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, Any]:
    is_first_format = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_format else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    return shape, is_fortran, dtype


def _batches(stream: IO[bytes], name: str, advance: Advance) -> Iterator[Batch]:
    shape, is_fortran, dtype = _header(stream)
    if dtype.hasobject:
        raise UnreadableError(f"{name} holds pickled objects, which are not loaded")
    if dtype.kind not in "iu":
        raise UnreadableError(f"{name} holds {dtype} and not ids")
    length = prod(shape) if is_fortran else prod(shape[1:])
    if length > _LONGEST_ROW:
        raise UnreadableError(f"{name} is too large to read in the order in which it is stored")
    left, step = prod(shape), max(1, TOKENS_A_BATCH // max(length, 1)) * length
    while left > 0:
        count = min(left, step)
        values = np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
        advance(values.nbytes)
        left -= count
        rows = values.reshape(shape, order="F") if is_fortran else values.reshape(-1, *shape[1:])
        yield array_batch(name, rows)


def array_batch(name: str, array: Integers) -> Batch:
    """With one dimension, ids are one run of tokens, and labels one class a row."""
    if array.ndim < 2 and not is_labels(name):
        return Batch([Column(name, array.ravel(), np.array([0, array.size]))], 1, is_flat=True)
    offsets: Integers = np.arange(len(array) + 1) * prod(array.shape[1:])
    lengths = np.full(len(array), array.shape[-1])
    return Batch([Column(name, array.ravel(), offsets, array.ndim < 2, lengths)], len(array))
