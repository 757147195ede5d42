"""The readers of Arrow and Parquet give back what pyarrow wrote."""

from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from envsmith.preflight.data.batch import UnreadableError
from envsmith.preflight.data.files import batches_in

ROWS = [[1, 2], None, [3, 200], [4, 5]]
TEXTS = ["short", None, "longer than a view holds: é", "short"]
# Columns with every layout of buffers, which must be stepped over to reach the ids.
OTHERS = {
    "nothing": pa.nulls(4),
    "flag": [True] * 4,
    "price": [Decimal("1.5")] * 4,
    "messages": [[{"role": "user", "content": "hello"}]] * 4,
    "pairs": pa.array([[("a", 0.5)]] * 4, pa.map_(pa.string(), pa.float32())),
    "source": pa.array(["a", "b"] * 2).dictionary_encode(),
    "image": pa.array([b"ab"] * 4, pa.large_binary()),
}
_TAGS = pa.array([0] * 4, pa.int8())
ONLY_IN_ARROW = {
    "view": pa.array(["far too long to stand in its view"] * 4, pa.string_view()),
    "windows": pa.array([[0.5]] * 4, pa.list_view(pa.float32())),
    "sparse": pa.UnionArray.from_sparse(_TAGS, [pa.array(["a"] * 4)]),
    "dense": pa.UnionArray.from_dense(_TAGS, pa.array([0] * 4, pa.int32()), [pa.array(["a"])]),
    "run_lengths": pa.RunEndEncodedArray.from_arrays([4], ["a"]),
}


def arrow(new, **options):
    def write(columns):
        table = pa.table({**ONLY_IN_ARROW, **columns})
        with new("a.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=3)
        return Path("a.arrow")

    return write


def parquet(**options):
    def write(columns):
        pa.parquet.write_table(pa.table(columns), "a.parquet", row_group_size=3, **options)
        return Path("a.parquet")

    return write


WRITERS = {
    "stream": arrow(pa.ipc.new_stream),
    "old stream": arrow(pa.ipc.new_stream, use_legacy_format=True),
    "zstd stream": arrow(pa.ipc.new_stream, compression="zstd"),
    "file": arrow(pa.ipc.new_file),
    "lz4 file": arrow(pa.ipc.new_file, compression="lz4"),
    "parquet": parquet(),
    "zstd parquet": parquet(compression="zstd", data_page_version="2.0", write_page_index=True),
    "gzip parquet": parquet(compression="gzip", use_compliant_nested_type=False),
}
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def read(path):
    """Return the ids and the text of each row, and what was left unchecked."""
    rows, texts, unchecked = [], [], set()
    for batch in batches_in(path, lambda size: None):
        for column in batch.columns:
            rows += [column.values[start:end].tolist() for start, end in pairwise(column.offsets)]
        texts += map(batch.text, range(batch.rows))
        unchecked |= set(batch.unchecked)
    return rows, texts, unchecked


@every_format
@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (pa.list_(pa.int64()), pa.string()),
        (pa.large_list(pa.uint8()), pa.large_string()),
        (pa.list_(pa.int16(), 2), pa.string_view()),
        (pa.list_(pa.uint32()), pa.dictionary(pa.int8(), pa.string())),
    ],
)
def test_ids_and_texts_are_found_among_other_columns(write, ids, text):
    path = write({**OTHERS, "text": pa.array(TEXTS, text), "input_ids": pa.array(ROWS, ids)})
    assert read(path) == ([row or [] for row in ROWS], TEXTS, set())


@every_format
def test_nulls_and_other_types_are_reported(write):
    nested = [[[1, None], None, [2]], [], None, [[3]]]
    labels = [[0.5]] * 4
    rows, _, unchecked = read(write({"input_ids": nested, "labels": labels}))
    assert rows == [[1, 0, 2], [], [], [3]]
    assert unchecked == {"the nulls in input_ids", "labels, which holds float and not ids"}


def test_a_dictionary_may_grow_from_batch_to_batch():
    texts = [pa.DictionaryArray.from_arrays([n], ["a", "b"][: n + 1]) for n in (0, 1)]
    table = pa.table({"text": pa.chunked_array(texts), "input_ids": [[1], [2]]})
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream("a.arrow", table.schema, options=options) as writer:
        writer.write_table(table)
    assert read(Path("a.arrow")) == ([[1], [2]], ["a", "b"], set())


def test_the_rows_before_a_damaged_row_group_are_read_and_so_is_the_next_file():
    path = parquet()({"input_ids": ROWS})
    whole = path.read_bytes()
    start = pa.parquet.read_metadata(path).row_group(1).column(0).data_page_offset
    path.write_bytes(whole[:start] + b"\xff" * 8 + whole[start + 8 :])
    batches = batches_in(path, lambda size: None)
    assert [next(batches).rows, next(batches).rows] == [0, 3]
    with pytest.raises(UnreadableError, match=r"damaged.*Parquet"):
        next(batches)
    path.write_bytes(whole)
    assert len(read(path)[0]) == 4
