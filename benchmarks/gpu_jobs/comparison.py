"""Print how the predictions compare with the real runs."""

import statistics
from collections import Counter, defaultdict

from .runs import GIB, count_of, envsmith

_VERDICTS = {0: "passed", 1: "failed", 3: "no verdict"}


def print_all(cases, gpu):
    ran = [case for case in cases if case.result("real") and case.result("dry")]
    _print_verdicts(ran)
    _print_causes([case for case in ran if case.result("real")["status"]])
    _print_memory([case for case in ran if not case.result("real")["status"]], gpu)


def _print_verdicts(cases):
    names = defaultdict(list)
    for case in cases:
        real = "failed" if case.result("real")["status"] else "passed"
        names[real, _VERDICTS[case.result("dry")["status"]]].append(case.name)
    for (real, dry), found in names.items():
        print(f"{len(found)} {real} on the GPU; dry-run: {dry}.", *found if real != dry else ())


def _print_causes(cases):
    right = 0
    for case in cases:
        findings = envsmith("explain", case.path("real", ".log"))["findings"]
        cause = next((f["cause"] for f in findings if f["cause"] != "unknown"), None)
        right += cause == case.cause
        if cause != case.cause:
            print(f"explain, {case.name}: {cause}, and not {case.cause}")
    print(f"explain is right on {right} of {len(cases)} logs")


def _estimated_tensors(case, gpu):
    answer = envsmith("preflight", "--gpu", gpu, "--", *case.command, cwd=case.folder)
    terms = ((answer.get("estimates") or {}).get("gpu") or {}).get("terms", ())
    return sum(term["bytes"] for term in terms if term["name"] != "allocator and CUDA")


def _print_memory(cases, gpu):
    errors, limited = defaultdict(list), Counter()
    for case in filter(count_of, cases):
        real, counted = case.result("real"), count_of(case)[0]
        ratios = {
            "dry-run's tensors": counted / real["allocated"],
            "preflight's tensors": _estimated_tensors(case, gpu) / real["allocated"],
            "reserved, over allocated": real["reserved"] / real["allocated"],
        }
        words = [f"{name} {ratio - 1:+.1%}" for name, ratio in ratios.items() if ratio]
        for name, ratio in ratios.items():
            errors[name] += [ratio - 1] if ratio else []
        if real["outside"]:
            words.append(f"outside torch {real['outside'] / GIB:.2f} GiB")
        if result := case.result("limited"):
            words.append("fails when limited" if result["status"] else "fits when limited")
            limited[words[-1]] += 1
        print(f"{case.name}: {real['allocated'] / GIB:.2f} GiB allocated;", "; ".join(words))
    for name, found in errors.items():
        if found:
            median, span = statistics.median(map(abs, found)), (min(found), max(found))
            print(
                f"{name}, {len(found)} jobs: median {median:.1%}, {span[0]:+.1%} to {span[1]:+.1%}"
            )
    for ending, count in limited.items():
        print(f"{ending}: {count}")
