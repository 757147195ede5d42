# One profile for each package that needs one. Every key is optional. A package's conflicts with
# others are in rules.yaml, and its releases are in sdists.yaml if it has no Linux wheel.
#
# modules              Its import names, the main one first, where that is not just its own name.
# lazy-modules         A lazy package runs almost nothing when it is imported. The smoke test
#                      imports these parts too, as a training job would.
# lazy-names           Likewise the names that `check` follows, each with the packages it needs.
# follows-torch        It is built once for each CUDA, so it comes from where torch does. Nothing else
#                      is taken from the PyTorch index, whose copies of other projects are years old.
# build-record         The file in which it records the torch that it was compiled with.
# cuda-fallback-since  It has a library for each CUDA version, and loads the one named for torch's.
#                      From this release on it falls back within the major version, downwards first.
# optional-kernels     It works without its kernels, and is often installed only as a dependency.
# patches              Packages whose code it rewrites, so that what was measured of them alone may not hold.
# oldest-gpu           The lowest compute capability, for the releases `since` and `before` a version.
# prebuilt             Wheels for one torch and one CUDA, on GitHub and on Astral's indexes.
#   repository         On GitHub.
#   tag, filename      Of a release and its wheels; by default as flash-attn's are. They may use
#                      {name}, {release}, {cuda}, {torch}, {abi}, {python} and {machine}.
#   github, astral     What each source set out to build. `lock` goes by the source's own listing
#                      wherever there is one. `cuda` is as the file's name has it: 118 is 11.8, and 12
#                      is any 12.x. `machine` is x86_64 unless given.
# smoke                Its checks in the smoke test, by name. They run in this file's order.
#   run                MODULE:FUNCTION in envsmith/smoke/probe/. Without it, `modules` are imported.
#   since              The release of the list of checks that added it. A new check takes the next
#                      number, so that reports which were published without it stay valid.
#   only-with          A file that the main module's folder must have.
#   needs-ops          It is required only of a lock that was made with --deepspeed-ops.
#   needs-gpu          It runs only on a GPU, real or simulated.
#   simulate           Unless false, it also runs on a simulated GPU where there is no real one.
#   may-skip           Few jobs need what it checks, so the GPU counts as tested if it is skipped.
#   report-if-absent   Without the package it is reported as skipped, instead of being left out.
#   thorough           Only `check --run` and the measuring of the matrix take it.
#   feature            What it tests, in a user's words, if that is only one use of the package. Its
#                      failure is then a warning, unless all of the package's checks fail.
#   uses               The names by which code uses that feature. If the user's code has one, its
#                      failure is an error.
source: >-
  The wheels' contents. For `prebuilt`: the publishing workflow at each tag of
  Dao-AILab/flash-attention, and public reports of the assets that were added later; plan-matrix.py in
  astral-sh-build/build-flash-attention; likewise the workflows of causal-conv1d and mamba, and the
  tables in Astral's repositories for them. For `follows-torch`: manage_v2.py in pytorch/test-infra.

