"""Arrow and Parquet."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from envsmith.preflight.data.batch import (
    TOKENS_A_BATCH,
    Advance,
    Batch,
    Column,
    Integers,
    UnreadableError,
    release,
)
from envsmith.preflight.data.columns import TEXT_COLUMN, is_wanted, lacking_ids, passed_over

_PARQUET_BUFFER = 4 << 20
_MOST_PARQUET_ROWS = 8192
_BYTES_A_BATCH = 16 << 20


def arrow_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    """The file is mapped, so that other columns are never read and one huge batch costs nothing."""
    with path.open("rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    source = pa.BufferReader(pa.py_buffer(pages))
    is_stream = pages[:6] != b"ARROW1"
    if is_stream:
        records = reader = pa.ipc.open_stream(source)
    else:
        reader = pa.ipc.open_file(source)
        records = map(reader.get_batch, range(reader.num_record_batches))
    yield _unread_columns(reader.schema)
    if not any(map(is_wanted, reader.schema.names)):
        return
    for record in records:
        record.validate()
        size = record.nbytes
        step = max(1, record.num_rows * 8 * TOKENS_A_BATCH // max(size, 1))
        for start in range(0, record.num_rows, step):
            part = record.slice(start, step)
            yield _batch(part)
            advance(size * part.num_rows // record.num_rows)
            release(pages)
    if is_stream and source.tell() < len(pages):
        raise UnreadableError("more follows the end of its Arrow stream")


def parquet_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=_PARQUET_BUFFER, pre_buffer=False) as file:
        yield _unread_columns(file.schema_arrow)
        names = list(filter(is_wanted, file.schema_arrow.names))
        if not names:
            return
        metadata, size = file.metadata, path.stat().st_size
        has_text = TEXT_COLUMN in file.schema_arrow.names
        text_size = _first_text_size(file) if has_text else 0
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            values = sum(group.column(n).num_values for n in range(group.num_columns))
            row_size = max(text_size, group.total_byte_size // max(group.num_rows, 1), 1)
            step = min(
                group.num_rows * TOKENS_A_BATCH // max(values, 1),
                _BYTES_A_BATCH // row_size,
                _MOST_PARQUET_ROWS,
            )
            for record in file.iter_batches(
                max(step, 1), [index], names + [TEXT_COLUMN] * has_text
            ):
                yield _batch(record)
                advance(size * record.num_rows // metadata.num_rows)


def _first_text_size(file: Any) -> int:
    """A text that many rows share is stored once, so the file's own sizes do not show it."""
    first = next(file.iter_batches(1, columns=[TEXT_COLUMN]), None)
    return int(first.nbytes) if first else 0


def _unread_columns(schema: Any) -> Batch:
    example = {column.name: _example(column.type) for column in schema}
    return Batch([], 0, unchecked=tuple(passed_over(example)), without_ids=lacking_ids(example))


def _example(kind: Any) -> Any:
    """A value of that type, as far as its lists and whole numbers go."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return {member.name: _example(member.type) for member in kind}
    if pa.types.is_nested(kind):
        return [_example(kind.field(0).type)]
    return 0 if pa.types.is_integer(kind) else None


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
