"""Run a job: through `dry-run`, or for real, beside as many others as the GPU has room for."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import cached_property
from time import monotonic

from .cases import HERE

MIB, GIB = 1 << 20, 1 << 30
# No job may run short for another's sake, so each is given far more than its count.
_TIMES_THE_COUNT, _SPARE = 1.8, 2 * GIB
_WITH_NO_COUNT = 20 * GIB


def envsmith(*arguments, **options):
    command = [sys.executable, "-m", "envsmith", arguments[0], "--json", *arguments[1:]]
    done = subprocess.run(command, stdout=subprocess.PIPE, **options)
    return {"status": done.returncode, **json.loads(done.stdout)}


def count_of(case):
    """The bytes of tensors that dry-run counted, and its total."""
    memory = (case.result("dry") or {}).get("memory")
    return memory and (memory["gpu"]["tensor_bytes"], memory["gpu"]["bytes"])


class Runner:
    """Has a method for each step that runs jobs."""

    def __init__(self, envs, gpu):
        self._envs, self._gpu = envs, gpu
        self._taken, self._room = 0, threading.Condition()
        self._model_locks = defaultdict(threading.Lock)

    def dry(self, case):
        def run(log):
            where = ["--env", self._envs / case.env, "--gpu", self._gpu]
            return envsmith("dry-run", *where, "--", *case.command, cwd=case.folder, stderr=log)

        _once(case, "dry", run)

    def real(self, case):
        count = count_of(case)
        size = count[0] * _TIMES_THE_COUNT if count else _WITH_NO_COUNT
        _once(case, "real", lambda log: self._on_gpu(case, size * case.is_sound, log, {}))

    def limited(self, case):
        """torch hands its spare memory back before it fails, so a job may fit in less."""
        from envsmith.preflight.gpu_memory import ALLOCATOR_SLACK

        if case.is_sound and (count := count_of(case)):
            size = count[0] * (1 + ALLOCATOR_SLACK)
            limit = {"JOB_MEMORY_LIMIT": str(size)}
            _once(case, "limited", lambda log: self._on_gpu(case, size, log, limit))

    def _on_gpu(self, case, size, log, variables):
        programs, peaks = self._envs / case.env / "bin", case.folder / "peaks.jsonl"
        peaks.write_text("")
        path = f"{programs}:{os.environ['PATH']}"
        variables = {**os.environ, **variables, "PATH": path, "JOB_PEAKS": str(peaks)}
        with self._share(size + _SPARE):
            with self._model_locks[case.model_folder]:
                if case.is_sound and not any(case.model_folder.glob("*.safetensors")):
                    maker = [programs / "python", HERE / "random_weights.py", case.model_folder]
                    subprocess.run(maker, stdout=log, stderr=log)
            if case.is_sound:
                variables["PYTHONPATH"] = str(HERE / "startup")
            job = subprocess.run(
                case.command, cwd=case.folder, env=variables, stdout=log, stderr=log
            )
        processes = map(json.loads, peaks.read_text().splitlines())
        highest = max(processes, key=lambda peak: peak["allocated"], default={})
        return {"status": job.returncode, **highest}

    @cached_property
    def _free(self):
        ask = ["nvidia-smi", "--id=0", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        return int(subprocess.check_output(ask)) * MIB - _SPARE

    @contextmanager
    def _share(self, size):
        with self._room:
            self._room.wait_for(lambda: not self._taken or self._taken + size <= self._free)
            self._taken += int(size)
        try:
            yield
        finally:
            with self._room:
                self._taken -= int(size)
                self._room.notify_all()


def _once(case, step, run):
    if not case.path(step).exists():
        started = monotonic()
        with case.path(step, ".log").open("wb") as log:
            result = run(log)
        case.path(step).write_text(json.dumps(result))
        print(f"{case.name}: exit {result['status']}, {monotonic() - started:.0f} s", flush=True)
