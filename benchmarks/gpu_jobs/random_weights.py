"""Give the model in a folder random weights, in bf16."""

import sys

import torch
import transformers

config = transformers.AutoConfig.from_pretrained(sys.argv[1])
kind = getattr(transformers, config.architectures[0])
with torch.device("cuda"):
    kind._from_config(config, dtype=torch.bfloat16).save_pretrained(sys.argv[1])
