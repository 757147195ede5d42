# torch's CUDA builds, by the source that serves them. `kernels` lists, for each machine, the compute
# capabilities that the wheel holds machine code for. Before 2.11, PyPI's aarch64 wheels have no CUDA.
# A row takes what it leaves out from PyPI's build of the same release. Python 3.7 is left out.
# `lacks-triton-on`: the build requires its Triton there too, and PyPI has none for aarch64 before 3.5.
source:
  pypi: the wheels' metadata and contents
  # Not measured, and the aarch64 kernels before 2.9 are assumed. A build is locked only if the index
  # lists it, and its own kernels are checked then.
  pytorch: the build scripts in pytorch/pytorch, pytorch/builder and pytorch/test-infra

builds:
  pypi:
    - {torch: 1.13.0, cuda: 11.7, python: [3.8, 3.11], glibc: 2.17,
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {torch: 1.13.1, cuda: 11.7, python: [3.8, 3.11], glibc: 2.17,
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {torch: 2.0.0, cuda: 11.7, python: [3.8, 3.11], glibc: 2.17, triton: 2.0.0,
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {torch: 2.0.1, cuda: 11.7, python: [3.8, 3.11], glibc: 2.17, triton: 2.0.0,
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {torch: 2.1.0, cuda: 12.1, python: [3.8, 3.11], glibc: 2.17, triton: 2.1.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.1.1, cuda: 12.1, python: [3.8, 3.11], glibc: 2.17, triton: 2.1.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.1.2, cuda: 12.1, python: [3.8, 3.11], glibc: 2.17, triton: 2.1.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.2.0, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 2.2.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.2.1, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 2.2.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.2.2, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 2.2.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.3.0, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 2.3.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.3.1, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 2.3.1,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.4.0, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 3.0.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.4.1, cuda: 12.1, python: [3.8, 3.12], glibc: 2.17, triton: 3.0.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.5.0, cuda: 12.4, python: [3.9, 3.13], glibc: 2.17, triton: 3.1.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.5.1, cuda: 12.4, python: [3.9, 3.13], glibc: 2.17, triton: 3.1.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.6.0, cuda: 12.4, python: [3.9, 3.13], glibc: 2.17, triton: 3.2.0,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.7.0, cuda: 12.6, python: [3.9, 3.13], glibc: 2.28, triton: 3.3.0, cxx11-abi: true,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.7.1, cuda: 12.6, python: [3.9, 3.13], glibc: 2.28, triton: 3.3.1, cxx11-abi: true,
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {torch: 2.8.0, cuda: 12.8, python: [3.9, 3.13], glibc: 2.28, triton: 3.4.0, cxx11-abi: true,
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0]}}
    - {torch: 2.9.0, cuda: 12.8, python: [3.10, 3.14], glibc: 2.28, triton: 3.5.0, cxx11-abi: true,
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0]}}
    - {torch: 2.9.1, cuda: 12.8, python: [3.10, 3.14], glibc: 2.28, triton: 3.5.1, cxx11-abi: true,
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0]}}
    - {torch: 2.10.0, cuda: 12.8, python: [3.10, 3.14], glibc: 2.28, triton: 3.6.0, cxx11-abi: true,
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0]}}
    - {torch: 2.11.0, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.6.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.12.0, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.7.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.12.1, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.7.1, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.13.0, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.7.1, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.14.0, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.8.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.14.1, cuda: 13.0, python: [3.10, 3.14], glibc: 2.28, triton: 3.8.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.15.0, cuda: 13.2, python: [3.11, 3.15], glibc: 2.28, triton: 3.9.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {torch: 2.16.0, cuda: 13.2, python: [3.11, 3.15], glibc: 2.28, triton: 3.9.0, cxx11-abi: true,
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}

  pytorch:
    - {cuda: 11.6, torch: [1.13.0, 1.13.1],
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {cuda: 11.7, torch: [1.13.0, 1.13.1, 2.0.0, 2.0.1],
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6]}}
    - {cuda: 11.8, torch: [2.0.0, 2.0.1, 2.1.0, 2.1.1, 2.1.2, 2.2.0, 2.2.1, 2.2.2, 2.3.0, 2.3.1,
       2.4.0, 2.4.1, 2.5.0, 2.5.1, 2.6.0, 2.7.0, 2.7.1],
       kernels: {x86_64: [3.7, 5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {cuda: 12.1, torch: [2.1.0, 2.1.1, 2.1.2, 2.2.0, 2.2.1, 2.2.2, 2.3.0, 2.3.1, 2.4.0, 2.4.1,
       2.5.0, 2.5.1],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {cuda: 12.4, torch: [2.4.0, 2.4.1, 2.5.0, 2.6.0],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {cuda: 12.4, torch: [2.5.1],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0], aarch64: [9.0]}}
    - {cuda: 12.6, glibc: 2.28, cxx11-abi: true, torch: [2.6.0],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0], aarch64: [9.0]}}
    - {cuda: 12.6, torch: [2.7.0, 2.7.1, 2.8.0],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0]}}
    - {cuda: 12.6, torch: [2.9.0, 2.9.1, 2.10.0, 2.11.0, 2.12.0, 2.12.1, 2.13.0, 2.14.0, 2.14.1],
       kernels: {x86_64: [5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0], aarch64: [8.0, 9.0]}}
    - {cuda: 12.8, torch: [2.7.0, 2.7.1], lacks-triton-on: [aarch64],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [9.0, 10.0, 12.0]}}
    - {cuda: 12.8, torch: [2.8.0],
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0]}}
    - {cuda: 12.8, torch: [2.9.0, 2.9.1, 2.10.0],
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 12.0]}}
    - {cuda: 12.8, torch: [2.11.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 12.0]}}
    - {cuda: 12.9, torch: [2.8.0], lacks-triton-on: [aarch64],
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 12.0]}}
    - {cuda: 12.9, torch: [2.9.0, 2.9.1, 2.10.0],
       kernels: {x86_64: [7.0, 7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 12.0]}}
    - {cuda: 12.9, torch: [2.11.0, 2.12.1, 2.13.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 12.0]}}
    - {cuda: 13.0, torch: [2.9.0, 2.9.1, 2.10.0, 2.11.0, 2.12.0, 2.12.1, 2.13.0, 2.14.0, 2.14.1,
       2.15.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {cuda: 13.2, torch: [2.12.0, 2.12.1, 2.13.0, 2.14.0, 2.14.1, 2.15.0, 2.16.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {cuda: 13.4, torch: [2.15.0, 2.16.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
    - {cuda: 13.5, torch: [2.16.0],
       kernels: {x86_64: [7.5, 8.0, 8.6, 9.0, 10.0, 12.0], aarch64: [8.0, 9.0, 10.0, 11.0, 12.0]}}
