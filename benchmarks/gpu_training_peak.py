"""Print the GPU memory that three steps of Trainer take, on a model with random weights.

gpu_memory.py runs this with the Python of a built environment.
"""

import fcntl
import gc
import json
import os
import sys

import peft
import torch
import transformers
from transformers import Trainer, TrainingArguments


def model_of(job):
    config = transformers.AutoConfig.for_model(
        **job["config"], use_cache=False, decoder_start_token_id=0
    )
    if config.is_encoder_decoder:
        maker = transformers.AutoModelForSeq2SeqLM
    elif config.architectures:
        maker = transformers.AutoModelForSequenceClassification
    else:
        maker = transformers.AutoModelForCausalLM
    dtype = torch.bfloat16 if job["dtype"] == "bf16" else torch.float32
    options = {"attn_implementation": job["attention"], "dtype": dtype}
    with torch.device("cuda"):
        model = maker.from_config(config, **options)
    if job["bits"]:
        model.save_pretrained("base")
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=job["bits"] == 4,
            load_in_8bit=job["bits"] == 8,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
        )
        model = maker.from_pretrained(
            "base", quantization_config=quantization, device_map={"": 0}, **options
        )
    if lora := job["lora"]:
        targets = "all-linear" if lora["all"] else None
        settings = peft.LoraConfig(
            r=lora["r"], target_modules=targets, lora_dropout=0.05, task_type="CAUSAL_LM"
        )
        model = peft.get_peft_model(model, settings)
    return model


def arguments_of(job):
    zero = None
    if job["stage"]:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29517")
        zero = {
            "zero_optimization": {"stage": job["stage"]},
            "bf16": {"enabled": "auto"},
            "train_micro_batch_size_per_gpu": "auto",
            "gradient_accumulation_steps": "auto",
        }
    return TrainingArguments(
        ".",
        max_steps=3,
        per_device_train_batch_size=job["batch"],
        gradient_accumulation_steps=job["accumulation"],
        gradient_checkpointing=job["checkpointing"],
        bf16=job["precision"] == "bf16",
        fp16=job["precision"] == "fp16",
        optim=job["optimizer"],
        deepspeed=zero,
        save_strategy="no",
        disable_tqdm=True,
    )


def main():
    job = json.loads(sys.argv[1])
    # Runs import side by side, and then have the GPU one at a time, each until it exits.
    fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX)
    model = model_of(job)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    is_classifier = "Classification" in str(job["config"].get("architectures"))
    ids = torch.randint(1, 1000, (64, job["length"])).tolist()
    rows = [{"input_ids": row, "labels": 1 if is_classifier else row} for row in ids]
    Trainer(model=model, args=arguments_of(job), train_dataset=rows).train()
    free, total = torch.cuda.mem_get_info()
    outside_torch = total - free - torch.cuda.memory_reserved()
    peaks = {
        "allocated": torch.cuda.max_memory_allocated(),
        "device": torch.cuda.max_memory_reserved() + outside_torch,
        "outside": outside_torch,
    }
    print(json.dumps(peaks), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
