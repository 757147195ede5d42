"""`python -m PROBE PLAN` runs every check; `python -m PROBE PLAN CHECK` is one check's process."""

from __future__ import annotations

import sys

from .plan import Plan
from .supervisor import supervise
from .worker import work

if __name__ == "__main__":
    plan = Plan.from_json(sys.argv[1])
    if len(sys.argv) > 2:
        work(plan, sys.argv[2])
    else:
        supervise(plan)
