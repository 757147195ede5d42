"""One run of the probe, from its plan to its report."""

from __future__ import annotations

import json
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from envsmith.compat.matrix import Matrix
from envsmith.errors import BrokenError, UnfinishedError, full_disk_behind
from envsmith.model.error_causes import cause_in
from envsmith.model.lock import Lock
from envsmith.smoke.backends.runners import Runner, RunningProbe
from envsmith.smoke.planning import plan_for
from envsmith.smoke.probe.plan import LINE_PREFIX
from envsmith.smoke.probe.summary import name_on
from envsmith.smoke.report import SmokeReport
from envsmith.smoke.verdict import Observed, judge
from envsmith.util.parallel import Jobs
from envsmith.util.progress import Progress, duration

# The probe enforces each check's limit itself. This is for when the probe is what hangs.
_GRACE_SECONDS = 60
_LOG_LINES = 30
_POLL_SECONDS = 0.25
_LAUNCHERS_ERROR = re.compile(r"srun: (error: (Unable|Invalid)|fatal|unrecognized)|FATAL: ")


def run_smoke(
    runner: Runner,
    lock: Lock | None,
    matrix: Matrix,
    progress: Progress,
    *,
    require_gpu: bool,
    time_limit: float,
    jobs: Jobs,
) -> SmokeReport:
    plan = plan_for(lock, matrix, time_limit)
    observed: list[Observed] = []
    log: deque[str] = deque(maxlen=_LOG_LINES)
    has_started = False
    with runner.start(plan) as probe:
        for line in _within(probe, time_limit + _GRACE_SECONDS, jobs):
            if not line.startswith(LINE_PREFIX):
                log.extend([line] if line else [])
                continue
            event = json.loads(line.removeprefix(LINE_PREFIX))
            has_started = True
            if "starting" in event:
                progress.step(
                    f"Checking {name_on(event['starting'], event.get('simulated', [None])[0])}"
                )
            elif "check" in event:
                observed.append(Observed.from_event(event))
            else:
                report = judge(observed, lock, probe.gpu_refusal, require_gpu=require_gpu)
                if error := full_disk_behind(report.findings):
                    raise error
                return report
    cause = cause_in("\n".join(log))
    if not (has_started or cause) and any(map(_LAUNCHERS_ERROR.match, log)):
        fix = "Read the evidence. --slurm-option passes a partition or an account to srun."
        raise UnfinishedError.because("tool-failed", "the job could not start", fix, evidence=log)
    when = f"after the {observed[-1].name} check" if observed else "before its first check ended"
    message = f"the environment's Python stopped {when}"
    raise BrokenError.because(cause or "unknown", message, evidence=log)


def _within(probe: RunningProbe, seconds: float, jobs: Jobs) -> Iterator[str]:
    """Its lines, as long as each follows the last within the time given."""
    arrivals: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for line in probe.lines:
                arrivals.put(line)
        except (OSError, ValueError):
            pass  # The probe was stopped, and its output closed, under this thread.
        finally:
            arrivals.put(None)

    threading.Thread(target=read, daemon=True).start()
    is_queued = bool(probe.queue_seconds)
    deadline = time.monotonic() + (probe.queue_seconds or seconds)
    while time.monotonic() < deadline:
        jobs.check()
        with suppress(queue.Empty):
            if (line := arrivals.get(timeout=_POLL_SECONDS)) is None:
                return
            is_queued &= line.startswith(b"srun:")
            deadline = deadline if is_queued else time.monotonic() + seconds
            yield line.decode(errors="replace").strip()
    if is_queued:
        message = f"the job did not start within {duration(probe.queue_seconds)}, and was cancelled"
        raise UnfinishedError.because("check-timed-out", message, "Raise --queue-limit.")
    message = f"the environment's Python was silent for {seconds:g} s"
    raise BrokenError.because("check-timed-out", message)
