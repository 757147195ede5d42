"""`envsmith run`: how a user's command is placed in a built image."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from docker.types import Mount

from envsmith.build.image.config import BYTECODE_LABEL
from envsmith.build.records import Built, changed_code, require_image, state_folder
from envsmith.build.venv import DEFAULT_VARIABLES
from envsmith.errors import UsageError
from envsmith.findings import Finding, finding
from envsmith.model.lock import Lock
from envsmith.model.lockfile import read_lock
from envsmith.oci.containers import Container, running_container
from envsmith.util.cache.store import Cache

# Variables that configure a job, beside the GPU settings that every container with GPUs gets.
# The rest describe the host, and would mislead.
_JOB_PREFIXES = (
    *("ACCELERATE_", "DS_", "GLOO_", "HF_", "MASTER_", "NCCL_", "OMP_", "PYTORCH_"),
    *("TOKENIZERS_", "TORCH_", "TRANSFORMERS_", "WANDB_"),
    *("KERNELS_", "LOCAL_KERNELS"),
)
_JOB_NAMES = ("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "TERM", *DEFAULT_VARIABLES)
_PROXY_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CERTIFICATE_NAMES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# As process 1, a command would ignore the signals that it has no handler for.
_INIT = """
import os, signal, subprocess, sys
try:
    child = subprocess.Popen(sys.argv[1:])
except OSError as error:
    print(f"envsmith: cannot run {sys.argv[1]}: {error.strerror}", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
    signal.signal(number, lambda number, _: os.kill(child.pid, number))
if os.isatty(0):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the child itself.
while True:
    pid, status = os.wait()
    if pid == child.pid:
        os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
"""


def current_lock(built: Built) -> tuple[Lock | None, list[Finding]]:
    """Read the lock as it is now, with a warning if it is no longer the one that was built."""
    try:
        lock = read_lock(Path(built.lock_path))
    except UsageError as error:
        found = error.findings[0]
        message = f"this environment may be out of date: {found.message}"
        return None, [replace(found, message=message, severity="warning")]
    if lock.digest == built.lock_digest:
        return lock, changed_code(built.source, Cache.default())
    message = f"{built.lock_path} has changed since this environment was built"
    return lock, [finding("not-built", message, severity="warning")]


def job_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_JOB_PREFIXES) or name in _JOB_NAMES or name.upper() in _PROXY_NAMES
    }


def job_container(
    built: Built, command: Sequence[str], *, tty: bool
) -> AbstractContextManager[Container]:
    """Start the command as the calling user, in the current folder, on the host's network."""
    engine, image = require_image(built)
    folder = Path.cwd()
    home = state_folder().absolute() / "home"
    home.mkdir(exist_ok=True)
    variables = job_variables()
    if engine.labels(image).get(BYTECODE_LABEL) != "true":
        # site-packages is not the user's to write.
        variables["PYTHONPYCACHEPREFIX"] = str(home / "bytecode" / image.partition(":")[2][:12])
    shared = [folder]
    if "HF_HOME" in variables and Path(variables["HF_HOME"]).is_dir():
        shared.append(Path(variables["HF_HOME"]).absolute())
    mounts = [Mount(str(path), str(path), type="bind") for path in dict.fromkeys(shared)]
    # A proxy that the job is told of may need its private CA.
    for name in _CERTIFICATE_NAMES:
        if os.path.exists(bundle := os.environ.get(name, "")):
            inside = variables[name] = f"/run/envsmith/{name}"
            mounts.append(Mount(inside, os.path.realpath(bundle), type="bind", read_only=True))
    options = {
        # Under rootless Docker, root is the calling user already.
        "user": "0:0" if engine.traits.is_rootless else f"{os.getuid()}:{os.getgid()}",
        "working_dir": str(folder),
        "environment": {**variables, "HOME": str(home), "USER": os.environ.get("USER", "user")},
        "stdin_open": True,
        "tty": tty,
    }
    host_options = {
        "mounts": mounts,
        "network_mode": "host",
        # NCCL and data loaders outgrow Docker's 64 MB of shared memory.
        "ipc_mode": "host",
    }
    under_init = ["python3", "-c", _INIT, *command]
    return running_container(engine, image, under_init, options, host_options)
