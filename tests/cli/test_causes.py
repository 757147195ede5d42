import re
from pathlib import Path

import pytest

import envsmith
from envsmith.findings import catalogue
from envsmith.model.error_causes import cause_in


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4", "cuda-library-conflict"),
        ("_C.so: undefined symbol: _ZN2at4_ops5zeros4callEv", "torch-abi-mismatch"),
        ("libcudart.so.11.0: cannot open shared object file", "cuda-library-missing"),
        ("libcublas.so.*[0-9] not found in the system path", "cuda-library-missing"),
        ("libcuda.so.1: cannot open shared object file", "gpu-not-visible"),
        ("libGL.so.1: cannot open shared object file", "system-library-missing"),
        ("libc.so.6: version `GLIBC_2.32' not found", "glibc-too-old"),
        ("MissingCUDAException: CUDA_HOME does not exist", "build-tool-missing"),
        ("Triton Error [CUDA]: device kernel image is invalid", "driver-too-old"),
        ("CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "gpu-out-of-memory"),
        ("cannot import name 'BUFSIZE' from 'numpy'", "package-api-mismatch"),
        ("ZeroDivisionError: division by zero", None),
    ],
)
def test_causes_are_recognised(text, cause):
    assert cause_in(text) == cause


def test_every_cause_that_the_source_raises_is_catalogued():
    source = "".join(path.read_text() for path in Path(envsmith.__file__).parent.rglob("*.py"))
    raised = re.findall(r'(?:because|finding)\(\s*"([\w-]+)"', source)
    raised += re.findall(r'Problem\(\s*message,\s*"([\w-]+)"', source)
    assert len(set(raised)) > 20
    assert set(raised) <= catalogue().keys()


def test_every_cause_has_a_kind_from_the_contract():
    assert {cause.kind for cause in catalogue().values()} <= {
        "environment",
        "host",
        "data",
        "settings",
    }
