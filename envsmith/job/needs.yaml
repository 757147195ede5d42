# The packages that a job needs, for `lock --for` and `preflight`.

# For each package, the rules of which any one calls for it. `Rule` in needs.py describes their keys.
packages:
  accelerate:
    - {keys: [compute_environment, distributed_type]}
  deepspeed:
    - {keys: [deepspeed, deepspeed_config, deepspeed_config_file, ds_config, teacher_deepspeed, zero_optimization.stage]}
    - {settings: [use_deepspeed]}
    - {settings: [zero_stage], keys: [zero_stage], value: '\d|auto'}
    - {settings: [strategy], value: ^deepspeed}
  bitsandbytes:
    - settings: [four_bits, eight_bits, bits]
      keys: [quant_bits]
      value: ^(true|yes|1|on|int[48]|nf4|[48](.?bits?)?)$
      unless: {quant*_method: '^(?!bnb|bitsandbytes)', export_quantization_bit: .}
    - {keys: [quant_method], value: ^(bnb|bitsandbytes)$}
    - {settings: [adapter], value: ^qlora$, unless: {gptq: 'true'}}
    - {settings: [optimizer], value: '^(?!.*torch|ao_).*(8bit|32bit|paged|bnb).*'}
    - {keys: [_component_], value: ^bitsandbytes}
  peft:
    - {settings: [lora]}
    - {settings: [adapter], value: '^(\w*ora|oft|boft|ia3|lokr|loha)$'}
  flash-attn:
    - {settings: [flash]}
    - {settings: [attention], keys: [attn_impl], value: ^(flash_attention_2|flash_attn|flash|fa2|true)$}
    # Both ask transformers for it unless they are told otherwise.
    - {trainers: [verl, openrlhf], unless: {attn_implementation: '^(?!flash_attention_2)'}}
  flash-attn-3:
    - {settings: [attention], keys: [attn_impl], value: ^(flash_attention_3|fa3)$}
  flash-attn-4:
    - {settings: [attention], keys: [attn_impl], value: ^(flash_attention_4|fa4)$}
  ring-flash-attn:
    - {keys: [ring_attn_size], value: '^([2-9]|\d\d+)$'}
  kernels:
    - {settings: [attention], keys: [attn_impl], value: '^[\w-]+/[\w-]+'}
  xformers:
    - {settings: [attention], value: ^xformers$}
    - {keys: [xformers_attention]}
  liger-kernel:
    - {keys: [use_liger, use_liger_kernel, use_liger_loss, enable_liger_kernel, liger_*]}
    - {keys: [plugins], value: LigerPlugin}
  cut-cross-entropy:
    - {keys: [cut_cross_entropy]}
    - {keys: [plugins], value: CutCrossEntropyPlugin}
  unsloth:
    - {keys: [use_unsloth, use_unsloth_gc]}
    - {keys: [tuner_backend], value: ^unsloth$}
  torchao:
    - {settings: [optimizer], value: '^(adamw_torch_[48]bit|ao_\w+)$'}
    - {keys: [_component_, fp8_backend], value: ^torchao}
    - {keys: [quant_method], value: ^torchao$}
    - {keys: [qat.weight_dtype]}
    - {trainers: [torchtune]}  # It imports this without requiring it.
  hqq:
    - {keys: [quant_method, quantization_method], value: ^hqq$}
  compressed-tensors:
    - {keys: [quant_method], value: ^compressed-tensors$}
  galore-torch:
    - {settings: [optimizer], value: '^galore_\w+'}
    - {keys: [use_galore], trainers: [llamafactory]}
  apollo-torch:
    - {settings: [optimizer], value: '^apollo_\w+'}
    - {keys: [use_apollo]}
  badam:
    - {keys: [use_badam]}
  adam-mini:
    - {keys: [use_adam_mini]}
  vllm:
    - {keys: [use_vllm, fast_inference, vllm_num_engines, vllm.num_engines]}
    - {keys: [rollout.name, infer_backend, engine], value: ^vllm}
  sglang:
    - {keys: [rollout.name, infer_backend], value: ^sglang}
  megatron-core:
    - {keys: [strategy, config_name, engine], value: megatron}
    - {keys: [micro_batch_size, global_batch_size], trainers: [swift]}
  ray:
    - {keys: [use_ray, ray_num_workers]}
  wandb:
    - {keys: &trackers [report_to, log_with, logger, metric_logger._component_], value: wandb}
    - {keys: [use_wandb, enable_wandb, wandb.key]}
    - {keys: [wandb_project], trainers: [axolotl], unless: {use_wandb: 'false', wandb_mode: disabled}}
    - {trainers: [verl], unless: {trainer.logger: .}}
  tensorboard:
    - {keys: *trackers, value: tensorboard}
    - {keys: [use_tensorboard, enable_tensorboard, tensorboard_dir], unless: {enable_tensorboard: 'false'}}
  mlflow:
    - {keys: *trackers, value: mlflow}
    - {keys: [use_mlflow]}
  swanlab:
    - {keys: *trackers, value: swanlab}
    - {keys: [use_swanlab]}
  comet-ml:
    - {keys: *trackers, value: comet}
    - {keys: [use_comet]}
  trackio:
    - {keys: *trackers, value: trackio}
    - {keys: [use_trackio]}
  clearml:
    - {keys: *trackers, value: clearml}

# A trainer's extra holds its bounds on a package, so it is asked for when the job needs both.
extras:
  trl: {vllm: vllm, liger-kernel: liger}
  axolotl: {vllm: vllm, deepspeed: deepspeed}
  openrlhf: {vllm: vllm}
  verl: {vllm: vllm, sglang: sglang, megatron-core: mcore}

# Older releases do not bound transformers, so a resolver would take one for a model that no release can train.
lower-bounds: {llamafactory: '>=0.9', ms-swift: '>=3'}

# transformers downloads a build with the second package if the first is absent.
substitutes: {flash-attn: kernels, flash-attn-3: kernels, flash-attn-4: kernels}

# Keys that name a second model. keys.yaml has those of the one that is trained.
other-models: [adapters, ref_model, reward_model, teacher_model, reward_pretrain, critic_pretrain, '*.model.path',
               '*model_name_or_path', reward_model_path, sft_model_path]

# Modules whose package has the same name, with - for _. Those of the packages above need not be here.
modules: [albumentations, av, boto3, causal_conv1d, click, datasets, decord, diffusers, einops, evaluate, fire, gradio, h5py,
          huggingface_hub, jinja2, jiwer, librosa, lightning, lm_eval, loguru, mamba_ssm, math_verify, matplotlib, nltk,
          numpy, omegaconf, openai, optimum, optuna, packaging, pandas, psutil, pyarrow, pydantic, pytorch_lightning,
          qwen_vl_utils, regex, requests, rich, rouge_score, sacrebleu, safetensors, scipy, seaborn, sentence_transformers,
          sentencepiece, seqeval, soundfile, tiktoken, timm, tokenizers, torchaudio, torchdata, torchmetrics, torchvision,
          tqdm, transformers, triton, typer, typing_extensions, tyro, unsloth_zoo]
renamed-modules: {PIL: pillow, cv2: opencv-python-headless, dotenv: python-dotenv, fla: flash-linear-attention,
                  flash_attn_interface: flash-attn-3, hydra: hydra-core, sklearn: scikit-learn, yaml: pyyaml}
