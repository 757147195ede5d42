"""Print matrices/model_types.yaml, from two small files in the wheel of each transformers release.

Usage: python scripts/model_types.py > matrices/model_types.yaml
"""

import textwrap
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from envsmith.job.model_types import released_wheels, types_in
from envsmith.sources.ranged import Remote
from envsmith.sources.selection import select_sources
from envsmith.util.cache.store import Cache

# The lower bound in matrices/stack.yaml.
OLDEST = Version("4.31.0")
HEADER = """\
# The releases of transformers whose AutoConfig knows each model_type, from `oldest` to `newest`.
# Written by scripts/model_types.py from the wheels. Do not edit it by hand."""


def range_of(having: list[Version], every: list[Version]) -> str:
    first, last = every.index(having[0]), every.index(having[-1])
    clauses = [f">={having[0]}"] if first else []
    clauses += [f"!={version}" for version in every[first:last] if version not in having]
    clauses += [f"<={having[-1]}"] if every[last + 1 :] else []
    return ",".join(clauses) or "all"


def main() -> None:
    remote = Remote(select_sources(), Cache.default())
    wheels = [wheel for wheel in released_wheels(remote) if wheel.version >= OLDEST]
    with ThreadPoolExecutor(4) as pool:
        measured = list(pool.map(lambda wheel: types_in(wheel, remote), wheels))
    having = defaultdict(list)
    for wheel, names in zip(wheels, measured, strict=True):
        if "llama" not in names:
            raise SystemExit(f"{wheel.filename} registers its models in a way that is not read")
        for name in names:
            having[name].append(wheel.version)
    every, ranges = [wheel.version for wheel in wheels], defaultdict(list)
    for name, versions in sorted(having.items(), key=lambda item: (item[1][0], item[0])):
        ranges[range_of(versions, every)].append(name)
    print(HEADER, f"oldest: {every[0]}", f"newest: {every[-1]}", "releases:", sep="\n")
    for text, names in ranges.items():
        line = f"  '{text}': [{', '.join(names)}]"
        print(textwrap.fill(line, 120, subsequent_indent="    ", break_on_hyphens=False))


if __name__ == "__main__":
    main()
