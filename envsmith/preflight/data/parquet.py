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

from envsmith.preflight.data.arrow import record_batch, unread_columns
from envsmith.preflight.data.arrow_format import ArrowField, ArrowStream, read_arrow_stream
from envsmith.preflight.data.batch import TOKENS_A_BATCH, Advance, Batch
from envsmith.preflight.data.columns import TEXT_COLUMN, is_ids_or_labels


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
    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("parquet_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # glibc would otherwise give back the memory of each batch, and fault it in again.
            env={"MALLOC_TOP_PAD_": str(32 << 20), **os.environ},
        )
        atexit.register(self.stop)

    def read(
        self, path: Path, names: list[str], text: str = ""
    ) -> Iterator[tuple[float, ArrowStream]]:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests
        assert answers
        request = {"path": str(path.absolute()), "names": names, "text": text}
        requests.write(json.dumps({**request, "tokens": TOKENS_A_BATCH}).encode() + b"\n")
        requests.flush()
        while (line := answers.readline()) != b"end\n":
            yield float(line), read_arrow_stream(answers.read)

    def schema(self, path: Path) -> tuple[ArrowField, ...]:
        [fields] = [fields for _, (fields, records) in self.read(path, []) if not list(records)]
        return fields

    def stop(self) -> str:
        """Return the last thing that it said, which is why it failed if it did."""
        atexit.unregister(self.stop)
        with suppress(OSError), self._process:
            self._process.kill()
        with self._errors as errors:
            errors.seek(0)
            return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


@cache
def _worker() -> _Worker:
    """One serves all files, since a dataset may have thousands."""
    return _Worker()
