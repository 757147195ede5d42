"""Run jobs on a GPU, and hold `dry-run`, `preflight` and `explain` against how they ended.

    python -m benchmarks.gpu_jobs lay-out DIR
    python -m benchmarks.gpu_jobs dry DIR --envs ENVS       # anywhere
    python -m benchmarks.gpu_jobs real DIR --envs ENVS      # beside an idle GPU of 80 GB or more
    python -m benchmarks.gpu_jobs limited DIR --envs ENVS   # the same
    python -m benchmarks.gpu_jobs compare DIR

ENVS/trl has trl, peft, bitsandbytes, DeepSpeed and liger-kernel, and ENVS/unsloth has unsloth.
`limited` gives a job only the memory that `dry-run` said would do. A result is never made twice.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import cases, comparison, runs

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("step", choices=["lay-out", "dry", "real", "limited", "compare"])
parser.add_argument("folder", type=lambda text: Path(text).absolute())
parser.add_argument("--envs", type=lambda text: Path(text).absolute())
parser.add_argument("--gpu", default="h100", help="for dry-run and preflight")
parser.add_argument("--only", default="", metavar="REGEX", help="take the names that match")
parser.add_argument("--jobs", type=int, default=1, help="run this many at once")
options = parser.parse_args()
chosen = cases.matching(options.only, options.folder)
if options.step == "lay-out":
    for case in chosen:
        case.lay_out()
elif options.step == "compare":
    comparison.print_all(chosen, options.gpu)
else:
    runner = runs.Runner(options.envs, options.gpu)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(getattr(runner, options.step), chosen))
