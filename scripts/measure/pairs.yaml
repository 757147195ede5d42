gpu: A100
python: "3.11"

# A run takes the last of these torches that was out by the later of its two releases, unless a
# package refuses it. There are few, since each takes gigabytes. Its libraries are as of `as-of`.
benches:
  - {torch: 2.3.1, from: 2020-01-01, as-of: 2024-10-17, with: ["numpy<2"]}
  - {torch: 2.5.1, from: 2024-10-17, as-of: 2025-01-29, with: [numpy]}
  - {torch: 2.6.0, from: 2025-01-29, as-of: 2025-10-15, with: [numpy]}
  - {torch: 2.10.0, from: 2025-10-15, as-of: 2026-09-01, with: [numpy]}
# Large libraries that a bench holds still, so that few copies are installed.
steady: [pandas, pyarrow, pydantic, scipy, setuptools, pillow]

# releases       The two packages, each with the oldest release to measure.
# checks         Names in matrices/packages.yaml, or `imports`, which only imports the second.
# beside-first   Other packages of the job, each at the release of the first package's day.
# beside-second  The same for the second. Whatever else they require is of the later day.
# needs          Further requirements.
# parts          Packages that are released with the second, and count as part of it.
# preload        Modules that all its checks import, so that they share the cost.
# share          Its share of the time, against 1 for the others.
# costly         Each of its releases brings another torch, so one is finished before the next.
# every-first    Each release of the first package is run at least once, as the second's are.
pairs:
  - releases: {transformers: 4.40.0, accelerate: 0.26.0}
    checks: [trainer, trainer-resume]
    preload: &trainer [transformers.trainer, transformers.models.llama.modeling_llama]
    every-first: true
  - releases: {transformers: 4.40.0, peft: 0.7.0}
    checks: [trainer-lora, trainer-add-adapter]
    beside-first: [accelerate]
    preload: *trainer
  - releases: {transformers: 4.40.0, trl: 0.8.0}
    checks: [trl-sft, trl-dpo, trl-grpo]
    beside-first: [accelerate, peft]
    beside-second: [rich, requests]
    preload: *trainer
    share: 2
  - releases: {transformers: 4.40.0, liger-kernel: 0.1.0}
    checks: [trainer-liger, trainer-liger-pictures]
    needs: ["triton>=3"]  # Most releases fail on Triton 2.3, which has a pair of its own.
    beside-first: [accelerate]
  - releases: {transformers: 4.40.0, deepspeed: 0.13.2}
    checks: [trainer-zero2, trainer-zero3]
    beside-first: [accelerate, peft]
    preload: *trainer
  - releases: {transformers: 4.40.0, bitsandbytes: 0.43.0}
    checks: [trainer-4bit, trainer-8bit]
    beside-first: [accelerate, peft]
    preload: *trainer
  - releases: {transformers: 4.40.0, unsloth: 2024.11.5}
    checks: [unsloth]
    beside-first: [accelerate]
    beside-second: [unsloth-zoo, trl, peft, datasets]
    needs: [bitsandbytes]
    parts: [unsloth-zoo]
    share: 2
  - releases: {transformers: 4.40.0, vllm: 0.5.3}
    checks: [imports]
    costly: vllm
  - releases: {triton: 2.3.0, liger-kernel: 0.1.0}
    checks: [liger-kernel]
    beside-second: [transformers]
    costly: triton
