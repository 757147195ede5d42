"""The reader for each kind of data file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from stat import S_ISREG

from envsmith.preflight.data.arrays import numpy_batches
from envsmith.preflight.data.arrow import arrow_batches
from envsmith.preflight.data.batch import Advance, Batch, UnreadableError
from envsmith.preflight.data.json_files import json_batches
from envsmith.preflight.data.parquet import parquet_batches
from envsmith.preflight.data.torch_files import torch_batches

Reader = Callable[[Path, Advance], Iterator[Batch]]
_READERS: dict[str, Reader] = {
    **dict.fromkeys((".arrow", ".feather", ".ipc"), arrow_batches),
    **dict.fromkeys((".parquet", ".pq"), parquet_batches),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), json_batches),
    **dict.fromkeys((".npy", ".npz"), numpy_batches),
    **dict.fromkeys((".pt", ".pth", ".bin"), torch_batches),
}


def reader_of(path: Path) -> Reader | None:
    suffixes = [suffix.lower() for suffix in path.suffixes] or [""]
    is_packed = suffixes[-1] in (".gz", ".bz2", ".xz") and "json" in "".join(suffixes[-2:-1])
    return json_batches if is_packed else _READERS.get(suffixes[-1])


def batches_in(path: Path, advance: Advance) -> Iterator[Batch]:
    reader = reader_of(path)
    if reader is None:
        raise UnreadableError("envsmith reads ids from Arrow, Parquet, JSON, NumPy and torch files")
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise UnreadableError("it is not a regular file")
        if not status.st_size:
            raise UnreadableError("it is empty")
        yield from reader(path, advance)
    except OSError as error:
        raise UnreadableError(error.strerror or str(error).partition("\n")[0]) from error
    except UnreadableError:
        raise
    except Exception as error:  # The libraries that parse these formats may raise anything.
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise UnreadableError(f"it is damaged, or in another format: {reason}") from error
