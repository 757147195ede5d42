"""QLoRA, the way that unsloth's notebooks do it."""

from unsloth import FastLanguageModel

# isort: split
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

model, tokenizer = FastLanguageModel.from_pretrained(
    "model", max_seq_length=2048, load_in_4bit=True
)
model = FastLanguageModel.get_peft_model(model, r=16, use_gradient_checkpointing="unsloth")
settings = SFTConfig(
    "out",
    per_device_train_batch_size=4,
    num_train_epochs=1,
    max_length=2048,
    optim="adamw_8bit",
    report_to="none",
)
rows = load_dataset("data", split="train")
SFTTrainer(model=model, processing_class=tokenizer, train_dataset=rows, args=settings).train()
