"""Read Parquet through parquet_worker.py, which hands it over as Arrow."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, cast

from envsmith.preflight.data.arrow import record_batch, unread_columns
from envsmith.preflight.data.arrow_format import ArrowField, ArrowStream, read_arrow_stream
from envsmith.preflight.data.batch import TOKENS_A_BATCH, Advance, Batch
from envsmith.preflight.data.columns import TEXT_COLUMN, is_ids_or_labels

# glibc would otherwise return each batch's memory to the system, and pay to get it back.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def parquet_batches(path: Path, advance: Advance) -> Iterator[Batch]:
    path.open("rb").close()  # If it cannot be opened, the system's own reason is the clearest.
    worker = _worker()
    try:
        fields = worker.schema(path)
        yield unread_columns(fields)
        names = [column.name for column in fields]
        if wanted := list(filter(is_ids_or_labels, names)):
            text = TEXT_COLUMN if TEXT_COLUMN in names else ""
            for bytes_a_row, (_, records) in worker.read(path, wanted, text):
                for record in records:
                    yield record_batch(record, 0, record.rows)
                    advance(int(bytes_a_row * record.rows))
    except BaseException as error:
        # The worker has died, or is in the middle of an answer. The next file gets a new one.
        _worker.cache_clear()
        if (reason := worker.stop()) and isinstance(error, ValueError):
            raise ValueError(reason) from error
        raise


class _Worker:
    """A running parquet_worker.py."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("parquet_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**_KEEP_FREED_MEMORY, **os.environ},
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        atexit.register(self.stop)
        if sys.platform == "linux":
            with suppress(ImportError, OSError):  # A larger pipe is a tenth faster.
                import fcntl

                fcntl.fcntl(self._answers, fcntl.F_SETPIPE_SZ, 1 << 20)

    def read(
        self, path: Path, names: list[str], text: str = ""
    ) -> Iterator[tuple[float, ArrowStream]]:
        request = {"path": str(path.absolute()), "names": names, "text": text}
        self._requests.write(json.dumps({**request, "tokens": TOKENS_A_BATCH}).encode() + b"\n")
        self._requests.flush()
        while (line := self._answers.readline()) != b"end\n":
            yield float(line), read_arrow_stream(self._answers.read)

    def schema(self, path: Path) -> tuple[ArrowField, ...]:
        [fields] = [fields for _, (fields, records) in self.read(path, []) if not list(records)]
        return fields

    def stop(self) -> str:
        """End the worker, and return the last line of its stderr, which says why it failed."""
        atexit.unregister(self.stop)
        with suppress(OSError), self._process:
            self._process.kill()
        with self._errors as errors:
            errors.seek(0)
            return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


@cache
def _worker() -> _Worker:
    """One worker reads all files, since a dataset may have thousands."""
    return _Worker()
