"""Measure pairs of releases on the simulated GPU, and write matrices/measured.json."""

from __future__ import annotations

import argparse
import json
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from envsmith.util.parallel import usable_cores

from .judge import Judge
from .options import add_common_options
from .pairs import CONTEXT, SETTINGS, Pair, Versions, all_pairs
from .runner import Runner
from .runs import Runs
from .search import Search
from .store import Store
from .survey import Survey


class Schedule:
    """Gives each worker the free pair that has had the least of its share of the time."""

    def __init__(self, searches: list[Search], minutes: float) -> None:
        self._spent, self._lock = dict.fromkeys(searches, 0.0), threading.Lock()
        self.deadline = time.monotonic() + 60 * minutes

    def work(self, judge: Judge) -> None:
        while time.monotonic() < self.deadline:
            with self._lock:
                if not self._spent:
                    return
                search = min(self._spent, key=self._spent.__getitem__)
                spent = self._spent.pop(search)
            started = time.monotonic()
            if measure_next(search, judge):
                spent += (time.monotonic() - started) / search.survey.pair.share
                with self._lock:
                    self._spent[search] = spent


def measure_next(search: Search, judge: Judge) -> bool:
    pair = search.survey.pair
    if (choice := search.next()) is None:
        print(f"{pair.name}: nothing more to run", flush=True)
        return False
    cell, checks = choice
    versions = search.survey.versions(cell)
    try:
        record(judge, pair, versions, checks)
    except Exception as error:  # A download or a build failed, which says nothing of the pair.
        print(pair.name, *versions, "was not run:", repr(error)[-600:], flush=True)
        search.open[cell] = False
    return True


def record(judge: Judge, pair: Pair, versions: Versions, checks: Sequence[str]) -> None:
    started = time.monotonic()
    for run in judge.measure(pair, versions, checks):
        judge.runs.add(run)
        seconds = time.monotonic() - started
        print(f"{seconds:3.0f} s", pair.name, *versions, run.check, run.ending, flush=True)


def write_matrix(surveys: list[Survey], runs: Runs, path: Path) -> None:
    jobs = sum(r.jobs for s in surveys for check in s.pair.checks for r in runs.of(s.pair, check))
    matrix = {"gpu": SETTINGS["gpu"], "python": SETTINGS["python"], "runs": jobs}
    text = json.dumps({**matrix, "pairs": [survey.to_json() for survey in surveys]}, indent=0)
    # A line for each box, so that a weekly change can be read.
    path.write_text(re.sub(r'\[\n((?:"[^"\n]*",?\n)+)\]', _on_one_line, text) + "\n")
    for survey in surveys:
        grids = [survey.grid(check) for check in survey.pair.checks]
        settled = 1 - sum(g.unknown.sum() for g in grids) / sum(g.allowed.sum() for g in grids)
        count = sum(len(grid.endings) for grid in grids)
        print(f"{survey.pair.name}: {count} results settle {settled:.1%} of the cells")


def _on_one_line(words: re.Match[str]) -> str:
    return f"[{' '.join(words[1].split())}]"


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.measure", description=__doc__)
    parser.add_argument("--minutes", type=float, default=0, help="0 only writes the matrix")
    parser.add_argument("--workers", type=int, default=usable_cores() + 1)
    parser.add_argument("--output", type=Path, default=CONTEXT.matrix.measured.path)
    parser.add_argument(
        "--first",
        nargs=2,
        metavar="RELEASE",
        help="start with these releases of the one pair of --only, such as a bug report's",
    )
    add_common_options(parser)
    options = parser.parse_args()
    if options.first and len(options.only or ()) != 1:
        parser.error("--first needs one --only")

    runs, store = Runs(options.runs), Store(options.store)
    surveys = [Survey(pair, runs, store.folder) for pair in all_pairs()]
    chosen = [Search(s) for s in surveys if not options.only or s.pair.name in options.only]
    schedule = Schedule(chosen, options.minutes)
    with closing(Runner(store)) as runner, ThreadPoolExecutor(options.workers) as pool:
        judge = Judge(store, runner, runs)
        try:
            if options.first:
                pair = chosen[0].survey.pair
                record(judge, pair, tuple(options.first), pair.checks)
            list(pool.map(schedule.work, [judge] * options.workers))
        finally:
            schedule.deadline = 0
    write_matrix(surveys, runs, options.output)


if __name__ == "__main__":
    main()
