"""Which stack a lock takes with every source at hand, under the sources' real file names."""

import os
import random
from concurrent.futures import CancelledError
from pathlib import Path
from urllib.parse import quote

import pytest

from envsmith.analysis.checker import Checker
from envsmith.model import host
from envsmith.model.lockfile import read_lock
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache
from tests.support.commands import envsmith, in_process
from tests.support.libraries import KEPT
from tests.support.real_names import index_torch, upstream_flash_attn
from tests.support.sources import GitHub, PyTorchIndex
from tests.support.wheels import make_wheel

LOCK = Path("pylock.toml")
OLD = ("--gpu", "a100", "--cuda", "11.8")
A100 = "NVIDIA A100-SXM4-80GB"
TRITON = {"2.0.1": "2.0.0", "2.1.1": "2.1.0", "2.1.2": "2.1.0", "2.6.0": "3.2.0"}


def put(shelf, name, version, requires, files=None):
    project, *_, python, abi, platform = Path(name).stem.split("-")
    wheel = make_wheel(shelf, project, version, requires, files, f"{python}-{abi}-{platform}")
    return wheel.rename(shelf / name)


@pytest.fixture
def pytorch(index, tmp_path, monkeypatch):
    make_wheel(index.folder, "triton", "2.1.0")
    with PyTorchIndex(tmp_path / "pytorch") as pytorch, GitHub(tmp_path / "github") as github:
        for torch, triton in TRITON.items():
            version = f"{torch}+cu118"
            put(pytorch.shelf("cu118"), index_torch(version), version, [f"triton=={triton}"])
        for release, cuda, torch in (
            ("2.6.3", "118", "2.0"),
            ("2.7.3", "11", "2.1"),
            ("2.7.3", "11", "2.6"),
        ):
            name = upstream_flash_attn(release, cuda, torch)
            put(github.shelf(f"v{release}"), name, release, ["torch", "einops"])
        sources = f"pypi={index.url},pytorch={pytorch.url},github={github.url}"
        monkeypatch.setenv("ENVSMITH_SOURCES", sources)
        yield pytorch


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Sets what nvidia-smi lists, which is nothing at first."""
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    tool.touch(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")

    def has(name, capability, driver):
        answer = f"echo '{name}, {capability}, {driver}'" if capability else "exit 2"
        script = f"case $1 in *compute_cap*) {answer};; *) echo '{name}, {driver}';; esac"
        tool.write_text(f"#!/bin/sh\n{script}\n")

    return has


def lock(*flags):
    return in_process("lock", *flags).ok()


def said(result, cause):
    return [found for found in result.json["findings"] if found["cause"] == cause]


def wheels_read(server):
    return {path.rpartition("/")[2] for path, _ in server.requests if ".whl" in path}


@pytest.mark.parametrize("flags", [(), ("--with", "bitsandbytes")])
def test_a_whole_stack_on_a_lower_cuda_wins_and_no_other_torch_is_read(pytorch, flags):
    result = lock(*OLD, "--driver", "520.61.05", *flags)
    packages = result.json["packages"]
    assert (packages["torch"], packages["bitsandbytes"]) == ("2.0.1", "0.45.0")
    assert (packages["flash-attn"].partition("+")[0], result.json["left_out"]) == ("2.6.3", {})
    assert wheels_read(pytorch) == set()
    (substitution,) = said(result, "cuda-substituted")
    assert "bitsandbytes needs libcusparse" in substitution["message"]
    assert substitution["fix"].endswith("--with torch==2.1.2+cu118.")
    shown = in_process("matrix", "show", *OLD, "--driver", "520", "torch==2.1.2+cu118").json
    assert shown["best"] == "2.0.1"
    assert "takes bitsandbytes" in shown["why"]["torch==2.1.2+cu118"][0]


@pytest.mark.parametrize(
    "flags",
    ["--gpu h100", "--gpu a100 --with torch==2.1.2+cu118", "--gpu a100 --without bitsandbytes"],
)
def test_the_cuda_that_was_asked_for_stays_where_no_lower_one_takes_more(pytorch, flags):
    result = lock("--cuda", "11.8", "--driver", "520", *flags.split()).json
    assert (result["packages"]["torch"], list(result["left_out"])) == (
        "2.1.2+cu118",
        ["bitsandbytes"],
    )


def test_a_rule_that_a_requirement_overrules_is_put_to_the_test_on_one_torch(
    pytorch, index, compiler
):
    needy = compiler.library("_C.so", against=(compiler.library("libcusparse.so.11"),))
    files = {"bitsandbytes/__init__.py": "from . import _C", "bitsandbytes/_C.abi3.so": needy}
    make_wheel(index.folder, "bitsandbytes", "0.45.0", ["torch"], files)
    flags = "--gpu h100 --cuda 11.8 --driver 520 --with bitsandbytes==0.45.0"
    result = in_process("lock", *flags.split())
    assert (result.status, result.causes) == (1, ["cuda-library-missing"])
    assert wheels_read(pytorch) == {quote(index_torch("2.1.2+cu118"))}


def test_a_conflict_on_one_cuda_moves_the_stack_to_a_lower_one(pytorch, index):
    shelf, version = pytorch.shelf("cu118"), "2.6.0+cu118"
    for wheel in shelf.iterdir():
        wheel.unlink()
    make_wheel(index.folder, "accelerate", "0.1")
    put(shelf, index_torch(version), version, ["triton==3.2.0", "accelerate==0.1"])
    result = lock(*OLD)
    assert (result.json["cuda"], result.json["packages"]["accelerate"]) == ("11.7", "1.12.0")
    assert "requirements conflict" in said(result, "cuda-substituted")[0]["message"]


def test_a_library_that_no_wheel_holds_is_not_looked_for_in_each_torch(
    index, compiler, monkeypatch
):
    compiler.stock_torch(index.folder)
    for old in index.folder.glob("bitsandbytes-*"):
        old.unlink()
    needy = compiler.extension(KEPT, against=(compiler.library("libcusparse.so.12"),))
    files = {"bitsandbytes/__init__.py": "from . import _C", "bitsandbytes/_C.abi3.so": needy}
    make_wheel(index.folder, "bitsandbytes", "0.50.2", ["torch"], files)
    checked, check = [], Checker.check

    def counted(checker, site, *arguments, **options):
        if "bitsandbytes" in site.packages:
            checked.append(str(site.packages["torch"].version))
        return check(checker, site, *arguments, **options)

    monkeypatch.setattr(Checker, "check", counted)
    assert "libcusparse.so.12" in lock(*OLD[:3], "12.4").json["left_out"]["bitsandbytes"]
    assert checked == ["2.6.0"]

    # An older torch that brings the library is still found.
    files = compiler.torch_files([KEPT])
    files["torch/lib/libcusparse.so.12"] = compiler.library("libcusparse.so.12")
    files["torch/lib/libtorch_global_deps.so"] = compiler.library(
        "libtorch_global_deps.so",
        against=(compiler.cudart(), files["torch/lib/libcusparse.so.12"]),
        runpath="$ORIGIN:$ORIGIN/../../nvidia/cuda_runtime/lib",
    )
    make_wheel(index.folder, "torch", "2.5.1", ["triton==3.1.0", "nvidia-cuda-runtime-cu12"], files)
    packages = lock(*OLD[:3], "12.4", "--upgrade").json["packages"]
    assert (packages["torch"], packages["bitsandbytes"]) == ("2.5.1", "0.50.2")


def test_a_floor_above_the_driver_of_the_cuda_asked_for_is_said_before_any_check(pytorch):
    result = envsmith("lock", *OLD).ok()
    assert result.stderr.index("--driver 520") < result.stderr.index("Checking the files")
    (warning,) = said(lock(), "driver-too-old")
    assert warning["severity"] == "warning"
    assert all(fact in warning["message"] for fact in ("525.60.13", "Triton", "520.61.05"))
    assert lock("--driver", "520").json["min_driver"] == "450.80.02"


@pytest.mark.parametrize(
    "flags",
    ["--gpu a100 --cuda 11.8 --driver 535", "--gpu l4 --cuda 11.7", "--gpu a100 --cuda 12.7"],
)
def test_a_floor_that_the_target_must_meet_anyway_is_no_warning(pytorch, flags):
    assert said(lock(*flags.split()), "driver-too-old") == []


@pytest.mark.parametrize(
    ("flags", "driver", "torch", "is_warned"),
    [
        ("--gpu a100 --cuda 11.8", "520.61.05", "2.0.1", False),
        ("--gpu sm_80", "520.61.05", "2.0.1", False),
        ("--gpu a100 --cuda 11.8", "535.104.05", "2.6.0+cu118", False),
        ("--gpu a100 --cuda 11.8 --driver 535", "520.61.05", "2.6.0+cu118", False),
        # A newer driver raises nothing, since the lock may be for other machines too.
        ("--gpu a100", "580.65.06", "2.10.0", False),
        ("--gpu a100 --gpu b200", "535.104.05", "2.10.0", False),
        ("--gpu a30", "520.61.05", "2.10.0", False),
        ("--gpu a100 --cuda 12.4", "520.61.05", "2.6.0", True),
    ],
)
def test_the_driver_counts_where_the_named_gpu_is_this_machines(
    pytorch, machine, flags, driver, torch, is_warned
):
    machine(A100, "8.0", driver)
    result = lock(*flags.split())
    assert result.json["packages"]["torch"] == torch
    assert bool(said(result, "driver-too-old")) == is_warned
    notes = [found["message"] for found in said(result, "candidate-rejected")]
    assert any(driver in note for note in notes) == (torch == "2.0.1")
    if "--cuda" in flags:
        assert in_process("matrix", "show", *flags.split()).json["best"] == torch


def test_a_lock_is_the_same_on_a_machine_with_another_driver(pytorch, machine):
    lock(*OLD)
    before = LOCK.read_bytes()
    machine(A100, "8.0", "520.61.05")
    (warning,) = said(lock(*OLD, "--locked"), "driver-too-old")
    assert "this machine has 520.61.05" in warning["message"]
    lock(*OLD)
    assert LOCK.read_bytes() == before

    assert lock(*OLD, "--upgrade").json["min_driver"] == "450.80.02"
    machine(A100, "8.0", "580.65.06")
    lock(*OLD, "--locked")


def test_a_plan_does_not_depend_on_the_machine_that_makes_it(pytorch, machine):
    machine(A100, "8.0", "520.61.05")
    Path("envsmith-matrix.yaml").write_text("gpus: [a100]\ncuda: [11.8]\n")
    in_process("matrix", "plan")
    (planned,) = Path().rglob("pylock*.toml")
    assert str(read_lock(planned).versions["torch"]) == "2.6.0+cu118"


def test_an_nvidia_smi_that_refuses_compute_cap_still_gives_the_target(index, machine):
    machine("Tesla T4", None, "470.82.01")
    assert lock().json["cuda"] == "11.7"
    assert [gpu.name for gpu in read_lock(LOCK).target.gpus] == ["T4"]
    machine("NVIDIA Unheard Of", None, "470.82.01")
    assert "Unheard Of" in in_process("lock", "-o", "pylock.b.toml").first["message"]
    assert lock("--gpu", "t4", "-o", "pylock.b.toml").json["cuda"] == "12.8"


def test_the_memory_is_read_without_sysconf(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "sysconf")
    assert host.host_memory() > 0
    sizes = {tmp_path / "meminfo": 1024, tmp_path / "memory.max": 1}
    monkeypatch.setattr(host, "_MEMORY_SIZES", sizes)
    assert host.host_memory() is None
    (tmp_path / "meminfo").write_text("MemTotal:        8388608 kB\nMemFree: 1 kB\n")
    for limit, expected in (("max", 8), (2 << 30, 2)):
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        assert host.host_memory() == expected


def test_a_wheel_that_is_mostly_read_is_fetched_once_for_the_lock_and_the_build(index, compiler):
    compiler.stock_torch(index.folder)
    files = compiler.torch_files([KEPT])
    # Neither is half of the wheel, and both together are.
    for number, name in enumerate(("lib/libtorch_cuda.so", "_C.abi3.so", "data.bin")):
        padding = random.Random(number).randbytes(3 << 20)
        files[f"torch/{name}"] = files.get(f"torch/{name}", b"") + padding
    requires = ["triton==3.2.0", "nvidia-cuda-runtime-cu12"]
    wheel = make_wheel(index.folder, "torch", "2.6.0", requires, files)
    lock("--gpu", "a100", "--cuda", "12.4", "--without", "deepspeed")
    assert index.ranged_bytes[wheel.name] < 2 << 20
    index.downloads.clear()
    in_process("build", "--into", "venv").ok()
    assert wheel.name not in index.downloads


def test_an_interrupt_ends_the_download_of_a_whole_wheel(index):
    lock("--gpu", "t4")
    remote = Remote(select_sources(), Cache(Path("other").absolute()))
    remote.cancelled.set()
    with pytest.raises(CancelledError):
        remote.download(read_lock(LOCK).packages[0].artifact)
