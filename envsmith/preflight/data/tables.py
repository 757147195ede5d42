"""Arrow and Parquet."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from envsmith.preflight.data.batch import (
    TEXT_COLUMN,
    TOKENS_A_BATCH,
    Advance,
    Batch,
    Column,
    Integers,
    is_wanted,
    no_ids,
    release,
)

_PARQUET_BUFFER = 4 << 20
_MOST_PARQUET_ROWS = 8192


def arrow_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    """The file is mapped, so that other columns are never read and one huge batch costs nothing."""
    with path.open("rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if pages[:6] == b"ARROW1":
        reader = pa.ipc.open_file(pa.py_buffer(pages))
        records = map(reader.get_batch, range(reader.num_record_batches))
    else:
        records = reader = pa.ipc.open_stream(pa.py_buffer(pages))
    _require_ids(reader.schema)
    for record in records:
        record.validate()
        size = record.nbytes
        step = max(1, record.num_rows * 8 * TOKENS_A_BATCH // max(size, 1))
        for start in range(0, record.num_rows, step):
            part = record.slice(start, step)
            yield _batch(part)
            advance(size * part.num_rows // record.num_rows)
            release(pages)


def parquet_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=_PARQUET_BUFFER, pre_buffer=False) as file:
        names = _require_ids(file.schema_arrow)
        metadata, size = file.metadata, path.stat().st_size
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            values = sum(group.column(n).num_values for n in range(group.num_columns))
            step = min(
                max(1, group.num_rows * TOKENS_A_BATCH // max(values, 1)), _MOST_PARQUET_ROWS
            )
            for record in file.iter_batches(step, [index], names):
                yield _batch(record)
                advance(size * record.num_rows // metadata.num_rows)


def _require_ids(schema: Any) -> list[str]:
    if not any(map(is_wanted, schema.names)):
        raise no_ids(schema.names)
    return [name for name in schema.names if is_wanted(name) or name == TEXT_COLUMN]


def _batch(record: Any) -> Batch:
    columns, unchecked = [], []
    for name, array in zip(record.schema.names, record.columns, strict=True):
        if not is_wanted(name):
            continue
        offsets, is_scalar, longest = np.arange(len(array) + 1), True, None
        while _is_list(array := getattr(array, "storage", array)):
            array.validate(full=True)
            sizes = array.value_lengths().fill_null(0).to_numpy()
            longest = None if is_scalar else _longest(sizes, offsets)
            offsets = np.concatenate([[0], np.cumsum(sizes)])[offsets]
            array, is_scalar = array.flatten(), False
        if not pa.types.is_integer(array.type):
            unchecked += [f"{name}, which holds {array.type} and not ids"] if len(array) else []
            continue
        if array.null_count:
            unchecked.append(f"the nulls in {name}")
            array = array.fill_null(0)
        columns.append(Column(name, array.to_numpy(), offsets, is_scalar, longest))
    has_text = TEXT_COLUMN in record.schema.names
    return Batch(
        columns,
        record.num_rows,
        lambda row: record[TEXT_COLUMN][row].as_py() if has_text else None,
        unchecked=unchecked,
    )


def _longest(sizes: Integers, offsets: Integers) -> Integers:
    """Of the sequences that each row holds."""
    longest: Integers = np.maximum.reduceat(np.append(sizes, 0), offsets[:-1]) * (
        np.diff(offsets) > 0
    )
    return longest


def _is_list(array: Any) -> bool:
    return isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
