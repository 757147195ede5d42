"""`python -m PROBE PLAN` runs every check for envsmith; with LOCK after it, for a person."""

from __future__ import annotations

import json
import sys

from .plan import LINE_PREFIX, Plan
from .standalone import print_results
from .supervisor import supervise

if __name__ == "__main__":
    plan = Plan.from_json(sys.argv[1])
    events = supervise(plan)
    if len(sys.argv) > 2:
        sys.exit(print_results(plan, events, json.loads(sys.argv[2])))
    for event in events:
        sys.stdout.write(f"\n{LINE_PREFIX}{json.dumps(event)}\n")
        sys.stdout.flush()
