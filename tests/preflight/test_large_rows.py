"""Rows far larger than their ids."""

import json
import subprocess
import sys
from pathlib import Path

import ijson
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.jobs import jsonl, model, preflight

MEASURED = """
import os, sys
from envsmith.cli.main import invoke
invoke(sys.argv[1:])
def peak(process):
    return int(open(f"/proc/{process}/status").read().split("VmHWM:")[1].split()[0])
def is_child(process):
    try:
        return f"PPid:\\t{os.getpid()}\\n" in open(f"/proc/{process}/status").read()
    except OSError:
        return False
print(sum(map(peak, ["self", *filter(is_child, os.listdir("/proc"))])), file=sys.stderr)
"""


def peak_megabytes(name):
    arguments = ["preflight", "--model", model(), "--data", name, "--json"]
    done = subprocess.run([sys.executable, "-c", MEASURED, *arguments], capture_output=True)
    assert json.loads(done.stdout)["findings"][0]["cause"] == "token-out-of-range"
    return int(done.stderr.split()[-1]) / 1000


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.arrow"])
def test_memory_does_not_grow_with_the_text(name):
    def peak_with(count):
        rows = [{"text": "word " * 40_000, "input_ids": [1, 40000]}] * count
        if name == "a.parquet":
            pa.parquet.write_table(pa.Table.from_pylist(rows), name)
        elif name == "a.arrow":
            table = pa.Table.from_pylist(rows)  # It is written as one batch.
            with pa.ipc.new_file(name, table.schema) as writer:
                writer.write_table(table)
        elif name == "a.json":
            Path(name).write_text(json.dumps(rows))
        else:
            jsonl(rows, name)
        return peak_megabytes(name)

    assert peak_with(900) - peak_with(300) < 40  # Of 120 MB more text.


@pytest.mark.parametrize("before", [0, 1])
def test_a_line_may_have_any_length(before):
    long = {"text": 'a "word" ' * (3 << 20), "input_ids": [1, 2, 40000]}
    result = preflight("--model", model(), "--data", jsonl([*[[1]] * before, long, [50000]]))
    assert result.first["message"].startswith(f"row {before}, position 2 of input_ids")
    assert "2 ids are out of range" in result.first["message"]
    assert result.json["data"]["rows"] == before + 2


def test_the_parser_is_not_given_a_long_text_bit_by_bit(monkeypatch):
    """It would scan the text anew each time."""
    sizes, real = [], ijson.basic_parse_coro

    class Counting:
        def __init__(self, *arguments, **options):
            self.parser = real(*arguments, **options)
            self.close = self.parser.close

        def send(self, piece):
            sizes.append(len(piece))
            self.parser.send(piece)

    monkeypatch.setattr(ijson, "basic_parse_coro", Counting)
    data = jsonl([{"text": 'a "word" ' * (1 << 20), "input_ids": [40000] * 100_000}])
    assert preflight("--model", model(), "--data", data).json["data"]["tokens"] == 100_000
    assert sum(sizes) == Path(data).stat().st_size
    # The text goes in at once, and the ids after it do not go with it.
    assert 10.5 < max(sizes) / (1 << 20) < 11.1
