"""A program that turns columns of Parquet files into Arrow streams.

It is a process of its own because arro3 aborts on some damaged files. It imports nothing of
envsmith, so that it starts quickly.

Each line of its input is a JSON request. It answers with Arrow streams, each after a line that
gives the bytes of the file that a row stands for, and then with the line `end`. If a file cannot
be read, it exits with the reason.
"""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from arro3.core import RecordBatchReader
from arro3.io import read_parquet, write_ipc_stream

_MOST_ROWS, _BYTES_A_BATCH = 8192, 16 << 20
# The types of Thrift's compact protocol, in which a Parquet footer is written.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
# The numbers of the fields in parquet.thrift: of the file, a schema element, a row group, a chunk.
_SCHEMA, _FILE_ROWS, _ROW_GROUPS = 2, 3, 4
_NAME, _CHILDREN = 4, 5
_CHUNKS, _GROUP_BYTES, _GROUP_ROWS = 1, 2, 3
_CHUNK_METADATA, _VALUES = 3, 5


class _Struct(dict[int, Any]):
    """The fields of a Thrift struct by their numbers, and the bytes that they were read from."""

    raw: bytes


class _Thrift(io.BytesIO):
    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.read(1)[0]
            number |= (byte & 127) << shift
            if byte < 128:
                break
        return number

    def fields(self) -> Iterator[tuple[int, int]]:
        """Yield the number and type of each field. The caller must read its value."""
        number = 0
        while byte := self.read(1)[0]:
            number = number + (byte >> 4) if byte >> 4 else self.value(_I16)
            yield number, byte & 15

    def items(self) -> Iterator[Any]:
        count, kind = divmod(self.read(1)[0], 16)
        for _ in range(self._varint() if count == 15 else count):
            yield self.value(max(kind, _BYTE))  # In a list, a boolean takes a byte.

    def value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            number = self._varint()
            return (number >> 1) ^ -(number & 1)
        if kind == _STRUCT:
            start = self.tell()
            struct = _Struct({number: self.value(inner) for number, inner in self.fields()})
            struct.raw = bytes(self.getbuffer()[start : self.tell()])
            return struct
        if kind in (_LIST, _SET):
            return list(self.items())
        if kind == _BINARY:
            return self.read(self._varint())
        if kind in (_BYTE, _DOUBLE):
            return self.read(1 if kind == _BYTE else 8)[0]
        if kind not in (_TRUE, _FALSE):
            raise ValueError("its Parquet footer cannot be parsed")
        return kind == _TRUE


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _struct(*fields: tuple[int, int, Any]) -> bytes:
    """Encode fields, each a number, a type and a value. A list holds encoded structs."""
    data = b""
    for number, kind, value in fields:
        data += bytes([kind]) + _varint(2 * number)
        if kind == _LIST:
            data += bytes([0xF0 | _STRUCT]) + _varint(len(value)) + b"".join(value)
        else:
            data += _varint(len(value)) + value if kind == _BINARY else _varint(2 * value)
    return data + b"\0"


class _WithFooter(io.FileIO):
    """A file that seems to have one more footer after its own."""

    def __init__(self, path: str, footer: bytes) -> None:
        super().__init__(path)
        self.size = os.path.getsize(path)
        self.tail = footer + len(footer).to_bytes(4, "little") + b"PAR1"

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return super().seek(offset + len(self.tail) if whence == os.SEEK_END else offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() < self.size:
            return super().read(size)
        data = self.tail[self.tell() - self.size :][:size]
        self.seek(len(data), os.SEEK_CUR)
        return data


def _subtree(elements: Iterator[_Struct]) -> list[_Struct]:
    """Take one column from the schema, which lists its tree depth first."""
    first = next(elements)
    return [first, *(one for _ in range(first.get(_CHILDREN, 0)) for one in _subtree(elements))]


def _read_group(
    path: str, schema: list[_Struct], group: _Struct, names: list[str], rows: int
) -> RecordBatchReader:
    """arro3 reads all of a file, so it is shown a footer with just this group and these columns."""
    elements, chunks = iter(schema[1:]), iter(group[_CHUNKS])
    kept_elements, kept_chunks, count = list[bytes](), list[bytes](), 0
    for _ in range(schema[0][_CHILDREN]):
        column = _subtree(elements)
        leaves = list(islice(chunks, sum(not one.get(_CHILDREN) for one in column)))
        if column[0][_NAME].decode() in names:
            kept_elements += [one.raw for one in column]
            kept_chunks += [one.raw for one in leaves]
            count += 1
    root = _struct((_NAME, _BINARY, b"schema"), (_CHILDREN, _I32, count))
    sizes = [(number, _I64, group[number]) for number in (_GROUP_BYTES, _GROUP_ROWS)]
    footer = _struct(
        (1, _I32, 1),  # The format's version.
        (_SCHEMA, _LIST, [root, *kept_elements]),
        (_FILE_ROWS, _I64, group[_GROUP_ROWS]),
        (_ROW_GROUPS, _LIST, [_struct((_CHUNKS, _LIST, kept_chunks), *sizes)]),
    )
    return read_parquet(_WithFooter(path, footer), batch_size=rows)


def _row_groups(path: str) -> Iterator[tuple[dict[int, Any], _Struct]]:
    """Yield each group with the file's metadata, one at a time since there may be thousands."""
    with open(path, "rb") as file:
        file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-8 - size, os.SEEK_END)
        footer = _Thrift(file.read(size))
    metadata: dict[int, Any] = {}
    for number, kind in footer.fields():
        if number == _ROW_GROUPS:
            yield from ((metadata, group) for group in footer.items() if group[_GROUP_ROWS])
            return
        metadata[number] = footer.value(kind)


def _streams(path: str, names: list[str], text: str, tokens: int) -> Iterator[tuple[float, Any]]:
    """With no names, yield only the schema. A batch holds about `tokens` values."""
    if not names:
        yield 0, RecordBatchReader.from_batches(read_parquet(path).schema, [])
        return
    text_size = None
    for metadata, group in _row_groups(path):
        schema, rows = metadata[_SCHEMA], group[_GROUP_ROWS]
        if text_size is None:
            # A text that many rows share is stored once, so the file's own sizes do not show it.
            text_size = next(_read_group(path, schema, group, [text], 1)).nbytes if text else 0
        values = sum(chunk[_CHUNK_METADATA][_VALUES] for chunk in group[_CHUNKS])
        row_size = max(text_size, group[_GROUP_BYTES] // rows, 1)
        step = min(rows * tokens // max(values, 1), _BYTES_A_BATCH // row_size, _MOST_ROWS)
        reader = _read_group(path, schema, group, names, max(step, 1))
        yield os.path.getsize(path) / max(metadata[_FILE_ROWS], 1), reader


def main() -> None:
    output = sys.stdout.buffer
    for line in sys.stdin:
        for bytes_a_row, reader in _streams(**json.loads(line)):
            output.write(f"{bytes_a_row}\n".encode())
            write_ipc_stream(reader, output, compression=None)
        output.write(b"end\n")
        output.flush()


if __name__ == "__main__":
    try:
        main()
    except BaseException as error:  # A panic in arro3 is not an Exception.
        reason = str(error).strip().partition("\n")[0]
        sys.exit(reason.rpartition("`Err` value: ")[2].replace("C Data interface error: ", ""))
