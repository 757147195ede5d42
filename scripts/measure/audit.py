"""Run random pairs that the matrix has not run, and compare them with what it says."""

from __future__ import annotations

import argparse
import random
from collections import Counter
from collections.abc import Mapping
from contextlib import closing

import numpy as np
from packaging.version import Version

from .grid import FAILS, TRAINS, Cell
from .judge import Judge
from .options import add_common_options
from .pairs import CONTEXT, all_pairs
from .runner import Runner
from .runs import Runs
from .store import Store
from .survey import Survey

_NO_RESULT = "gave no result, and were drawn again"


def draw(survey: Survey, chance: random.Random) -> Cell:
    ran = {cell for check in survey.pair.checks for cell in survey.runs(check)}
    return chance.choice([c for c in map(tuple, np.argwhere(survey.allowed)) if c not in ran])


def comparison(said: Mapping[str, str], seen: Mapping[str, str]) -> str:
    """Judge a pair by the worst of its checks."""
    both = {(said[check], result) for check, result in seen.items() if result in (TRAINS, FAILS)}
    if (FAILS, TRAINS) in both:
        return "work, and were called broken"
    if (TRAINS, FAILS) in both:
        return "fail, and were said to work"
    if any(outcome != result for outcome, result in both):
        return "were unknown in some check"
    return "agree" if both else _NO_RESULT


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.measure.audit", description=__doc__)
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--seed", type=int, required=True)
    add_common_options(parser)
    options = parser.parse_args()

    runs, store, chance = Runs(options.runs), Store(options.store), random.Random(options.seed)
    pairs = (pair for pair in all_pairs() if not options.only or pair.name in options.only)
    surveys = [Survey(pair, runs, store.folder) for pair in pairs]
    counts: Counter[str] = Counter()
    with closing(Runner(store)) as runner:
        judge = Judge(store, runner, runs)
        while (done := counts.total() - counts[_NO_RESULT]) < options.pairs:
            survey = surveys[done % len(surveys)]
            cell = draw(survey, chance)
            versions = dict(zip(survey.pair.packages, survey.versions(cell), strict=True))
            verdicts = CONTEXT.matrix.measured.verdict({n: Version(v) for n, v in versions.items()})
            said = {verdict.check: verdict.outcome for verdict in verdicts}
            results = judge.measure(survey.pair, survey.versions(cell), survey.pair.checks)
            counts[judged := comparison(said, {run.check: run.result for run in results})] += 1
            details = [f"{run.check}: said {said[run.check]}, saw {run.ending}" for run in results]
            print(versions, judged, *details, sep="\n  ", flush=True)
    print(*(f"{count} {judged}" for judged, count in counts.most_common()), sep="; ")


if __name__ == "__main__":
    main()
