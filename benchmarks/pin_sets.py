"""Judge labelled pin sets, with the matrix's pairwise rules and without them.

    python benchmarks/pin_sets.py pins.jsonl [--importing NOTES.md] [--fix-time SECONDS]

Each code block of NOTES.md that holds only pins is taken as a set that is known to import.
"""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envsmith.check.command import CheckOptions
from envsmith.check.requirements_files import check_requirements
from envsmith.compat.load import load_matrix
from envsmith.compat.matrix import Matrix
from envsmith.context import Context
from envsmith.errors import EnvsmithError
from envsmith.findings import Finding
from envsmith.model.request import Request, parse_cuda, parse_driver, parse_python
from envsmith.util.progress import Progress

IMPORT_FAULT = "package-api-mismatch"


def errors_in(case: dict, matrix: Matrix, fix_time: float = 0) -> list[Finding]:
    request = Request(
        gpus=(case["gpu"],),
        driver=case.get("driver") and parse_driver(case["driver"]),
        python=parse_python(case["python"]),
    )
    options = CheckOptions(request, case.get("cuda") and parse_cuda(case["cuda"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "requirements.txt")
        path.write_text("\n".join(case["requirements"]))
        try:
            return check_requirements(
                [path], options, Context.here(Progress()), fix_time, matrix
            ).errors
        except EnvsmithError as error:
            return list(error.findings)


def sets_in(notes: Path) -> Iterator[dict]:
    for number, block in enumerate(notes.read_text().split("```")[1::2], 1):
        if all(re.fullmatch(r"[\w.-]+==[\w.]+", word) for word in block.split()):
            identity = {"id": f"{notes.name} block {number}", "gpu": "a100", "python": "3.11"}
            yield {**identity, "requirements": block.split(), "verdict": "works", "cause": None}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--importing", type=Path)
    parser.add_argument("--fix-time", type=float, default=0)
    options = parser.parse_args()
    cases = [json.loads(line) for line in options.cases.read_text().splitlines()]
    matrix, right, total = load_matrix(), Counter(), Counter()

    def count(what: str, is_right: bool) -> None:
        right[what] += is_right
        total[what] += 1

    for case in [*cases, *(sets_in(options.importing) if options.importing else ())]:
        is_broken = case["verdict"] == "broken"
        print(f"{case['id']}: {case['verdict']} {case['cause'] or ''}", flush=True)
        if not is_broken or case["cause"] == IMPORT_FAULT:
            errors = errors_in(case, replace(matrix, conflicts=()))
            print(f"  without rules: {errors[0].message if errors else 'no error'}")
            if is_broken:
                count(
                    "import faults found without rules", IMPORT_FAULT in (e.cause for e in errors)
                )
            else:
                count("working sets with no error without rules", not errors)
        if case in cases:
            errors = errors_in(case, matrix, options.fix_time)
            print(
                f"  with rules: {f'{errors[0].cause}. {errors[0].fix}' if errors else 'no error'}"
            )
            count("right verdicts with rules", bool(errors) == is_broken)
    for what in total:
        print(f"{what}: {right[what]} of {total[what]}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
