"""Hold the simulated GPU against a real one, on torch's own samples for each of its operators.

    python gpu_operators.py record real.jsonl                      # beside the GPU
    python gpu_operators.py record simulated.jsonl --simulate H100 90
    python gpu_operators.py compare real.jsonl simulated.jsonl

Record with one release of torch, and expecttest. A crash is a result too: run it again to go on.
"""

import argparse
import json
import math
import sys
import warnings
from collections import defaultdict
from itertools import islice
from pathlib import Path

# The inputs' dtype, whether autocast is on, and which of the inputs stay on the CPU.
MODES = {
    "fp32": ("float32", False, None),
    "bf16": ("bfloat16", False, None),
    "fp16": ("float16", False, None),
    "int64": ("int64", False, None),
    "autocast, fp32": ("float32", True, None),
    "autocast, bf16": ("bfloat16", True, None),
    "first on the CPU": ("float32", False, "first"),
    "others on the CPU": ("float32", False, "others"),
}


def tensors_in(value):
    import torch
    from torch.utils._pytree import tree_leaves

    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def fullest_sample(operator, dtype):
    """Most operators' first samples are scalars or empty."""
    samples = islice(operator.sample_inputs("cpu", dtype), 12)
    return max(samples, key=lambda s: sum(t.numel() > 1 for t in tensors_in(arguments_of(s))))


def arguments_of(sample):
    return [sample.input, *sample.args], dict(sample.kwargs)


def placed(arguments, on_cpu, with_gradient):
    import torch
    from torch.utils._pytree import tree_map_only

    first = next(iter(tensors_in(arguments)), None)

    def place(tensor):
        stays = on_cpu == ("first" if tensor is first else "others")
        moved = tensor.detach().to("cpu" if stays else "cuda")
        return moved.requires_grad_(with_gradient and tensor is first and moved.is_floating_point())

    positional, named = tree_map_only(torch.Tensor, place, arguments)
    return positional, named | ({"device": "cuda"} if "device" in named else {})


def result_of(operator, mode):
    """Return None where torch has no sample."""
    import torch

    dtype, autocast, on_cpu = MODES[mode]
    torch.manual_seed(0)
    try:
        arguments = arguments_of(fullest_sample(operator, getattr(torch, dtype)))
    except Exception:
        return None
    if on_cpu and len(tensors_in(arguments)) < 2:
        return None
    try:
        positional, named = placed(arguments, on_cpu, operator.supports_autograd)
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            outputs = tensors_in(operator(*positional, **named))
        if tracked := [output for output in outputs if output.requires_grad]:
            tracked[0].backward(torch.ones_like(tracked[0]))
        size = sum(o.detach().cpu().to_dense().cdouble().abs().sum().item() for o in outputs)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"[:200].splitlines()[0]}
    kinds = [f"{output.dtype} {list(output.shape)} on {output.device}" for output in outputs]
    return {"outputs": kinds, "size": size}


def read(path):
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(name, mode): result for name, mode, result in rows}


def record(options):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if options.simulate:
        sys.path.append(str(Path(__file__).absolute().parents[1] / "envsmith/smoke/probe"))
        from simulation import simulate, tensors

        simulate(options.simulate[0], int(options.simulate[1]))
        tensors.allow_hollow_tensors()  # As in a dry run.
    done = read(options.results)
    with options.results.open("a", buffering=1) as results:
        for operator in op_db[options.part[0] :: options.part[1]]:
            for mode in MODES:
                case = (operator.full_name, mode)
                if case not in done:
                    print(json.dumps([*case, {"error": "crashed"}]), file=results)
                    print(json.dumps([*case, result_of(operator, mode)]), file=results)
                    torch.cuda.synchronize()  # After a kernel's fault, all else would fail too.


def difference(real, simulated):
    if "error" in real:
        return None if "error" in simulated else "only the GPU fails"
    if "error" in simulated:
        return "only the simulation fails"
    return None if real["outputs"] == simulated["outputs"] else "another dtype, shape or device"


def compare(options):
    real, simulated = read(options.real), read(options.simulated)
    for mode in MODES:
        cases = [c for c in real if c[1] == mode and real[c] and simulated.get(c)]
        differing = defaultdict(list)
        for case in cases:
            differing[difference(real[case], simulated[case])].append(case)
        alike = differing.pop(None)
        sizes = {c[0]: (real[c]["size"], simulated[c]["size"]) for c in alike if "size" in real[c]}
        finite = {name: pair for name, pair in sizes.items() if any(map(math.isfinite, pair))}
        apart = [
            n for n, pair in finite.items() if not math.isclose(*pair, rel_tol=0.02, abs_tol=1e-3)
        ]
        print(f"{mode}: {len(alike)} of {len(cases)} end alike")
        print(f"  of those, other values: {len(apart)}", *apart if options.verbose else ())
        for kind, found in differing.items():
            print(f"  {kind}: {len(found)}")
            for case in found if options.verbose else ():
                print(f"    {case[0]}: {real[case]} | {simulated[case]}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    recording.add_argument("results", type=Path)
    recording.add_argument("--simulate", nargs=2, metavar=("GPU", "SM"))
    recording.add_argument("--part", nargs=2, type=int, default=(0, 1), metavar=("INDEX", "OF"))
    recording.set_defaults(run=record)
    comparing.add_argument("real", type=Path)
    comparing.add_argument("simulated", type=Path)
    comparing.add_argument("--verbose", action="store_true")
    comparing.set_defaults(run=compare)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
