"""On a machine with a GPU, make jobs fail and ask `explain` about their whole logs.

    python benchmarks/gpu_logs.py ENV [--logs DIR]

ENV has torch, transformers, flash-attn and DeepSpeed, and nvcc is on PATH. Exits 1 unless each log
gets its cause, or none where the fault is the job's own.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The functions of gpu_failing_jobs.py.
CAUSES = {
    "healthy": None,
    "token_beyond_vocabulary": "token-out-of-range",
    "label_beyond_classes": "token-out-of-range",
    "row_beyond_positions": "token-out-of-range",
    "logits_beyond_memory": "gpu-out-of-memory",
    "hidden_gpu": "gpu-not-visible",
    "flash_attn_in_fp32": "dtype-unsupported",
    "extension_for_another_gpu": "gpu-arch-unsupported",
    "kernel_reads_past_its_tensor": "illegal-memory-access",
    "triton_with_no_compiler": "build-tool-missing",
    "fused_adam_with_no_toolkit": "build-tool-missing",
    "fp16_weights_under_a_scaler": None,
    "tensors_on_two_devices": None,
    "gpu_that_is_not_there": None,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", type=Path)
    parser.add_argument("--logs", type=Path)
    options = parser.parse_args()
    script = Path(__file__).absolute().with_name("gpu_failing_jobs.py")

    def is_explained(job: str) -> bool:
        command = [options.env.absolute() / "bin/python", script, job]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if options.logs:
            (options.logs / f"{job}.log").write_bytes(run.stdout)
        explain = [sys.executable, "-m", "envsmith", "explain", "-", "--json"]
        answer = json.loads(subprocess.run(explain, input=run.stdout, capture_output=True).stdout)
        causes = (found["cause"] for found in answer["findings"] if found["cause"] != "unknown")
        cause = next(causes, None)
        is_right = cause == CAUSES[job] and (run.returncode == 0) == (job == "healthy")
        print(f"{job}: status {run.returncode}, {cause}, {'right' if is_right else 'WRONG'}")
        return is_right

    with ThreadPoolExecutor(8) as pool:
        right = sum(pool.map(is_explained, CAUSES))
    print(f"{right} of {len(CAUSES)} are right")
    return 0 if right == len(CAUSES) else 1


if __name__ == "__main__":
    sys.exit(main())
