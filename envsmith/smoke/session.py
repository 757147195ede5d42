"""One run of the probe, from its plan to its report."""

from __future__ import annotations

import json
import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from envsmith.diagnose.messages import cause_in
from envsmith.errors import BrokenError
from envsmith.lockfile import Lock
from envsmith.matrix.model import Matrix
from envsmith.progress import Progress
from envsmith.request import driver_text
from envsmith.smoke.probe.outcome import Outcome
from envsmith.smoke.probe.plan import LINE_PREFIX, Plan
from envsmith.smoke.report import Report
from envsmith.smoke.runners import Runner
from envsmith.smoke.verdict import Observed, judge

# The probe enforces each check's limit itself. This is for when the probe is what hangs.
_GRACE_SECONDS = 60
_LOG_LINES = 30


def run_smoke(
    runner: Runner,
    lock: Lock | None,
    matrix: Matrix,
    progress: Progress,
    *,
    require_gpu: bool,
    time_limit: float,
) -> Report:
    plan = Plan(
        target_capabilities=sorted({gpu.sm for gpu in lock.target.gpus}) if lock else [],
        min_driver=driver_text(lock.min_driver) if lock else None,
        driver_by_cuda_major={str(k): driver_text(v) for k, v in matrix.oldest_driver.items()},
        time_limit=time_limit,
    )
    observed: list[Observed] = []
    log: deque[str] = deque(maxlen=_LOG_LINES)
    with runner.start(plan) as probe:
        for line in _within(probe.lines, time_limit + _GRACE_SECONDS):
            if not line.startswith(LINE_PREFIX):
                log.extend([line] if line else [])
                continue
            event = json.loads(line.removeprefix(LINE_PREFIX))
            if "starting" in event:
                progress.step(f"Checking {event['starting']}")
            elif "check" in event:
                outcome = Outcome.from_dict(event["outcome"])
                observed.append(Observed(event["check"], event["seconds"], outcome))
            else:
                return judge(observed, lock, probe.gpu_refusal, require_gpu=require_gpu)
    when = f"after the {observed[-1].name} check" if observed else "before its first check ended"
    cause = cause_in("\n".join(log)) or "unknown"
    raise BrokenError.because(cause, f"the environment's Python stopped {when}", evidence=log)


def _within(lines: Iterable[bytes], seconds: float) -> Iterator[str]:
    """The lines, as long as each follows the last within the time given."""
    arrivals: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for line in lines:
                arrivals.put(line)
        except (OSError, ValueError):
            pass  # The probe was stopped, and its output closed, under this thread.
        finally:
            arrivals.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (line := arrivals.get(timeout=seconds)) is not None:
            yield line.decode(errors="replace").strip()
    except queue.Empty:
        message = f"the environment's Python was silent for {seconds:g} s"
        raise BrokenError.because("check-timed-out", message) from None
