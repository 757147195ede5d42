"""Time `explain` on logs of 1 GB, and `preflight` on a billion tokens, each beside a plain read.

    python benchmarks/large_inputs.py [--scale FRACTION]

It needs 14 GB of disk. Each input has one fault, in its middle, which must be found.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FAULT = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
NOISE = (
    "\x1b[33m[rank{0}]: UserWarning: Failed to load image Python extension: 'libc10_cuda.so: "
    "cannot open shared object file'\x1b[0m\n"
    "[rank{0}]: Traceback (most recent call last):\n"
    '[rank{0}]:   File "/job/reward.py", line {1}, in score\n'
    "[rank{0}]: ValueError: cannot parse answer {1:x}\n"
)
LOGS = {
    "training lines": lambda n: f"[rank{n % 8}]: {{'loss': {random.random():.4f}, 'step': {n}}}\n",
    "progress bars": lambda n: f"\r {n % 100}%|███▌  | {n}/900000 [01:02<03:04, 1.5it/s]",
    "an error at each step": lambda n: NOISE.format(n % 8, n),
}
ROW = 2048


def write_log(path, line, size):
    blocks = [
        "".join(line(n + k) for n in range(10_000)).encode() for k in range(0, 200_000, 10_000)
    ]
    with path.open("wb") as stream:
        for half in (1, 2):
            while stream.tell() < half * size / 2:
                stream.write(random.choice(blocks))
            stream.write(f"\n{FAULT}".encode() if half == 1 else b"")


def write_arrow(path, tokens, with_labels):
    """As `datasets` writes it: a stream of batches of 1,000 rows."""
    import numpy as np
    import pyarrow as pa

    from envsmith.job.model_files import ModelFiles
    from envsmith.preflight.tokenizer import read_tokenizer

    text = "".join(p.read_text() for p in Path("/usr/share/common-licenses").iterdir())
    ids = np.resize(read_tokenizer(ModelFiles("openai-community/gpt2")).encode(text), 1000 * ROW)
    offsets = np.arange(1001, dtype=np.int32) * ROW
    types = {"input_ids": np.int32, "attention_mask": np.int8, "labels": np.int64}

    def batch(values):
        names = list(types) if with_labels else ["input_ids"]
        return pa.record_batch(
            {n: pa.ListArray.from_arrays(offsets, values.astype(types[n])) for n in names}
        )

    good, bad = batch(ids), batch(np.where(np.arange(ids.size) == 77, 60000, ids))
    count = -(-tokens // ids.size)
    with pa.ipc.new_stream(str(path), good.schema) as writer:
        for index in range(count):
            writer.write_batch(bad if index == count // 2 else good)


def forget(path):
    """So that each reading comes from the disk."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(title, path, arguments, cause):
    forget(path)
    started = time.monotonic()
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    plain = time.monotonic() - started
    forget(path)
    started = time.monotonic()
    command = [sys.executable, "-m", "envsmith", *arguments, "--json"]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result = json.load(child.stdout)
    usage = os.wait4(child.pid, 0)[2]
    seconds = time.monotonic() - started
    assert result["findings"][0]["cause"] == cause, result
    print(
        f"{title}, {path.stat().st_size / 1e9:.1f} GB: {seconds:.1f} s "
        f"({seconds / plain:.1f} times a plain read), {usage.ru_maxrss / 1000:.0f} MB"
    )
    path.unlink()


def in_child(function, *arguments):
    """A process inherits its parent's peak memory, so this one must stay small."""
    if (pid := os.fork()) == 0:
        function(*arguments)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    size = int(parser.parse_args().scale * 1e9)
    with tempfile.TemporaryDirectory() as folder:
        log, data = Path(folder, "job.log"), Path(folder, "data.arrow")
        for title, line in LOGS.items():
            in_child(write_log, log, line, size)
            measure(title, log, ["explain", str(log)], "gpu-out-of-memory")
        for title, with_labels in (("ids", False), ("ids, masks and labels", True)):
            in_child(write_arrow, data, size, with_labels)
            arguments = ["preflight", "--model", "openai-community/gpt2", "--data", str(data)]
            measure(title, data, arguments, "token-out-of-range")


if __name__ == "__main__":
    main()
