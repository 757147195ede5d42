"""What every reader yields."""

from __future__ import annotations

import mmap
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[Any]
# Tells of more bytes read.
Advance = Callable[[int], None]
TOKENS_A_BATCH = 2 << 20
TEXT_COLUMN = "text"
# For ids that come with no name.
BARE_COLUMN = "input_ids"
_IDS = re.compile(
    r"(\w+_)?input_ids(_\w+)?|token_ids|tokens|ids|(prompt|completion|chosen|rejected)_ids"
)
_LABELS = re.compile(r"(\w+_)?labels|label(_ids)?")


def release(pages: mmap.mmap) -> None:
    """What has been read of a mapped file need not stay in memory. Windows has no such hint."""
    if hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)


class UnreadableError(Exception):
    """Says why the rest of a file cannot be checked."""


@dataclass(frozen=True)
class Column:
    name: str
    values: Integers
    # Where each row begins in `values`, and where the last ends.
    offsets: Integers
    # Each row is one number, such as a class.
    is_scalar: bool = False
    # Where a row holds several sequences, as for multiple choice: the length of its longest.
    lengths: Integers | None = None


@dataclass(frozen=True)
class Batch:
    columns: Sequence[Column]
    rows: int
    # The text that a row was made from, if the data kept it.
    text: Callable[[int], object] = lambda row: None
    # One run of tokens, with no rows.
    is_flat: bool = False
    unchecked: Sequence[str] = field(default_factory=tuple)


def is_labels(name: str) -> bool:
    return _LABELS.fullmatch(name) is not None


def is_wanted(name: object) -> bool:
    return isinstance(name, str) and bool(_IDS.fullmatch(name) or is_labels(name))


def no_ids(names: Iterable[object]) -> UnreadableError:
    listed = ", ".join(str(name)[:40] for name in list(names)[:8]) or "none"
    return UnreadableError(f"it has no input_ids or labels (its columns: {listed})")


def batches_of(records: Iterable[Mapping[Any, Any]]) -> Iterator[Batch]:
    """From Python's own objects. The rows before one that cannot be read are still yielded."""
    rows: list[Mapping[str, Any]] = []
    size = 0
    try:
        for record in records:
            row = {key: value for key, value in record.items() if is_wanted(key)}
            size += 64 + sum(len(v) if isinstance(v, list) else np.size(v) for v in row.values())
            rows.append({**row, TEXT_COLUMN: record.get(TEXT_COLUMN)})
            if size >= TOKENS_A_BATCH // 4:
                yield _batch(rows)
                rows, size = [], 0
    except UnreadableError:
        yield _batch(rows)
        raise
    yield _batch(rows)


def _batch(rows: Sequence[Mapping[str, Any]]) -> Batch:
    columns, unchecked = [], []
    if rows and all(type(row.get(BARE_COLUMN)) is int for row in rows):
        values = np.array([row[BARE_COLUMN] for row in rows])
        return Batch([Column(BARE_COLUMN, values, np.array([0, len(rows)]))], 1, is_flat=True)
    for name in dict.fromkeys(key for row in rows for key in row if key != TEXT_COLUMN):
        arrays = [_integers(row.get(name)) for row in rows]
        if any(array is None for array in arrays):
            unchecked.append(f"values of {name} that are not whole numbers")
        whole: list[Integers] = [
            np.empty(0, np.int64) if array is None else array for array in arrays
        ]
        offsets = np.cumsum([0, *(array.size for array in whole)])
        values = np.concatenate([array.ravel() for array in whole])
        if values.size:
            is_scalar = all(array.ndim == 0 or not array.size for array in whole)
            lengths = np.array([array.shape[-1] if array.ndim else 1 for array in whole])
            columns.append(Column(name, values, offsets, is_scalar, lengths))
    return Batch(columns, len(rows), lambda row: rows[row][TEXT_COLUMN], unchecked=unchecked)


def _integers(value: Any) -> Integers | None:
    try:
        array = np.asarray([] if value is None else value)
    except (ValueError, TypeError):
        return None
    return array.astype(np.int64) if array.dtype.kind in "iu" or not array.size else None
