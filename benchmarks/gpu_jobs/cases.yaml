# Each sound job takes one pass over its rows, whose lengths vary by a factor of two.
# model, config   A name in stand_ins/models.yaml, and changes to its config.
# rows            The arguments of data_file.
flags: >-
  --model_name_or_path model --dataset_name data --output_dir out --num_train_epochs 1
  --report_to none --save_strategy no
files:
  zero2.json: '{"zero_optimization": {"stage": 2}, "bf16": {"enabled": "auto"}, "train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto"}'
  zero3.json: '{"zero_optimization": {"stage": 3}, "bf16": {"enabled": "auto"}, "train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto"}'
sound:
  full-mixed:
    model: &qwen Qwen/Qwen2.5-0.5B-Instruct
    rows: &text {shape: text, rows: 32, sentences: 80}
    command: trl sft --per_device_train_batch_size 4 --gradient_checkpointing false
  full-bf16:
    model: &llama meta-llama/Llama-3.2-1B-Instruct
    rows: *text
    command: trl sft --dtype bfloat16 --per_device_train_batch_size 4 --gradient_accumulation_steps 2 --optim adamw_torch
  full-adam-8bit:
    model: *llama
    rows: *text
    command: trl sft --dtype bfloat16 --per_device_train_batch_size 4 --optim adamw_bnb_8bit
  full-eager:
    model: Qwen/Qwen3-0.6B
    rows: *text
    command: trl sft --dtype bfloat16 --attn_implementation eager --per_device_train_batch_size 2 --gradient_checkpointing false --optim adafactor
  full-liger:
    model: *llama
    rows: *text
    command: trl sft --dtype bfloat16 --use_liger_kernel --per_device_train_batch_size 8
  lora-7b:
    model: &mistral mistralai/Mistral-7B-Instruct-v0.3
    rows: {shape: messages, rows: 16, sentences: 160}
    command: trl sft --dtype bfloat16 --use_peft --lora_target_modules all-linear --per_device_train_batch_size 4 --max_length 2048
  lora-long:
    model: *qwen
    rows: {shape: text, rows: 6, sentences: 1200}
    command: trl sft --dtype bfloat16 --use_peft --per_device_train_batch_size 2 --max_length 16384
  lora-fp32:
    model: *llama
    rows: *text
    command: trl sft --dtype float32 --bf16 false --use_peft --per_device_train_batch_size 2 --gradient_checkpointing false
  lora-8bit:
    model: *llama
    rows: *text
    command: trl sft --dtype bfloat16 --use_peft --load_in_8bit --per_device_train_batch_size 4
  lora-experts:
    model: Qwen/Qwen3-30B-A3B
    config: {num_hidden_layers: 3}
    rows: *text
    command: trl sft --dtype bfloat16 --use_peft --lora_target_modules q_proj v_proj --per_device_train_batch_size 4
  qlora-7b:
    model: *mistral
    rows: *text
    command: trl sft --dtype bfloat16 --use_peft --load_in_4bit --lora_target_modules all-linear --per_device_train_batch_size 4 --optim paged_adamw_8bit
  qlora-evaluation:
    model: *llama
    rows: *text
    command: trl sft --dtype bfloat16 --use_peft --load_in_4bit --per_device_train_batch_size 2 --eval_strategy epoch --dataset_test_split train --per_device_eval_batch_size 8
  qlora-unsloth:
    env: unsloth
    model: *llama
    rows: {shape: text, rows: 16, sentences: 160}
    script: notebook.py
  dpo:
    model: *qwen
    rows: {shape: preferences, rows: 16, sentences: 40}
    command: trl dpo --dtype bfloat16 --per_device_train_batch_size 4
  reward:
    model: Qwen/Qwen3-0.6B
    rows: {shape: preferences, rows: 32, sentences: 40}
    command: trl reward --dtype bfloat16 --per_device_train_batch_size 8
  zero2:
    model: *qwen
    rows: *text
    command: torchrun --standalone -m trl.scripts.sft --dtype bfloat16 --per_device_train_batch_size 4 --deepspeed zero2.json
  zero3:
    model: *qwen
    rows: *text
    command: torchrun --standalone -m trl.scripts.sft --dtype bfloat16 --per_device_train_batch_size 4 --deepspeed zero3.json
  gpt2-fp16:
    model: openai-community/gpt2
    rows: *text
    command: trl sft --fp16 --bf16 false --per_device_train_batch_size 8 --gradient_checkpointing false
  bert-fp32:
    model: google-bert/bert-base-uncased
    rows: {shape: classes, rows: 128, sentences: 40}
    command: python tasks.py --per_device_train_batch_size 32
  t5:
    model: google-t5/t5-small
    rows: {shape: pairs, rows: 64, sentences: 30}
    command: python tasks.py --per_device_train_batch_size 16 --bf16
# The functions of failing.py, each with the cause that `explain` should find, if any fits.
failing:
  token_beyond_vocabulary: token-out-of-range
  label_beyond_classes: token-out-of-range
  row_beyond_positions: token-out-of-range
  logits_beyond_memory: gpu-out-of-memory
  hidden_gpu: gpu-not-visible
  extension_for_another_gpu: gpu-arch-unsupported
  kernel_reads_past_its_tensor: illegal-memory-access
  triton_with_no_compiler: build-tool-missing
  fused_adam_with_no_toolkit: build-tool-missing
  fp16_weights_under_a_scaler: settings-conflict
  tensors_on_two_devices:
  gpu_that_is_not_there: launcher-mismatch
  labels_left_on_the_cpu:
  class_weights_left_on_the_cpu:
  mask_left_on_the_cpu:
  table_left_on_the_cpu:
  metric_reads_the_gpu_as_numpy:
  worker_starts_cuda_after_a_fork: cuda-after-fork
  gpu_rows_are_pinned:
  generator_of_the_cpu:
  binary_loss_under_autocast:
  integers_multiplied:
  flash_kernel_forced_in_fp32:
