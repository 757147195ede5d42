"""The Slurm back end. srun brings the output back, so only the environment must be shared."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from envsmith.compat.load import load_matrix
from envsmith.errors import UnfinishedError, UsageError
from envsmith.smoke.backends.apptainer import ApptainerBackend
from envsmith.smoke.environment import SmokeEnvironment, in_venv
from envsmith.smoke.launch import PythonCommand, Runner, RunningProbe, probe_process
from envsmith.smoke.probe.plan import Plan
from envsmith.util.programs import require_program, run_program

_MEGABYTES = 16_000
# A job that asks for little time starts sooner, and few checks come near their limit.
_CHECKS_AT_THEIR_LIMIT = 5
_SECONDS_TO_ANSWER = 60
_ASKS_FOR_GPUS = re.compile(r"--gres|--gpus|-G")
_MIG_SLICE = re.compile(r"\dg\.\d+gb")
_CHOOSES_NODES = re.compile(r"--nodelist|-w|--constraint|-C")
_SRUN_ERROR = re.compile(r"srun: (error: (Unable|Invalid)|fatal|unrecognized)")


class SlurmBackend(ApptainerBackend):
    """Runs a virtual environment, or an image under Apptainer, as a job. Its options are srun's."""

    def open_venv(self, venv: Path) -> SmokeEnvironment:
        return in_venv(venv, self.runner_for)

    def runner_for(self, command: PythonCommand) -> Runner:
        return _SlurmRunner(self, command)


class _SlurmJob(RunningProbe):
    def is_queue_message(self, line: bytes) -> bool:
        return line.startswith(b"srun:")

    def fix_for_failed_start(self, line: str) -> str | None:
        if _SRUN_ERROR.match(line):
            return "Read the evidence. --slurm-option passes a partition or an account to srun."
        return super().fix_for_failed_start(line)


@dataclass(frozen=True)
class _SlurmRunner:
    backend: SlurmBackend
    command: PythonCommand

    @contextmanager
    def start(self, plan: Plan) -> Iterator[RunningProbe]:
        arch, options = self.backend.arch, self.backend.options
        name = f"envsmith-{secrets.token_hex(4)}"
        srun = [require_program("srun", purpose="--on slurm")]
        srun += ["--ntasks=1", "--nodes=1", "--export=ALL", "--unbuffered", "--input=none"]
        if "SLURM_JOB_ID" not in os.environ:  # Otherwise it is a step, with what that job has.
            minutes = 1 + int(plan.time_limit * _CHECKS_AT_THEIR_LIMIT / 60)
            archs = [arch] if arch else [f"sm_{n}" for n in plan.target_capabilities]
            srun += [f"--time={minutes}", *resources(_sinfo(), archs, options)]
        srun += [*options, f"--job-name={name}"]  # Of two equal options srun takes the later.
        self.backend.context.log.debug("starting the job with %s", " ".join(srun))
        with probe_process([*srun, *self.command.arguments(plan)], self.command.variables) as probe:
            try:
                yield _SlurmJob(probe.lines, queue_limit=self.backend.queue_limit)
            except BaseException:
                with suppress(UnfinishedError, OSError):
                    scancel = ["scancel", f"--name={name}"]
                    run_program(scancel, "cancel the job", seconds=_SECONDS_TO_ANSWER)
                raise


def _sinfo() -> str:
    sinfo = require_program("sinfo", purpose="--on slurm")
    command = [sinfo, "--noheader", "--exact", "--format=%P %m %G"]
    return run_program(command, "list the nodes", seconds=_SECONDS_TO_ANSWER).stdout


@dataclass(frozen=True)
class _NodeGroup:
    partition: str
    is_default: bool
    megabytes: int
    has_gpu: bool
    # Empty if the cluster does not name the types of its GPUs.
    gpu_type: str


def resources(sinfo: str, archs: Sequence[str], given: Sequence[str]) -> list[str]:
    """Ask for one GPU, of the target's type if types are named; and memory, if Slurm counts it."""
    named = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(given))
    partitions = named[-1] if named else os.environ.get("SLURM_PARTITION", "")
    groups = [g for g in _groups(sinfo) if not partitions or g.partition in partitions.split(",")]

    def rank(group: _NodeGroup) -> tuple[bool, ...]:
        arch = _architecture(group.gpu_type)
        is_whole = not _MIG_SLICE.search(group.gpu_type)
        return group.has_gpu, arch in archs, arch is None, is_whole, group.is_default

    if not groups:
        return []
    best, options = max(groups, key=rank), []
    if best.has_gpu and not any(map(_ASKS_FOR_GPUS.match, given)):
        is_target = _architecture(best.gpu_type) in archs
        options.append(f"--gres=gpu:{best.gpu_type}:1" if is_target else "--gres=gpu:1")
        if not partitions and not any(map(_CHOOSES_NODES.match, given)):
            options.append(f"--partition={best.partition}")
    if best.megabytes > _MEGABYTES and not any(option.startswith("--mem") for option in given):
        options.append(f"--mem={_MEGABYTES}M")
    return options


def _groups(sinfo: str) -> Iterator[_NodeGroup]:
    for partition, star, megabytes, gres in re.findall(r"(?m)^(\S+?)(\*?) (\d+)\+? (\S+)", sinfo):
        types = re.findall(r"(?:^|,)gpu(?::([\w.-]*[A-Za-z][\w.-]*))?:\d", gres)
        for gpu_type in types or [""]:
            yield _NodeGroup(partition, bool(star), int(megabytes), bool(types), gpu_type)


def _architecture(gpu_type: str) -> str | None:
    try:
        return f"sm_{load_matrix().gpus.find(gpu_type).sm}" if gpu_type else None
    except UsageError:
        return None
