"""What a laptop does needs nothing that Windows or macOS lacks. Neither system is run here."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from envsmith.cli.main import envsmith as command_group
from tests.support.commands import ROOT, Result
from tests.support.images import make_base
from tests.support.jobs import jsonl, model
from tests.support.libraries import DROPPED
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("no_engine")


def without_posix(*arguments, stdin=""):
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.without_posix", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "cp1252"},
        input=stdin,
        capture_output=True,
        encoding="cp1252",
    )
    return Result(done.returncode, done.stdout, done.stderr).checked(arguments)


def test_help_and_version():
    assert "version" in without_posix("--version").ok().stdout
    listed = without_posix("--help").ok().stdout
    assert all(name in listed for name in command_group.commands)


def test_lock_check_and_explain(index, compiler, tmp_path):
    compiler.stock_torch(index.folder)
    index.serves_ranges = False  # So that each wheel is read from the disk.
    target = ("--gpu", "a100", "--cuda", "12.4", "--json")
    locked = without_posix("lock", *target, "--base", make_base(tmp_path / "base")).ok()
    assert locked.json["packages"]["torch"] == "2.6.0"
    assert without_posix("check", "--json").ok().errors == []

    files = {"fused/__init__.py": "import torch", "fused/ops.abi3.so": compiler.extension(DROPPED)}
    files |= {f"fused/m{number}.py": "" for number in range(60)}  # Enough to call for helpers.
    files["fused/__init__.py"] += "".join(f"\nimport fused.m{number}" for number in range(60))
    make_wheel(index.folder, "fused", "1.0", ["torch"], files)
    Path("in.txt").write_text("torch==2.6.0\nfused==1.0\n")
    checked = without_posix("check", "-r", "in.txt", "--gpu", "a100", "--json")
    assert (checked.status, checked.first["cause"]) == (1, "torch-abi-mismatch")
    assert "torch==2.5.1" in checked.first["fix"]

    log = "\u2588 CUDA error: no kernel image is available for execution on the device\n"
    Path("job.log").write_text(log, encoding="utf-8")
    explained = without_posix("explain", "job.log")
    assert (explained.stderr, "gpu-arch-unsupported" in explained.stdout) == ("", True)


def test_preflight_reads_every_kind_of_data():
    table = pa.table({"input_ids": [[1, 2, 3]]})
    with pa.ipc.new_stream("data.arrow", table.schema) as writer:
        writer.write(table)
    data = ("data.arrow", ROOT / "tests/torch_files/tensor.pt", jsonl([[1, 32000]]))
    flags = [word for name in data for word in ("--data", name)]
    result = without_posix("preflight", "--gpu", "a100", "--model", model(), *flags, "--json")
    assert result.status == 1
    assert "data.jsonl" in result.errors[0]["message"] + "".join(result.errors[0]["evidence"])
    assert not any("data.arrow" in line or "tensor.pt" in line for line in result.json["unchecked"])
