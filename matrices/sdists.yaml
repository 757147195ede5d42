# Packages that have no Linux wheel. Their requirements stand here so that locking never runs their
# setup.py. A release's requirements are those of every `requires` entry whose range holds it, and
# likewise its `build-environment`.
source: The requirements files and setup.py in each release's sdist.

sdists:
  deepspeed:
    build-requires: [setuptools, wheel]
    build-environment:
      "": {DS_BUILD_OPS: "0"}  # Its operators compile at first use instead.
      # Otherwise setup.py records the accelerator of the build machine. These three record none,
      # and recurse for ever if it is set.
      "!=0.12.4,!=0.12.5,!=0.12.6": {DS_ACCELERATOR: cuda}
    ops:  # With --deepspeed-ops.
      build-environment:
        DS_BUILD_CPU_ADAM: "1"
        DS_BUILD_FUSED_ADAM: "1"
        DS_BUILD_UTILS: "1"        # ZeRO needs it in the releases that have it.
        DS_ENABLE_NINJA: "1"
        DS_SKIP_CUDA_CHECK: "1"    # The link check judges a toolkit of another minor.
      # It picks the widest vectors of the processor that builds it.
      flags:
        x86_64: {-D__AVX512__: -D__AVX256__, -D__SCALAR__: -D__AVX256__}
        aarch64: {-D__SVE__: -D__NEON__}
      requires: [nvidia-ml-py]
      cost: {files: 4, seconds: 230, megabytes: 2000}
    releases: [
      0.8.0, 0.8.1, 0.8.2, 0.8.3, 0.9.0, 0.9.1, 0.9.2, 0.9.3, 0.9.4, 0.9.5, 0.10.0, 0.10.1, 0.10.2,
      0.10.3, 0.11.0, 0.11.1, 0.11.2, 0.12.0, 0.12.1, 0.12.2, 0.12.3, 0.12.4, 0.12.5, 0.12.6, 0.13.0,
      0.13.1, 0.13.2, 0.13.3, 0.13.4, 0.13.5, 0.14.0, 0.14.1, 0.14.2, 0.14.3, 0.14.4, 0.14.5, 0.15.0,
      0.15.1, 0.15.2, 0.15.3, 0.15.4, 0.16.0, 0.16.1, 0.16.2, 0.16.3, 0.16.4, 0.16.5, 0.16.6, 0.16.7,
      0.16.8, 0.16.9, 0.17.0, 0.17.1, 0.17.2, 0.17.3, 0.17.4, 0.17.5, 0.17.6, 0.18.0, 0.18.1, 0.18.2,
      0.18.3, 0.18.4, 0.18.5, 0.18.6, 0.18.7, 0.18.8, 0.18.9, 0.19.0, 0.19.1, 0.19.2, 0.19.3, 0.19.4,
      0.19.5, 0.19.6, 0.19.7, 0.19.8, 0.19.9, 0.20.2, 0.20.3]
    requires:
      ">=0.8.0": [hjson, ninja, numpy, packaging, psutil, py-cpuinfo, pydantic, torch, tqdm]
      ">=0.8.1": [packaging>=20.0]
      ">=0.9.1,<=0.11.1": [pydantic<2.0.0]
      ">=0.11.2,<=0.14.2": [pynvml]
      ">=0.14.3,<=0.14.5": [nvidia-ml-py]
      ">=0.15.0": [pydantic>=2.0.0]
      ">=0.15.2": [msgpack]
      ">=0.16.1": [einops]
      ">=0.19.1": [torch>=2.0.0]

  flash-attn:
    build-environment:
      "": {FLASH_ATTENTION_FORCE_BUILD: "TRUE"}  # Otherwise it downloads a wheel by a guessed name.
    # For one architecture on one core. 1.0.9 was measured; the rest are scaled from one file of 2.8.
    cost:
      "<2": {files: 9, seconds: 1500, megabytes: 2000}
      "<2.2": {files: 33, seconds: 5700, megabytes: 5000}
      "<2.6": {files: 49, seconds: 8500, megabytes: 5000}
      "<2.8": {files: 85, seconds: 14800, megabytes: 5000}
      "": {files: 73, seconds: 12700, megabytes: 5000}
    build-requires: [setuptools, wheel, packaging, psutil, ninja]
    releases: [
      1.0.0, 1.0.1, 1.0.2, 1.0.3.post0, 1.0.4, 1.0.5, 1.0.6, 1.0.7, 1.0.8, 1.0.9, 2.0.0.post1, 2.0.1,
      2.0.2, 2.0.3, 2.0.4, 2.0.5, 2.0.6, 2.0.6.post2, 2.0.7, 2.0.8, 2.0.9, 2.1.0, 2.1.1, 2.1.2.post3,
      2.2.0, 2.2.1, 2.2.2, 2.2.3.post2, 2.2.4, 2.2.4.post1, 2.2.5, 2.3.0, 2.3.1.post1, 2.3.2, 2.3.3,
      2.3.4, 2.3.5, 2.3.6, 2.4.0.post1, 2.4.1, 2.4.2, 2.4.3.post1, 2.5.0, 2.5.1.post1, 2.5.2, 2.5.3,
      2.5.4, 2.5.5, 2.5.6, 2.5.7, 2.5.8, 2.5.9.post1, 2.6.0.post1, 2.6.1, 2.6.2, 2.6.3, 2.7.0.post2,
      2.7.1.post4, 2.7.2.post1, 2.7.3, 2.7.4.post1, 2.8.0.post2, 2.8.1, 2.8.2, 2.8.3, 2.8.3.post1,
      2.8.3.post2]
    requires:
      ">=1.0.0": [einops, torch]
      ">=1.0.4,<=2.5.8": [packaging]
      ">=1.0.5,<=2.5.8": [ninja]

  lit:
    # Later releases have wheels, so these are used only when a requirement leaves no other.
    last-resort: true
    build-requires: [setuptools, wheel]
    releases: [15.0.7, 16.0.0, 16.0.1, 16.0.2, 16.0.3, 16.0.4, 16.0.5, 16.0.5.post0, 16.0.6,
      17.0.1, 17.0.2, 17.0.3, 17.0.4, 17.0.5, 17.0.6, 18.1.1, 18.1.2]
