"""What every reader yields."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Integers: TypeAlias = NDArray[Any]
# Reports that more bytes were read.
Advance = Callable[[int], None]
TOKENS_A_BATCH = 2 << 20
# Of a row's text, no more characters are ever looked at.
LONGEST_TEXT = 4096


def release(pages: mmap.mmap) -> None:
    """What has been read of a mapped file need not stay in memory. Windows has no such hint."""
    if hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)


class UnreadableError(Exception):
    """The reason why the rest of a file cannot be checked."""


@dataclass(frozen=True)
class Column:
    """The ids or labels of some rows, flattened into one array."""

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
    """Some rows of a data file, and notes on what in them cannot be checked."""

    columns: Sequence[Column]
    rows: int
    # The text that a row was made from, if the data kept it.
    text: Callable[[int], object] = lambda row: None
    # One run of tokens, with no rows.
    is_flat: bool = False
    unchecked: Sequence[str] = ()
    # The columns of a row that has no ids, if there is one.
    without_ids: str | None = None
    # Where in the file these rows stand, such as a split.
    part: str = ""
