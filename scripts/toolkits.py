"""Print the `conda-forge` part of matrices/toolkits.yaml, from the channel's own listing.

Usage: python scripts/toolkits.py
"""

import json
import re

import requests
from packaging.version import Version

from envsmith.compat.load import load_matrix
from envsmith.sources.selection import select_sources

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
COMPILER = ("cuda-nvcc-tools", "cuda-nvvm-tools", "cuda-crt-tools", "cuda-crt-dev_{}")
HEADERS = (
    "cuda-nvcc-dev_{}",
    *("cuda-cudart-dev_{}", "cuda-cudart-static_{}", "cuda-cccl_{}", "cuda-driver-dev_{}"),
    *("cuda-profiler-api", "libcublas-dev", "libcusparse-dev", "libcusolver-dev", "libcurand-dev"),
)


def listing(channel, subdir):
    response = requests.get(f"{channel}/{subdir}/repodata.json", timeout=600)
    response.raise_for_status()
    records = json.loads(response.content)["packages.conda"]
    return {f"{subdir}/{filename}": record for filename, record in records.items()}


def newest(records, name, cuda):
    constraint = re.compile(rf"cuda-version >={re.escape(str(cuda))}\b")
    fitting = {
        path: (Version(record["version"]), record["build_number"])
        for path, record in records.items()
        if record["name"] == name and any(map(constraint.match, record["depends"]))
    }
    return max(fitting, key=fitting.get, default=None)


def main():
    channel = select_sources().address("conda-forge")
    releases = sorted({build.cuda for build in load_matrix().builds if build.cuda.major == 12})
    noarch = listing(channel, "noarch")
    print("conda-forge:")
    for machine, subdir in SUBDIRS.items():
        records, lines = noarch | listing(channel, subdir), []
        for cuda in releases:
            paths = [newest(records, n.format(subdir), cuda) for n in (*COMPILER, *HEADERS)]
            if all(paths):
                lines.append(f"    {cuda}:")
                lines += [
                    f"      {p}: [{records[p]['size']}, {records[p]['sha256']}]" for p in paths
                ]
        if lines:
            print(f"  {machine}:", *lines, sep="\n")


if __name__ == "__main__":
    main()
