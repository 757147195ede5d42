"""The probe as a Slurm job. srun brings its output back, so only the environment must be shared."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from envsmith.compat.load import load_matrix
from envsmith.errors import UnfinishedError, UsageError
from envsmith.smoke.backends.runners import Command, RunningProbe, probe_process
from envsmith.smoke.probe.plan import Plan
from envsmith.util.programs import require_program, run_program

_MEGABYTES = 16_000
# A job that asks for little time starts sooner, and few checks come near their limit.
_CHECKS_AT_THEIR_LIMIT = 5
_SECONDS_TO_ANSWER = 60
_ASKS_FOR_GPUS = re.compile(r"--gres|--gpus|-G")
_MIG_SLICE = re.compile(r"\dg\.\d+gb")
_CHOOSES_NODES = re.compile(r"--nodelist|-w|--constraint|-C")


@dataclass(frozen=True)
class SlurmRunner:
    command: Command
    options: Sequence[str]
    queue_seconds: float
    arch: str | None

    @contextmanager
    def start(self, plan: Plan) -> Iterator[RunningProbe]:
        srun = require_program("srun", purpose="--on slurm")
        name = f"envsmith-{secrets.token_hex(4)}"
        ours = ["--ntasks=1", "--nodes=1", "--export=ALL", "--unbuffered", "--input=none"]
        if "SLURM_JOB_ID" not in os.environ:  # Otherwise it is a step, with what that job has.
            minutes = 1 + int(plan.time_limit * _CHECKS_AT_THEIR_LIMIT / 60)
            archs = [self.arch] if self.arch else [f"sm_{n}" for n in plan.target_capabilities]
            ours += [f"--time={minutes}", *resources(self._nodes(), archs, self.options)]
        # Of two equal options srun takes the later.
        arguments = [
            srun,
            *ours,
            *self.options,
            f"--job-name={name}",
            *self.command.arguments(plan),
        ]
        with probe_process(arguments, self.command.variables) as probe:
            try:
                yield replace(probe, queue_seconds=self.queue_seconds)
            except BaseException:
                with suppress(UnfinishedError, OSError):
                    run_program(
                        ["scancel", f"--name={name}"], "cancel the job", seconds=_SECONDS_TO_ANSWER
                    )
                raise

    def _nodes(self) -> str:
        sinfo = require_program("sinfo", purpose="--on slurm")
        listing = [sinfo, "--noheader", "--exact", "--format=%P %m %G"]
        return run_program(listing, "list the nodes", seconds=_SECONDS_TO_ANSWER).stdout


@dataclass(frozen=True)
class _Offer:
    partition: str
    is_default: bool
    megabytes: int
    has_gpu: bool
    # The GPU's, if the cluster names kinds.
    kind: str | None


def resources(nodes: str, archs: Sequence[str], given: Sequence[str]) -> list[str]:
    """One GPU, of the target's kind if the cluster names kinds; and memory, if Slurm counts it."""
    named = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(given))
    partitions = (named[-1] if named else os.environ.get("SLURM_PARTITION", "")).split(",")
    offers = [o for o in _offers(nodes) if partitions == [""] or o.partition in partitions]

    def rank(offer: _Offer) -> tuple[bool, ...]:
        arch = _architecture(offer.kind)
        is_whole = not _MIG_SLICE.search(offer.kind or "")
        return offer.has_gpu, arch in archs, arch is None, is_whole, offer.is_default

    if not offers:
        return []
    best, options = max(offers, key=rank), []
    if best.has_gpu and not any(map(_ASKS_FOR_GPUS.match, given)):
        is_fitting = _architecture(best.kind) in archs
        options.append(f"--gres=gpu:{best.kind}:1" if is_fitting else "--gres=gpu:1")
        is_placed = partitions != [""] or any(map(_CHOOSES_NODES.match, given))
        options += [] if is_placed else [f"--partition={best.partition}"]
    if best.megabytes > _MEGABYTES and not any(option.startswith("--mem") for option in given):
        options.append(f"--mem={_MEGABYTES}M")
    return options


def _offers(nodes: str) -> Iterator[_Offer]:
    for partition, star, megabytes, gres in re.findall(r"(?m)^(\S+?)(\*?) (\d+)\+? (\S+)", nodes):
        kinds = re.findall(r"(?:^|,)gpu(?::([\w.-]*[A-Za-z][\w.-]*))?:\d", gres)
        for kind in kinds or [""]:
            yield _Offer(partition, bool(star), int(megabytes), bool(kinds), kind or None)


def _architecture(kind: str | None) -> str | None:
    try:
        return f"sm_{load_matrix().gpus.find(kind).sm}" if kind else None
    except UsageError:
        return None
