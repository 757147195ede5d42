"""Each Python of a real job starts with this. It leaves its peaks of GPU memory in a file."""

import atexit
import json
import os
import subprocess

import torch

_ASK = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]


def limit_memory():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(float(os.environ["JOB_MEMORY_LIMIT"]) / total)


@atexit.register
def write_peaks():
    if not torch.cuda.is_initialized():
        return
    rows = subprocess.check_output(_ASK, text=True).splitlines()
    mib = dict(row.split(", ") for row in rows).get(str(os.getpid()))
    peaks = {
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
        "outside": mib and (int(mib) << 20) - torch.cuda.memory_reserved(),
    }
    with open(os.environ["JOB_PEAKS"], "a") as file:
        print(json.dumps(peaks), file=file)


# DeepSpeed and others reset the peaks for their own logs.
torch._C._cuda_resetPeakMemoryStats = lambda *_: None
if "JOB_MEMORY_LIMIT" in os.environ:
    torch.cuda._lazy_call(limit_memory)
