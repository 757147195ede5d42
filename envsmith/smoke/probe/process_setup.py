"""The variables, caches and sockets that checks run with."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
from pathlib import Path
from typing import Any

from .plan import Check, Plan


def prepare_all_checks() -> None:
    """Set what all checks share. The current folder is the probe's scratch space."""
    scratch = Path.cwd()
    os.environ.update(
        HF_HUB_OFFLINE="1",
        TRANSFORMERS_OFFLINE="1",
        WANDB_MODE="disabled",
        TOKENIZERS_PARALLELISM="false",
        # The tensors are tiny, and on a busy machine more threads only wait for each other.
        OMP_NUM_THREADS="1",
        # Empty caches: a kernel compiled earlier must not pass for a compiler that works.
        TRITON_CACHE_DIR=str(scratch / "triton"),
        TORCH_EXTENSIONS_DIR=str(scratch / "torch-extensions"),
        HF_HOME=str(scratch / "huggingface"),
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
    )
    # A launcher's variables would make a check wait for ranks that do not exist, and Triton's
    # interpreter would run a GPU kernel on the CPU.
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TRITON_INTERPRET"):
        os.environ.pop(name, None)
    if not _keeps_bytecode():
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        sys.dont_write_bytecode = False
    sys.addaudithook(_refuse_network)


def prepare_for(check: Check, plan: Plan) -> None:
    if check.name != "packages":  # That one reports how a job would find it.
        os.environ["USE_HUB_KERNELS"] = "NO"
    if plan.simulated:
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    elif check.name != "driver" and not plan.on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif check.first_gpu_only:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]


def _keeps_bytecode() -> bool:
    """Tell whether torch has or can get bytecode. If not, the checks share a scratch copy."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return True
    folder = Path(spec.origin).parent
    writable = os.access(folder, os.W_OK) and not sys.dont_write_bytecode
    return writable or (folder / "__pycache__").is_dir()


def _refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    """Keep Python code offline in a virtual environment, where no container does it for us."""
    if event != "socket.connect":
        return
    connection, address = arguments
    is_internet = connection.family in (socket.AF_INET, socket.AF_INET6)
    if is_internet and address[0] not in ("127.0.0.1", "::1", "localhost"):
        raise OSError(f"the smoke test runs offline, but a check connected to {address[0]}")