packages:
  flash-attn:
    oldest-gpu:
      - since: 2
        capability: 8.0
        reason: flash-attn 2 runs only on sm_80 or newer
        source: Dao-AILab/flash-attention v2.8.3, csrc/flash_attn/flash_api.cpp
      - before: 2
        capability: 7.5
        reason: flash-attn 1 runs only on sm_75 or newer
        source: Dao-AILab/flash-attention v1.0.9, setup.py
    smoke:
      # flash-attn-4 installs a folder of the same name.
      flash-attn: {run: "attention:check_flash_attn", only-with: "*_interface.py", report-if-absent: true}
    prebuilt:
      repository: Dao-AILab/flash-attention
      github:
        - {releases: [2.0.6], for: {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.10]}}
        - releases: [2.0.6.post2, 2.0.7]
          for:
            - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.10]}
            - {torch: [2.1], cuda: [121], python: [3.8, 3.10]}
        - releases: [2.0.8, 2.0.9, 2.1.0, 2.1.1]
          for:
            - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [121], python: [3.8, 3.11]}
        - releases: [2.1.2.post3, 2.2.0, 2.2.1, 2.2.2]
          for:
            - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [121, 122], python: [3.8, 3.11]}
        - releases: [2.2.3.post2, 2.2.4, 2.2.4.post1, 2.2.5, 2.3.0]
          for:
            - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [122], python: [3.8, 3.11]}
        - releases: [2.3.1.post1, 2.3.2, 2.3.3, 2.3.4, 2.3.5]
          for:
            - {torch: [1.13, 2.0], cuda: [116, 117, 118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
        - releases: [2.3.6, 2.4.0.post1, 2.4.1, 2.4.2, 2.4.3.post1, 2.5.0]
          for:
            - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
            - {torch: [2.1, 2.2], cuda: [118, 122], python: [3.8, 3.11]}
        - releases: [2.5.1.post1, 2.5.2, 2.5.3, 2.5.4, 2.5.5, 2.5.6, 2.5.7, 2.5.8]
          for:
            - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
            - {torch: [2.1, 2.2, 2.3], cuda: [118, 122], python: [3.8, 3.11]}
        - releases: [2.5.9.post1]
          for:
            - {torch: [1.13, 2.0], cuda: [118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [118, 122], python: [3.8, 3.12]}
        - releases: [2.6.0.post1]
          for:
            - {torch: [2.0], cuda: [118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [118, 122], python: [3.8, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [118, 122], python: [3.8, 3.12]}
        - releases: [2.6.1, 2.6.2, 2.6.3]
          for:
            - {torch: [2.0], cuda: [118], python: [3.8, 3.11]}
            - {torch: [2.1], cuda: [118, 123], python: [3.8, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [118, 123], python: [3.8, 3.12]}
        - releases: [2.7.0.post2]
          for:
            - {torch: [2.1], cuda: [11, 12], python: [3.8, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [11, 12], python: [3.8, 3.12]}
            - {torch: [2.5], cuda: [11, 12], python: [3.9, 3.12]}
        - releases: [2.7.1.post4, 2.7.2.post1, 2.7.3]
          for:
            - {torch: [2.1], cuda: [11, 12], python: [3.9, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [11, 12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6], cuda: [11, 12], python: [3.9, 3.13]}
        - releases: [2.7.4.post1]
          for:
            - {torch: [2.2, 2.3, 2.4], cuda: [12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6], cuda: [12], python: [3.9, 3.13]}
        - releases: [2.8.0.post2, 2.8.1, 2.8.2]
          for:
            - {torch: [2.4], cuda: [12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6, 2.7], cuda: [12], python: [3.9, 3.13]}
        - releases: [2.8.3, 2.8.3.post1, 2.8.3.post2]
          for:
            - {torch: [2.4], cuda: [12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6, 2.7, 2.8], cuda: [12], python: [3.9, 3.13]}
        # Added to their tags later.
        - {releases: [2.7.4.post1], for: {torch: [2.7], cuda: [12], python: [3.10, 3.11]}}
        - releases: [2.8.1]
          for:
            - {torch: [2.10], cuda: [12], python: [3.12, 3.13]}
            - {torch: [2.10], cuda: [13], python: [3.13], machine: &both [x86_64, aarch64]}
        - releases: [2.8.3]
          for:
            - {torch: [2.9], cuda: [12, 13], python: [3.12]}
            - {torch: [2.10], cuda: [13], python: [3.12], machine: *both}
      astral:
        - releases: [2.8.3, 2.8.3.post1]
          for: &astrals-usual
            - {torch: [2.4, 2.5], cuda: [121, 124], python: [3.9, 3.12]}
            - {torch: [2.6], cuda: [124, 126], python: [3.9, 3.12]}
            - {torch: [2.7], cuda: [126, 128], python: [3.9, 3.13]}
            - {torch: [2.8], cuda: [126, 128, 129], python: [3.9, 3.13]}
            - {torch: [2.6], cuda: [126], python: [3.9, 3.12], machine: [aarch64]}
            - {torch: [2.7], cuda: [128], python: [3.9, 3.13], machine: [aarch64]}
            - {torch: [2.8], cuda: [129], python: [3.9, 3.13], machine: [aarch64]}
            - {torch: [2.9], cuda: [126, 128, 129, 130], python: [3.10, 3.13], machine: *both}
            - {torch: [2.10, 2.11], cuda: [126, 128, 129, 130], python: [3.10, 3.14], machine: *both}
            - {torch: [2.12], cuda: [126, 130, 132], python: [3.10, 3.14], machine: *both}
        - {releases: [2.8.3.post1], for: {torch: [2.13], cuda: [130], python: [3.12]}}

  flash-attn-3:
    modules: [flash_attn_interface]
    follows-torch: true
    oldest-gpu:
      - capability: 8.0
        reason: flash-attn 3 runs only on sm_80 or newer
        source: Dao-AILab/flash-attention, hopper/flash_api.cpp
    smoke:
      flash-attn-3: {run: "attention:check_flash_attn_3", needs-gpu: true, may-skip: true, since: 3}

  flash-attn-4:
    modules: [flash_attn.cute]
    oldest-gpu:
      - capability: 8.0
        reason: flash-attn 4 runs only on sm_80 or newer
        source: wheel contents, flash_attn/cute/interface.py
    smoke:
      flash-attn-4: {run: "attention:check_flash_attn_4", needs-gpu: true, may-skip: true, since: 3}

  liger-kernel:
    oldest-gpu:
      - capability: 7.0
        reason: liger-kernel's Triton kernels need sm_70
        source: triton-lang/triton
    smoke:
      liger-kernel: {run: "fused_layers:check_liger", needs-gpu: true, may-skip: true, since: 3}
      trainer-liger: {run: "trainer_features:liger", needs-gpu: true, thorough: true,
                      feature: training a Llama with Liger's kernels,
                      uses: [use_liger_kernel, apply_liger_kernel_to_llama, AutoLigerKernelForCausalLM]}
      trainer-liger-families: {run: "trainer_features:liger_families", needs-gpu: true, thorough: true,
                               feature: "training Qwen, Mistral or Gemma with Liger's kernels"}
      trainer-liger-pictures: {run: "trainer_features:liger_pictures", needs-gpu: true, thorough: true,
                               feature: Qwen-VL with Liger's kernels}

  flash-linear-attention:
    modules: [fla]
    oldest-gpu:
      - capability: 7.0
        reason: fla's Triton kernels need sm_70
        source: triton-lang/triton
    smoke:
      flash-linear-attention: {run: "fused_layers:check_linear_attention", needs-gpu: true, may-skip: true, since: 3}

  causal-conv1d:
    modules: [causal_conv1d, causal_conv1d_cuda]
    oldest-gpu:
      - since: 1.6.2
        capability: 7.5
        reason: causal-conv1d from 1.6.2 has no kernels below sm_75
        source: setup.py in its sdist
    prebuilt:
      repository: Dao-AILab/causal-conv1d
      github:
        - releases: [1.5.0.post8]
          for: &late-2024
            - {torch: [2.1], cuda: [11, 12], python: [3.9, 3.11]}
            - {torch: [2.2, 2.3, 2.4], cuda: [11, 12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6], cuda: [11, 12], python: [3.9, 3.13]}
        - releases: [1.5.1, 1.5.2, 1.5.3.post1]
          for: &mid-2025
            - {torch: [2.4], cuda: [11, 12], python: [3.9, 3.12]}
            - {torch: [2.5, 2.6, 2.7], cuda: [11, 12], python: [3.9, 3.13]}
        - releases: [1.6.0]
          for:
            - {torch: [2.5, 2.6, 2.7], cuda: [11, 12], python: [3.10, 3.13]}
            - {torch: [2.8, 2.9], cuda: [12], python: [3.10, 3.13]}
      astral:
        - {releases: [1.6.2.post1], for: *astrals-usual}
    smoke:
      causal-conv1d: {run: "fused_layers:check_causal_conv1d", needs-gpu: true, may-skip: true, since: 3}

  mamba-ssm:
    modules: [mamba_ssm, selective_scan_cuda]
    oldest-gpu:
      - since: 2.3.2
        capability: 7.5
        reason: mamba-ssm from 2.3.2 has no kernels below sm_75
        source: setup.py in its sdist
    prebuilt:
      repository: state-spaces/mamba
      github:
        - {releases: [2.2.3.post2, 2.2.4], for: *late-2024}
        - {releases: [2.2.5, 2.2.6.post3, 2.3.0], for: *mid-2025}
        - releases: [2.3.1, 2.3.2.post1]
          for:
            - {torch: [2.6, 2.7], cuda: [11, 12], python: [3.10, 3.13]}
            - {torch: [2.8], cuda: [12], python: [3.10, 3.13], machine: *both}
            - {torch: [2.9, 2.10], cuda: [12, 13], python: [3.10, 3.13], machine: *both}
      astral:
        - releases: [2.3.2.post1]
          for:
            - {torch: [2.4, 2.5], cuda: [121, 124], python: [3.9, 3.12]}
            - {torch: [2.6], cuda: [124, 126], python: [3.9, 3.12]}
            - {torch: [2.7], cuda: [126, 128], python: [3.9, 3.13]}
            - {torch: [2.8], cuda: [126, 128, 129], python: [3.9, 3.13]}
            - {torch: [2.9, 2.10, 2.11], cuda: [126, 128, 129, 130], python: [3.10, 3.14], machine: *both}
    smoke:
      mamba-ssm: {run: "fused_layers:check_mamba", needs-gpu: true, may-skip: true, since: 3}

  xformers:
    lazy-modules: [xformers.ops]
    follows-torch: true
    build-record: xformers/cpp_lib.json
    oldest-gpu:
      - since: 0.0.31
        capability: 7.5
        reason: xformers from 0.0.31 has no kernels below sm_75
        source: wheel contents, xformers/cpp_lib.json
      - since: 0.0.27
        capability: 6.0
        reason: xformers from 0.0.27 has no kernels below sm_60
        source: wheel contents, xformers/cpp_lib.json
    smoke:
      xformers: {run: "attention:check_xformers"}

  torchvision:
    follows-torch: true
    smoke:
      torchvision: {run: "vision:check", simulate: false}

  bitsandbytes:
    cuda-fallback-since: 0.50
    oldest-gpu:
      - since: 0.48
        capability: 6.0
        reason: bitsandbytes from 0.48 has no kernels below sm_60
        source: bitsandbytes-foundation/bitsandbytes, .github/scripts/build-cuda.sh
      - since: 0.43
        capability: 5.0
        reason: bitsandbytes from 0.43 has no kernels below sm_50
        source: bitsandbytes-foundation/bitsandbytes, .github/scripts/build-cuda.sh
    smoke:
      bitsandbytes: {run: "quantization:check", report-if-absent: true}
      bitsandbytes-int8: {run: "quantization:check_int8", needs-gpu: true, may-skip: true, since: 2}
      bitsandbytes-adam: {run: "quantization:check_optimizers", needs-gpu: true, since: 2}
      trainer-4bit: {run: "trainer_features:four_bit", needs-gpu: true, thorough: true,
                     feature: QLoRA with 4-bit weights, uses: [load_in_4bit]}
      trainer-8bit: {run: "trainer_features:eight_bit", needs-gpu: true, thorough: true,
                     feature: LoRA with 8-bit weights, uses: [load_in_8bit]}

  deepspeed:
    smoke:
      deepspeed: {run: "zero:check", report-if-absent: true}
      deepspeed-ops: {run: "deepspeed_ops:check", only-with: ops/adam/cpu_adam_op*.so, needs-ops: true}
      deepspeed-adamw: {run: "zero:check_adamw", needs-gpu: true, may-skip: true, since: 2}
      deepspeed-offload: {run: "zero:check_offload", needs-gpu: true, may-skip: true, since: 2}
      trainer-zero2: {run: "trainer_features:zero2", needs-gpu: true, thorough: true,
                      feature: ZeRO-2 with gradient accumulation on several GPUs}
      trainer-zero3: {run: "trainer_features:zero3", needs-gpu: true, thorough: true,
                      feature: ZeRO-3 with LoRA and gradient checkpointing}

  transformers:
    lazy-modules: [transformers.trainer, transformers.modeling_utils]
    lazy-names:
      PreTrainedModel: [torch]
      AutoModelForCausalLM: [torch]
      AutoTokenizer: []
      Trainer: [torch, accelerate]
    smoke:
      trainer: {run: "trainer_features:full", needs-gpu: true, thorough: true}
      trainer-resume: {run: "trainer_features:resume", needs-gpu: true, thorough: true,
                       feature: resuming from a checkpoint, uses: [resume_from_checkpoint]}
      trainer-pictures: {run: "trainer_features:pictures", needs-gpu: true, thorough: true, feature: Qwen-VL,
                         uses: [Qwen2VLForConditionalGeneration, Qwen2_5_VLForConditionalGeneration]}
      trainer-fsdp1: {run: "trainer_features:fsdp1_full", needs-gpu: true, thorough: true,
                      feature: training all weights under FSDP}
      trainer-fsdp2: {run: "trainer_features:fsdp2_full", needs-gpu: true, thorough: true, feature: FSDP2}

  peft:
    smoke:
      trainer-fsdp: {run: "trainer_features:fsdp", needs-gpu: true, thorough: true, feature: LoRA under FSDP}
      trainer-lora: {run: "trainer_features:lora", needs-gpu: true, thorough: true}
      trainer-add-adapter: {run: "trainer_features:add_adapter", needs-gpu: true, thorough: true,
                            feature: transformers' own adapter methods,
                            uses: [add_adapter, enable_adapters, load_adapter]}

  trl:
    lazy-modules: [trl.trainer.sft_trainer]
    lazy-names: {SFTTrainer: [torch]}
    smoke:
      trl-sft: {run: "trainers:trl_sft", may-skip: true, since: 3, feature: SFTTrainer, uses: [SFTTrainer, trl sft]}
      trl-dpo: {run: "trainers:trl_dpo", may-skip: true, since: 3, feature: DPOTrainer, uses: [DPOTrainer, trl dpo]}
      trl-grpo: {run: "trainers:trl_grpo", may-skip: true, since: 3, feature: GRPOTrainer, uses: [GRPOTrainer, trl grpo]}
      trl-chats: {run: "trainers:trl_chats", needs-gpu: true, thorough: true,
                  feature: SFTTrainer with chats and evaluation}
      trl-dpo-evaluation: {run: "trainers:trl_dpo_evaluation", needs-gpu: true, thorough: true,
                           feature: DPOTrainer with evaluation}
      trl-kto: {run: "trainers:trl_kto", needs-gpu: true, thorough: true, feature: KTOTrainer, uses: [KTOTrainer]}
      trl-orpo: {run: "trainers:trl_orpo", needs-gpu: true, thorough: true, feature: ORPOTrainer, uses: [ORPOTrainer]}

  datasets:
    smoke:
      datasets: {run: "data_sets:check_loading", simulate: false, thorough: true,
                 feature: loading files with datasets, uses: [load_dataset, load_from_disk]}
      datasets-formats: {run: "data_sets:check_formats", simulate: false, thorough: true,
                         feature: the torch and numpy formats of datasets, uses: [set_format, with_format]}

  unsloth:
    patches: [transformers, trl]
    smoke:
      unsloth: {run: "trainers:unsloth", needs-gpu: true, since: 3}
      unsloth-dpo: {run: "trainers:unsloth_dpo", needs-gpu: true, thorough: true, feature: DPO with unsloth}
      unsloth-grpo: {run: "trainers:unsloth_grpo", needs-gpu: true, thorough: true, feature: GRPO with unsloth}
      unsloth-generation: {run: "trainers:unsloth_generation", needs-gpu: true, thorough: true,
                           feature: generating text with unsloth, uses: [for_inference]}

  axolotl:
    lazy-modules: [axolotl.train]  # Its sdists do not say what their command imports.
    smoke:
      axolotl: {run: "trainers:axolotl", needs-gpu: true, since: 3}

  llamafactory:
    smoke:
      llamafactory: {run: "trainers:llamafactory", since: 3}

  ms-swift:
    modules: [swift]
    smoke:
      ms-swift: {run: "trainers:swift", since: 3}

  vllm:
    lazy-modules: [vllm.entrypoints.llm, vllm.platforms.cuda]

  torchao:
    follows-torch: true
    optional-kernels: true
    smoke:
      torchao: {run: "fused_layers:check_torchao", needs-gpu: true, may-skip: true, since: 3}

  torchaudio: {follows-torch: true}
  torchcodec: {follows-torch: true}
  fbgemm-gpu: {follows-torch: true}
  mslk: {follows-torch: true}

  opencv-python-headless: {modules: [cv2]}
  pillow: {modules: [PIL]}
  pyyaml: {modules: [yaml]}
  scikit-learn: {modules: [sklearn]}
  setuptools: {modules: [pkg_resources, distutils]}
