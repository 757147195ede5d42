"""A user's script for the tasks that trl has no command for."""

from dataclasses import dataclass

import transformers
from datasets import load_dataset


@dataclass
class JobArguments:
    """What to train, and on what."""

    model_name_or_path: str
    dataset_name: str
    max_length: int = 512


job, arguments = transformers.HfArgumentParser(
    (JobArguments, transformers.TrainingArguments)
).parse_args_into_dataclasses()
tokenizer = transformers.AutoTokenizer.from_pretrained(job.model_name_or_path)
rows = load_dataset(job.dataset_name, split="train")
cut = {"truncation": True, "max_length": job.max_length}
if "label" in rows.column_names:
    kind, collator = transformers.AutoModelForSequenceClassification, None
    rows = rows.map(lambda row: tokenizer(row["text"], **cut))
else:
    kind = transformers.AutoModelForSeq2SeqLM
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    rows = rows.map(lambda row: tokenizer(row["chosen"], text_target=row["rejected"], **cut))
model = kind.from_pretrained(job.model_name_or_path, dtype="float32")
transformers.Trainer(model, arguments, collator, rows, processing_class=tokenizer).train()
