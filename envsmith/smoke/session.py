"""Run the probe once, and collect the result of each check."""

from __future__ import annotations

import json
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from envsmith.context import Context
from envsmith.errors import BrokenError, UnfinishedError
from envsmith.model.error_causes import cause_in
from envsmith.smoke.launch import RunningProbe
from envsmith.smoke.probe.plan import LINE_PREFIX
from envsmith.smoke.probe.summary import name_on
from envsmith.smoke.verdict import FinishedCheck
from envsmith.util.parallel import Jobs
from envsmith.util.progress import duration

# The probe enforces each check's limit itself. This is for when the probe is what hangs.
_GRACE_SECONDS = 60
_LOG_LINES = 30
_POLL_SECONDS = 0.25


def watch(
    probe: RunningProbe, time_limit: float, context: Context, jobs: Jobs
) -> list[FinishedCheck]:
    """Read the probe's output to its end. It is an error if that stops before the last check."""
    checks: list[FinishedCheck] = []
    log: deque[str] = deque(maxlen=_LOG_LINES)
    has_started = False
    for line in filter(None, _lines_in_time(probe, time_limit + _GRACE_SECONDS, jobs)):
        if not line.startswith(LINE_PREFIX):
            context.log.debug("the probe printed: %s", line)
            log.append(line)
            continue
        event = json.loads(line.removeprefix(LINE_PREFIX))
        has_started = True
        if "starting" in event:
            simulated_gpu = event["simulated"][0] if "simulated" in event else None
            context.progress.step(f"Checking {name_on(event['starting'], simulated_gpu)}")
        elif "check" in event:
            checks.append(FinishedCheck.from_event(event))
        else:
            return checks
    cause = cause_in("\n".join(log))
    fix = next(filter(None, map(probe.fix_for_failed_start, log)), None)
    if fix and not has_started and not cause:
        raise UnfinishedError.because("tool-failed", "the job could not start", fix, evidence=log)
    when = f"after the {checks[-1].name} check" if checks else "before its first check ended"
    message = f"the environment's Python stopped {when}"
    raise BrokenError.because(cause or "unknown", message, evidence=log)


def _lines_in_time(probe: RunningProbe, seconds: float, jobs: Jobs) -> Iterator[str]:
    """Yield the probe's lines, as long as each follows the last within the time given."""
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
    is_queued = bool(probe.queue_limit)
    deadline = time.monotonic() + (probe.queue_limit or seconds)
    while time.monotonic() < deadline:
        jobs.check()
        with suppress(queue.Empty):
            if (line := arrivals.get(timeout=_POLL_SECONDS)) is None:
                return
            is_queued = is_queued and probe.is_queue_message(line)
            if not is_queued:
                deadline = time.monotonic() + seconds
            yield line.decode(errors="replace").strip()
    if is_queued:
        message = f"the job did not start within {duration(probe.queue_limit)}, and was cancelled"
        raise UnfinishedError.because("check-timed-out", message, "Raise --queue-limit.")
    message = f"the environment's Python was silent for {seconds:g} s"
    raise BrokenError.because("check-timed-out", message)
