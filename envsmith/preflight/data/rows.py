"""Batches from rows that are Python's own objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from envsmith.preflight.data.batch import (
    LONGEST_TEXT,
    TOKENS_A_BATCH,
    Batch,
    Column,
    Integers,
    UnreadableError,
)
from envsmith.preflight.data.columns import (
    BARE_COLUMN,
    TEXT_COLUMN,
    is_ids_or_labels,
    names_if_no_ids,
    unread_id_columns,
)

Row = Mapping[Any, Any]
_EMPTY: Integers = np.empty(0, np.int64)
# What a row weighs with nothing in it, and the characters that weigh as much as an id.
_ROW_WEIGHT, _CHARACTERS_A_TOKEN = 64, 8


def batches_of(rows: Iterable[Row | Batch], part: str = "") -> Iterator[Batch]:
    """Group rows into batches, also those before a damaged one. A ready batch passes through."""
    held = _HeldRows(part)
    try:
        for row in rows:
            if isinstance(row, Batch):
                yield row
                continue
            held.add(row)
            if held.weight >= TOKENS_A_BATCH // 4:
                yield held.batch()
                held = _HeldRows(part)
    except UnreadableError:
        yield held.batch()
        raise
    yield held.batch()


@dataclass
class _HeldRows:
    """Of each row, only its ids and the start of its text are kept."""

    part: str
    arrays: list[dict[str, Integers]] = field(default_factory=list)
    texts: list[str | None] = field(default_factory=list)
    weight: int = 0
    unchecked: dict[str, None] = field(default_factory=dict)
    without_ids: str | None = None

    def add(self, row: Row) -> None:
        arrays = {name: self._integers(name, row[name]) for name in row if is_ids_or_labels(name)}
        text = row.get(TEXT_COLUMN)
        text = text[:LONGEST_TEXT] if isinstance(text, str) else None
        self.arrays.append(arrays)
        self.texts.append(text)
        self.weight += _ROW_WEIGHT + len(text or "") // _CHARACTERS_A_TOKEN
        self.weight += sum(array.size for array in arrays.values())
        self.unchecked |= dict.fromkeys(unread_id_columns(row))
        self.without_ids = self.without_ids or names_if_no_ids(row)

    def _integers(self, name: str, value: Any) -> Integers:
        array: Integers | None
        try:
            array = np.asarray([] if value is None else value)
        except (ValueError, TypeError):
            array = None
        if array is not None and (array.dtype.kind in "iu" or not array.size):
            return array.astype(np.int64, copy=False)
        self.unchecked[f"values of {name} that are no array of whole numbers"] = None
        return _EMPTY

    def batch(self) -> Batch:
        names = dict.fromkeys(name for row in self.arrays for name in row)
        columns = [column for name in names if (column := self._column(name)).values.size]
        # One id a row, and nothing else, is one run of tokens.
        is_flat = [(c.name, c.is_scalar) for c in columns] == [(BARE_COLUMN, True)]
        if is_flat:
            values = columns[0].values
            columns = [Column(BARE_COLUMN, values, np.array([0, values.size]))]
        rows, text = 1 if is_flat else len(self.arrays), self.texts.__getitem__
        unchecked = tuple(self.unchecked)
        return Batch(columns, rows, text, is_flat, unchecked, self.without_ids, self.part)

    def _column(self, name: str) -> Column:
        arrays = [row.get(name, _EMPTY) for row in self.arrays]
        return Column(
            name,
            values=np.concatenate([array.ravel() for array in arrays]),
            offsets=np.cumsum([0, *(array.size for array in arrays)]),
            is_scalar=all(array.ndim == 0 or not array.size for array in arrays),
            lengths=np.array([array.shape[-1] if array.ndim else 1 for array in arrays]),
        )
