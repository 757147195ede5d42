"""Score `explain` on labelled logs: explain_accuracy.py CASES.jsonl...

A row has `id`, `log`, `cause`, `also_acceptable` and `blames`. It is right if the first finding is
its cause or an acceptable one; an `unknown` row is right if there is no finding.
"""

import json
import sys
from pathlib import Path

from envsmith.explain.command import explanation
from envsmith.explain.scanner import Scanner


def score(path):
    rows = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    right = exact = false_claims = named = blamed = 0
    for row in rows:
        scanner = Scanner()
        scanner.feed(row["log"].encode())
        findings = explanation(scanner, None).findings
        cause = findings[0].cause if findings else "unknown"
        exact += cause == row["cause"]
        false_claims += row["cause"] == "unknown" != cause
        if cause not in (row["cause"], *row["also_acceptable"]):
            print(f"  {row['id']}: {cause}, not {row['cause']}")
            continue
        right += 1
        if row["blames"] and findings:
            blamed += 1
            named += bool(set(row["blames"]) & set(findings[0].packages))
    unknown = sum(row["cause"] == "unknown" for row in rows)
    print(
        f"{path.name}: {right}/{len(rows)} right ({exact} with the very label); a claim on "
        f"{false_claims}/{unknown} unknown; a blamed package named in {named}/{blamed}"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        score(Path(argument))
