"""The probe in small environments: real processes and the real loader, with a stand-in torch."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from envsmith.compat.load import load_matrix
from envsmith.model.lockfile import read_lock
from envsmith.model.target import Release
from envsmith.smoke.blame import InstalledPackages, findings_for
from envsmith.smoke.launch import probe_arguments
from envsmith.smoke.planning import plan_for
from envsmith.smoke.probe import hardware
from envsmith.smoke.probe.outcome import Outcome, Problem
from envsmith.smoke.probe.plan import Plan
from envsmith.smoke.probe.worker import on_another_core
from envsmith.smoke.verdict import FinishedCheck, judge
from tests.support.commands import PYTHON, unavailable, uv
from tests.support.forked import envsmith
from tests.support.probe import run_check
from tests.support.wheels import make_wheel

# Just enough for the torch check to go on to the others.
_IMPORTABLE_TORCH = """
from types import SimpleNamespace
__version__ = "2.0.1"
version = SimpleNamespace(cuda=None)
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=False)
"""
_GPU_TRACE = "_ZN3c104impl8GPUTrace13gpuTraceStateE"
_CXX11_ERROR = (
    "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)


@pytest.fixture
def smoke(tmp_path):
    def run(*flags, torch="raise ImportError('no')", wheels=(), env=None):
        files = {"torch/__init__.py": torch, "torch/version.py": "cuda = '12.4'\n"}
        wheels = [make_wheel(tmp_path, "torch", "2.0.1", files=files), *wheels]
        uv("venv", "--clear", "--python", sys.executable, "env")
        uv("pip", "install", "--no-cache", "--no-deps", "--python", "env/bin/python", *wheels)
        return envsmith("smoke", "--env", "env", "--json", *flags, env=env)

    return run


@pytest.fixture
def extension(gcc, tmp_path):
    """A wheel with one compiled library that looks like a torch extension."""

    def make(code, requires=()):
        source = f'const char *links = "libc10.so";\n{code}'
        command = [gcc, "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "_C.so"]
        subprocess.run(command, input=source.encode(), check=True)
        files = {"ext/__init__.py": "", "ext/_C.so": (tmp_path / "_C.so").read_bytes()}
        return make_wheel(tmp_path, "ext", "1.0", requires, files)

    return make


def finding_about(result, package):
    return next(f for f in result.json["findings"] if package in f["packages"])


def test_the_verdict_says_when_nothing_was_trained(smoke):
    smoke(torch=_IMPORTABLE_TORCH)
    *_, note, _verdict = envsmith("smoke", "--env", "env").stdout.splitlines()
    assert note.startswith("Nothing was trained: transformers")


def test_a_segfault_is_a_finding_that_shows_where(smoke):
    result = smoke(torch="import ctypes\nctypes.string_at(0)")
    assert (result.status, result.first["cause"]) == (1, "native-crash")
    assert "SIGSEGV" in result.first["message"]
    assert any("torch/__init__.py" in line for line in result.first["evidence"])
    assert result.checks["finetune"]["status"] == "skipped"


@pytest.mark.parametrize(
    "code", ["import lib; lib.gone", "from lib import gone", "import lib.gone"]
)
def test_a_name_that_is_gone_is_blamed_on_both_packages(smoke, tmp_path, code):
    lib = make_wheel(tmp_path, "lib-dist", "3.0", files={"lib.py": ""})
    found = smoke(torch=code, wheels=[lib]).first
    assert (found["cause"], found["packages"]) == ("package-api-mismatch", ["torch", "lib-dist"])
    assert "lib-dist 3.0" in found["fix"]


def test_a_hang_is_a_finding_and_leaves_no_process(smoke, tmp_path):
    pid_file = tmp_path / "pid"
    hang = f"import os; os.system('sleep 600 & echo $! > {pid_file}; wait')"
    result = smoke("--time-limit", "5", torch=hang)
    assert (result.status, result.first["cause"]) == (1, "check-timed-out")
    status = Path(f"/proc/{pid_file.read_text().strip()}/status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize("cores", [{0}, {0, 1}])
def test_events_from_another_core_keep_their_order(cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    with on_another_core([number, os.getpid()] for number in range(3)) as events:
        numbers, processes = zip(*events, strict=True)
    assert (numbers, os.getpid() in processes) == ((0, 1, 2), len(cores) == 1)


def test_the_probe_does_not_finish_if_its_other_core_dies(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    with on_another_core(map(os._exit, [0])) as events, pytest.raises(SystemExit, match="stopped"):
        list(events)


def test_a_check_that_exits_cleanly_without_a_result_has_not_passed(smoke):
    assert smoke(torch="import os; os._exit(0)").checks["torch"]["status"] == "failed"


def test_checks_cannot_reach_the_network(smoke):
    # The audit event is raised by hand, so nothing is contacted even if the guard fails.
    code = "import socket, sys; sys.audit('socket.connect', socket.socket(), ('hub.test', 443))"
    assert "offline" in smoke(torch=code).checks["torch"]["reason"]


def test_a_full_disk_is_no_verdict_on_the_environment(smoke):
    result = smoke(torch="open('/dev/full', 'wb', 0).write(b'x')")
    assert (result.status, result.causes) == (3, ["disk-error"])


def test_checks_can_load_what_they_write_though_tmpdir_is_noexec(smoke, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", disk]).returncode:
        unavailable("mounting a disk needs root")
    code = "import shutil, subprocess; shutil.copy('/bin/true', 'a'); subprocess.run('./a')"
    try:
        result = smoke(torch=f"{code}\n{_IMPORTABLE_TORCH}", env={"TMPDIR": str(disk)})
        assert result.first["cause"] == "cpu-only-torch"
        assert not list(disk.iterdir())
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_an_environment_with_no_torch_is_told_so():
    uv("venv", "--python", sys.executable, "env")
    result = envsmith("smoke", "--env", "env", "--json")
    assert (result.status, result.causes) == (1, ["not-built"])


def test_a_torch_without_cuda_fails(smoke):
    assert smoke(torch=_IMPORTABLE_TORCH).first["cause"] == "cpu-only-torch"


@pytest.mark.parametrize(
    ("symbol", "requires", "cause", "readable"),
    [
        (_GPU_TRACE, [], "torch-abi-mismatch", "c10::impl::GPUTrace::gpuTraceState"),
        (_CXX11_ERROR, [], "cxx11-abi-mismatch", "c10::Error::Error(c10::SourceLocation"),
        (_CXX11_ERROR, ["torch==2.7.0"], "torch-abi-mismatch", "built for torch==2.7.0"),
    ],
)
def test_an_undefined_symbol_is_demangled_and_names_both_packages(
    smoke, extension, symbol, requires, cause, readable
):
    wheel = extension(f"void {symbol}(void); void use(void) {{ {symbol}(); }}", requires)
    found = finding_about(smoke(torch=_IMPORTABLE_TORCH, wheels=[wheel]), "ext")
    assert (found["cause"], found["packages"], found["file"]) == (
        cause,
        ["ext", "torch"],
        "ext/_C.so",
    )
    assert found["evidence"][0] == symbol
    assert readable in found["message"]


def test_a_library_that_crashes_while_loading_is_named(smoke, extension):
    wheel = extension("__attribute__((constructor)) void start(void) { __builtin_trap(); }")
    found = finding_about(smoke(torch=_IMPORTABLE_TORCH, wheels=[wheel]), "ext")
    assert (found["cause"], found["file"]) == ("native-crash", "ext/_C.so")


def test_a_module_with_a_bare_name_is_loaded_though_it_does_not_link_torch(
    smoke, compiler, tmp_path
):
    trap = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
    files = {
        "ext/__init__.py": "",
        "ext/_C.so": compiler.library("_C.so", ["PyInit__C"], text=trap),
    }
    result = smoke(torch=_IMPORTABLE_TORCH, wheels=[make_wheel(tmp_path, "ext", "1", files=files)])
    assert finding_about(result, "ext")["cause"] == "native-crash"


@pytest.mark.parametrize("source", [b'const char *links = "libc10.so";', b"int PyInit__C;"])
def test_a_library_may_need_another_of_its_package(smoke, gcc, tmp_path, source):
    build = [gcc, "-shared", "-fPIC", "-x", "c", "-", "-Wl,--no-as-needed", "-L."]
    subprocess.run([*build, "-Wl,-soname,libcore.so", "-o", "libcore.so"], input=source, check=True)
    subprocess.run([*build, "-lcore", "-o", "_C.so"], input=source, check=True)
    files = {f"ext/{name}": Path(name).read_bytes() for name in ("_C.so", "libcore.so")}
    result = smoke(torch=_IMPORTABLE_TORCH, wheels=[make_wheel(tmp_path, "ext", "1", files=files)])
    assert result.checks["extensions"]["status"] == "passed"
    assert "system-library-missing" not in result.causes


@pytest.mark.parametrize(
    ("needed", "others", "status"),
    [
        ("libheif9.so.1", 1, "passed"),
        ("libheif9.so.1", 0, "failed"),
        ("libcudart.so.9", 1, "failed"),
    ],
)
def test_one_of_several_libraries_may_lack_a_system_library(
    smoke, compiler, tmp_path, needed, others, status
):
    text, against = 'const char *links = "libc10.so";', [compiler.library(needed, ["decode"])]
    files = {
        "ext/format.so": compiler.library("format.so", (), ["decode"], against=against, text=text)
    }
    files |= {"ext/core.so": compiler.library("core.so", text=text)} if others else {}
    result = smoke(torch=_IMPORTABLE_TORCH, wheels=[make_wheel(tmp_path, "ext", "1", files=files)])
    assert result.checks["extensions"]["status"] == status
    assert needed in finding_about(result, "ext")["message"]


@pytest.mark.parametrize(("broken", "status"), [("torch24", "passed"), ("torch20", "failed")])
def test_of_a_library_for_each_torch_only_the_running_ones_counts(
    smoke, compiler, tmp_path, broken, status
):
    links = 'const char *links = "libc10.so";'
    trap = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
    files = {
        f"ext/{name}.so": compiler.library(f"{name}.so", [], text=links + trap * (name == broken))
        for name in ("torch20", "torch24")
    }
    result = smoke(torch=_IMPORTABLE_TORCH, wheels=[make_wheel(tmp_path, "ext", "1", files=files)])
    assert result.checks["extensions"]["status"] == status


def test_a_sound_extension_is_loaded_and_a_deleted_one_is_missed(smoke, extension):
    result = smoke(torch=_IMPORTABLE_TORCH, wheels=[extension("")])
    assert result.checks["extensions"]["status"] == "passed"
    assert "ext/_C.so" in result.checks["extensions"]["reason"]
    next(Path("env").rglob("_C.so")).unlink()
    assert envsmith("smoke", "--env", "env", "--json").first["cause"] == "package-damaged"


@pytest.mark.parametrize(
    ("answers", "status", "causes"),
    [
        ({}, "passed", []),
        ({"INIT_STATUS": 999}, "failed", ["gpu-not-visible"]),
        ({"INIT_STATUS": 803}, "failed", ["gpu-not-visible"]),
        ({"INIT_STATUS": 100}, "skipped", []),
        ({"CUDA": 11040, "DRIVER": "470.82.01"}, "failed", ["driver-too-old"]),
        ({"CUDA": 12020, "DRIVER": "470.82.01"}, "passed", ["driver-too-old"]),
    ],
)
def test_the_driver_check(smoke, stand_ins, no_gpu, answers, status, causes):
    env = {f"STAND_IN_{name}": str(value) for name, value in answers.items()}
    result = smoke(env={**env, "LD_LIBRARY_PATH": str(stand_ins)})
    assert result.checks["driver"]["status"] == status
    assert [f["cause"] for f in result.json["findings"] if f["kind"] == "host"] == causes
    assert result.json["level"] == "cpu"


def test_the_driver_and_gpu_are_held_against_the_lock(index, stand_ins):
    envsmith("lock", "--gpu", "b200", "--python", PYTHON).ok()
    envsmith("build", "--into", "venv").ok()
    env = {"LD_LIBRARY_PATH": str(stand_ins)}
    result = envsmith("smoke", "--json", env=env | {"STAND_IN_CAPABILITY": "100"})
    assert result.first["cause"] == "driver-too-old"
    assert "535.104.05" in result.first["message"]
    assert "570.26" in result.first["message"]
    # Another GPU does not need the driver that came with the target.
    result = envsmith("smoke", "--json", env=env)
    assert {"gpu-off-target", "driver-too-old"} & set(result.causes) == {"gpu-off-target"}
    assert result.json["gpus"] == [
        {"name": "Stand-in", "capability": "8.0", "driver": "535.104.05"}
    ]


def test_a_mixed_fleet_holds_each_gpu_to_its_own_driver(index, stand_ins):
    lock = envsmith("lock", "--gpu", "a100", "--gpu", "b200", "--python", PYTHON, "--json").ok()
    assert lock.json["min_driver"] == "570.26"
    envsmith("build", "--into", "venv").ok()
    result = envsmith("smoke", "--json", env={"LD_LIBRARY_PATH": str(stand_ins)})
    assert result.checks["driver"]["status"] == "passed"


@pytest.mark.parametrize(("cuda", "runs_torch"), [(11080, True), (10020, False)])
def test_a_driver_too_old_only_for_triton_says_so_and_the_gpu_is_still_used(
    index, smoke, stand_ins, cuda, runs_torch
):
    envsmith("lock", "--gpu", "a100", "--cuda", "12.4", "--python", PYTHON).ok()
    lock = replace(read_lock(Path("pylock.toml")), cuda=Release(11, 8))
    smoke()
    next(Path("env").rglob("torch/version.py")).write_text("cuda = '11.8'")
    env = {"LD_LIBRARY_PATH": str(stand_ins), "STAND_IN_DRIVER": "520.61.05"}
    plan = plan_for(lock, load_matrix(), 60)
    outcome = run_check("env", "driver", plan, env | {"STAND_IN_CUDA": str(cuda)})
    assert (outcome["status"], outcome["facts"]["runs_torch"]) == ("failed", runs_torch)
    assert ("525.60.13 or newer (Triton's" in outcome["reason"]) == runs_torch


def test_flash_attn_4_is_not_taken_for_flash_attn(smoke, tmp_path):
    wheel = make_wheel(tmp_path, "flash-attn-4", "4.0", files={"flash_attn/cute/__init__.py": ""})
    check = smoke(torch=_IMPORTABLE_TORCH, wheels=[wheel]).checks["flash-attn"]
    assert (check["status"], check["reason"]) == ("skipped", "flash_attn is not installed")


@pytest.mark.parametrize(("env", "is_said"), [({}, True), ({"USE_HUB_KERNELS": "NO"}, False)])
def test_a_foreign_environment_is_told_that_hub_kernels_were_not_tested(
    smoke, tmp_path, env, is_said
):
    wheels = [make_wheel(tmp_path, "transformers", "5.27.1"), make_wheel(tmp_path, "kernels", "1")]
    assert ("unlocked-download" in smoke(wheels=wheels, env=env).causes) == is_said


def test_a_torch_that_the_simulation_cannot_take_over_is_skipped_and_not_blamed(smoke):
    smoke(torch=_IMPORTABLE_TORCH)
    outcome = run_check("env", "imports", Plan(gpu_capabilities=[80], simulated="A100"))
    [problem] = outcome["problems"]
    assert (outcome["status"], problem["cause"], problem["packages"]) == (
        "skipped",
        "not-simulated",
        [],
    )


def test_a_package_that_imports_only_beside_a_gpu_is_left_to_the_simulation(smoke, tmp_path):
    files = {"xformers/__init__.py": "raise RuntimeError('0 active drivers ([]).')"}
    result = smoke(
        torch=_IMPORTABLE_TORCH, wheels=[make_wheel(tmp_path, "xformers", "1", files=files)]
    )
    assert result.checks["xformers"]["status"] == "skipped"
    assert "gpu-not-visible" not in result.causes


def test_a_missing_nvcc_is_laid_at_the_package_that_wants_it():
    problem = Problem("MissingCUDAException: CUDA_HOME does not exist", None, ["deepspeed"])
    [found] = findings_for(problem, InstalledPackages({"deepspeed": "0.18.9"}, {}, None))
    assert found.fix.startswith("deepspeed 0.18.9 needs nvcc. Lock with --toolkit")


def test_each_part_of_the_probe_fits_in_an_argument():
    assert max(map(len, probe_arguments(plan_for(None, load_matrix(), 60)))) < 128 << 10


def test_a_gpu_on_the_bus_with_no_driver_is_a_failure(smoke, tmp_path, no_gpu, monkeypatch):
    from envsmith.smoke.probe import driver

    for address, vendor, kind in [("00:1e", "0x10de", "0x030200"), ("00:1f", "0x10de", "0x040300")]:
        device = tmp_path / "sys/bus/pci/devices" / address
        device.mkdir(parents=True)
        (device / "vendor").write_text(vendor + "\n")
        (device / "class").write_text(kind + "\n")
    signs = hardware.signs_of_a_gpu(tmp_path)
    assert signs == ["PCI device 00:1e is an NVIDIA GPU"]

    assert driver.check(Plan()).status == "skipped"
    monkeypatch.setattr(hardware, "signs_of_a_gpu", lambda: signs)
    assert [problem.cause for problem in driver.check(Plan()).problems] == ["gpu-not-visible"]


def test_a_report_is_the_json_result_and_replaces_only_reports(smoke):
    Path("notes.json").write_text("{}")
    assert smoke("--report", "notes.json").causes == ["would-overwrite"]
    for _ in range(2):
        result = smoke("--report", "report.json")
        assert json.loads(Path("report.json").read_text()) == result.json


def test_a_python_that_cannot_start_is_a_broken_environment():
    Path("env/bin").mkdir(parents=True)
    assert envsmith("smoke", "--env", "env").status == 2
    Path("env/bin/python").symlink_to("/nonexistent/python3")
    assert envsmith("smoke", "--env", "env").status == 1


def verdict(*, kernel_driver=True, cublas="passed", problems=(), require_gpu=False):
    facts = {"names": ["X"], "capabilities": [80], "driver": "550", "kernel_driver": kernel_driver}
    observed = [
        FinishedCheck("driver", 0, Outcome("passed", "", [], facts)),
        FinishedCheck("cublas", 0, Outcome(cublas, "")),
        FinishedCheck(
            "finetune", 0, Outcome("failed" if problems else "passed", "", list(problems))
        ),
    ]
    report = judge(observed, None, None, require_gpu=require_gpu)
    return report.level, [(found.severity, found.cause) for found in report.findings]


def test_level_gpu_needs_a_kernel_driver_a_computation_and_no_failure():
    assert verdict(require_gpu=True) == ("gpu", [])
    assert verdict(kernel_driver=False) == ("cpu", [("warning", "gpu-unverified")])
    assert verdict(cublas="skipped", require_gpu=True) == ("cpu", [("error", "gpu-not-visible")])
    assert verdict(problems=[Problem("CUDA out of memory")]) == (
        "cpu",
        [("error", "gpu-out-of-memory")],
    )
