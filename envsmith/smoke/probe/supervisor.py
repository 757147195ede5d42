"""Run each check in a process of its own, and report one JSON line a check."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

from .failures import describe_exit
from .outcome import Outcome, Problem, failed, skipped
from .plan import CHECKS, LINE_PREFIX, Check, Plan

_LOG_LINES = 30


def _has_its_file(check: Check) -> bool:
    if not check.only_with:
        return True
    spec = importlib.util.find_spec(check.uses[0])
    folders = (spec.submodule_search_locations or ()) if spec else ()
    return any(glob.glob(f"{glob.escape(folder)}/{check.only_with}") for folder in folders)


def supervise(plan: Plan) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    torch_works = True
    for check in CHECKS:
        absent = [module for module in check.uses if importlib.util.find_spec(module) is None]
        if check.optional and (absent or not _has_its_file(check)):
            continue
        _report({"starting": check.name})
        started = time.monotonic()
        if absent:
            outcome = skipped(f"{absent[0]} is not installed")
        elif check.name == "torch" and importlib.util.find_spec("torch") is None:
            outcome = failed(Problem("torch is not installed", "not-built", ["torch"]))
        elif check.needs_working_torch and not torch_works:
            outcome = skipped("torch cannot be imported")
        else:
            outcome = _run_isolated(check, plan)
        if check.name == "driver" and outcome.status == "passed":
            plan = replace(plan, gpu_capabilities=outcome.facts["capabilities"])
        if check.name == "torch":
            torch_works = "torch" in outcome.facts
        seconds = round(time.monotonic() - started, 2)
        _report({"check": check.name, "seconds": seconds, "outcome": asdict(outcome)})
    _report({"finished": True})


def _report(event: dict[str, object]) -> None:
    sys.stdout.write(f"\n{LINE_PREFIX}{json.dumps(event)}\n")
    sys.stdout.flush()


def _run_isolated(check: Check, plan: Plan) -> Outcome:
    log, result = Path(f"{check.name}.log"), Path(f"{check.name}.json")
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", str(__package__), plan.to_json(), check.name],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=_environment(check, plan),
            start_new_session=True,
        )
    try:
        status = process.wait(plan.time_limit)
    except subprocess.TimeoutExpired:
        message = f"the {check.name} check did not finish in {plan.time_limit:g} s"
        return failed(Problem(message, "check-timed-out", evidence=_tail(log)))
    finally:
        # No wait follows: a process stuck inside a GPU driver may never die.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if status == 0 and result.exists():
        return Outcome.from_dict(json.loads(result.read_text()))
    message = f"the {check.name} check {describe_exit(status)}"
    return failed(Problem(message, evidence=_tail(log)))


def _tail(log: Path) -> list[str]:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - 65536))
        lines = stream.read().decode(errors="replace").splitlines()
    # From Python 3.14 a crash also prints the C stack, which would push the Python frames out.
    kept = [line for line in lines if line.strip() and not line.startswith("  Binary file ")]
    return [line[:500] for line in kept[-_LOG_LINES:]]


def _environment(check: Check, plan: Plan) -> dict[str, str]:
    scratch = Path.cwd()
    environment = {
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "TRANSFORMERS_OFFLINE": "1",
        "USE_HUB_KERNELS": "NO",
        "WANDB_MODE": "disabled",
        "TOKENIZERS_PARALLELISM": "false",
        # Empty caches: a kernel compiled earlier must not pass for a compiler that works.
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCH_EXTENSIONS_DIR": str(scratch / "torch-extensions"),
        "HF_HOME": str(scratch / "huggingface"),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    # A launcher's variables would make a check wait for ranks that do not exist, and Triton's
    # interpreter would run a GPU kernel on the CPU.
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TRITON_INTERPRET"):
        environment.pop(name, None)
    if not _keeps_bytecode():
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    if check.name != "driver" and not plan.on_gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif check.first_gpu_only:
        visible = environment.get("CUDA_VISIBLE_DEVICES", "0")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
    return environment


def _keeps_bytecode() -> bool:
    """Whether torch has bytecode or can be given it. If not, the checks share a scratch copy."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return True
    folder = Path(spec.origin).parent
    writable = os.access(folder, os.W_OK) and not sys.dont_write_bytecode
    return writable or (folder / "__pycache__").is_dir()
