# What the binary check must know that no library says of itself.
source: >-
  The wheels' contents. `ptx` is NVIDIA's table in cuda-bindings 13.5.1 (utils/_ptx_utils.py), and
  `libstdc++` is from manylinux-policy.json in auditwheel 6.8.2, taking the lower of x86_64 and
  aarch64. Every entry of both was compared.

# Who supplies a needed library, by a regular expression for the start of its name.
suppliers:
  torch: lib(c10|torch|shm|caffe2_nvrtc)(_(cpu|cuda|python|hip|global_deps|nvshmem)\w*)?\.so
  python: libpython3
  driver: lib(cuda\.so|nvidia-|nvcuvid|nvoptix)
  cuda: lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|cutensor|nccl|npp|nv(rtc|JitLink|ToolsExt|tx|jpeg|shmem|infer|vm|fatbin|perf))
  # Every glibc system with a compiler's runtime has these.
  runtime: (ld-linux|lib(c|m|mvec|dl|rt|util|pthread|resolv|anl|nsl|z|stdc\+\+|gcc_s|gomp|atomic)\.so)
  # Packages ship one library for each major of these, and use whichever the host has.
  codec: lib(av(codec|format|util|filter|device)|sw(scale|resample)|sox)\.so

# The CUDA release that introduced each version of PTX. A driver compiles none newer than its own.
ptx: {7.0: 11.0, 7.1: 11.1, 7.2: 11.2, 7.3: 11.3, 7.4: 11.4, 7.5: 11.5, 7.6: 11.6, 7.7: 11.7,
  7.8: 11.8, 8.0: 12.0, 8.1: 12.1, 8.2: 12.2, 8.3: 12.3, 8.4: 12.4, 8.5: 12.5, 8.6: 12.7, 8.7: 12.8,
  8.8: 12.9, 9.0: 13.0, 9.1: 13.1, 9.2: 13.2, 9.3: 13.3, 9.4: 13.4, 9.5: 13.5}

# The newest libstdc++ versions that a distribution with at least this glibc is sure to have.
libstdc++:
  2.17: [GLIBCXX_3.4.19, CXXABI_1.3.7]
  2.24: [GLIBCXX_3.4.22, CXXABI_1.3.10]
  2.27: [GLIBCXX_3.4.24, CXXABI_1.3.11]
  2.31: [GLIBCXX_3.4.28, CXXABI_1.3.12]
  2.34: [GLIBCXX_3.4.29, CXXABI_1.3.13]
  2.35: [GLIBCXX_3.4.30, CXXABI_1.3.13]
  2.39: [GLIBCXX_3.4.33, CXXABI_1.3.15]
