"""On a machine with a GPU and nvcc, compare "these kernels run here" with launching them.

    python benchmarks/gpu_launches.py

One kernel is compiled for each target that nvcc knows, as machine code and as PTX. Exits 1 unless
what `check` reads in each library agrees with its launch.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envsmith.analysis.binary.elf import read_library
from envsmith.model.host import host_gpus
from envsmith.model.target import Release
from envsmith.util.byte_source import MemoryBytes

_SOURCE = """
__global__ void fill(int *out) { *out = 42; }
extern "C" const char *launch() {
    int *there, here = 0;
    cudaMalloc(&there, sizeof here);
    fill<<<1, 1>>>(there);
    if (cudaError_t error = cudaGetLastError()) return cudaGetErrorName(error);
    cudaMemcpy(&here, there, sizeof here, cudaMemcpyDeviceToHost);
    return here == 42 ? "ran" : "wrong result";
}
"""


def targets() -> list[str]:
    usage = subprocess.check_output(["nvcc", "--help"], text=True)
    return sorted(set(re.findall(r"'((?:sm|compute)_\d+[af]?)'", usage)))


def compiled(source: Path, target: str) -> Path:
    library = source.with_name(f"{target}.so")
    code = f"-gencode=arch={target.replace('sm', 'compute')},code={target}"
    subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", code, source, "-o", library], check=True)
    return library


def main() -> int:
    gpu = host_gpus()[0]
    misses = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        source = Path(scratch, "kernel.cu")
        source.write_text(_SOURCE)
        libraries = list(pool.map(lambda target: compiled(source, target), targets()))
        for library in libraries:
            code = read_library(MemoryBytes(library.read_bytes())).gpu_code
            is_served = code.coverage(Release.parse(gpu.capability)).runnable > 0
            launch = ctypes.CDLL(library).launch
            launch.restype = ctypes.c_char_p
            result = launch().decode()
            is_right = is_served == (result == "ran")
            misses += not is_right
            print(f"{library.stem}: {result}{'' if is_right else ', which is NOT what was read'}")
    print(f"{len(libraries) - misses} of {len(libraries)} agree on {gpu.name}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
