# What `preflight` knows of models, GPUs and flash-attn.
source:
  families: the configuration and modeling files of transformers 5.27.1
  flash-attn: README.md and csrc/flash_attn of Dao-AILab/flash-attention, at the tags named
  memory: gpuhunt 0.1.34, skypilot 0.14.1 and the README of NVIDIA/open-gpu-kernel-modules
  common-ids: measured on each tokenizer
  not-confirmed: the memory of the sm_61 cards and the A30

# By config.json's model_type. One that is not listed is taken to be like Llama.
#   positions  learned: a table, beyond which the model fails; rotary; or none, for no limit
#   reserved   rows of the position table that no token may use
#   gated      whether the feed-forward has three matrices, not two
#   norm       layer or rms
#   gelu       new for the tanh formula, written out in steps that each keep a tensor
families:
  - {types: [llama, mistral, mixtral, qwen2, qwen2_moe, qwen3, qwen3_moe, phi3, olmo, olmo2, granite, smollm3, internlm2, baichuan, yi], positions: rotary}
  - {types: [gemma, gemma2, gemma3, gemma3_text, cohere], positions: rotary, tied: true}
  - {types: [qwen], positions: rotary, halved-width: true}
  - {types: [gpt2, gpt_neo, gpt_bigcode], positions: learned, gated: false, norm: layer, tied: true, gelu: new}
  - {types: [gptj, codegen], positions: learned, gated: false, norm: layer, gelu: new}
  - {types: [opt, biogpt], positions: learned, gated: false, norm: layer, tied: true}
  - {types: [gpt_neox, phi], positions: rotary, gated: false, norm: layer}
  - {types: [falcon, RefinedWeb, RefinedWebModel, starcoder2], positions: rotary, gated: false, norm: layer, tied: true}
  - {types: [bloom, mpt], positions: none, gated: false, norm: layer, tied: true}
  - {types: [bert, distilbert, electra], positions: learned, gated: false, norm: layer, tied: true}
  - {types: [roberta, xlm-roberta, camembert, mpnet], positions: learned, reserved: 2, gated: false, norm: layer, tied: true}
  - {types: [bart, mbart, marian, pegasus], positions: learned, gated: false, norm: layer, tied: true}
  - {types: [t5, mt5, umt5], positions: none, gated: false, tied: true}

# Heads that a release cannot train, on every GPU or on all but sm_80 and sm_90.
flash-attn:
  - {versions: "<2", largest-head: 128}
  - {versions: "<2", largest-head: 64, small-gpus: true}
  - {versions: ">=2", largest-head: 256}
  - {versions: ">=2,<2.5.5", largest-head: 192, small-gpus: true}
  - {versions: ">=2.5.5", largest-head: 192, small-gpus: true, with-dropout: true}

# The commonest words of English, and their ids in some tokenizers: the last id of "word WORD".
common-words: [the, of, and, to, a, in, is, that, for, it, "on", was, with, as, I, you, are, be, at, this, have, not, we, he, she, by, from, or, will, an, ".", ","]
common-ids:
  GPT-2: [262, 286, 290, 284, 257, 287, 318, 326, 329, 340, 319, 373, 351, 355, 314, 345, 389, 307, 379, 428, 423, 407, 356, 339, 673, 416, 422, 393, 481, 281, 13, 11]
  T5: [8, 13, 11, 12, 9, 16, 19, 24, 21, 34, 30, 47, 28, 38, 27, 25, 33, 36, 44, 48, 43, 59, 62, 88, 255, 57, 45, 42, 56, 46, 5, 6]
  uncased BERT: [1996, 1997, 1998, 2000, 1037, 1999, 2003, 2008, 2005, 2009, 2006, 2001, 2007, 2004, 1045, 2017, 2024, 2022, 2012, 2023, 2031, 2025, 2057, 2002, 2016, 2011, 2013, 2030, 2097, 2019, 1012, 1010]
  cased BERT: [1103, 1104, 1105, 1106, 170, 1107, 1110, 1115, 1111, 1122, 1113, 1108, 1114, 1112, 146, 1128, 1132, 1129, 1120, 1142, 1138, 1136, 1195, 1119, 1131, 1118, 1121, 1137, 1209, 1126, 119, 117]
  RoBERTa: [5, 9, 8, 7, 10, 11, 16, 14, 13, 24, 15, 21, 19, 25, 38, 47, 32, 28, 23, 42, 33, 45, 52, 37, 79, 30, 31, 50, 40, 41, 4, 6]
  XLM-RoBERTa: [70, 111, 136, 47, 10, 23, 83, 450, 100, 442, 98, 509, 678, 237, 87, 398, 621, 186, 99, 903, 765, 959, 642, 764, 2412, 390, 1295, 707, 1221, 142, 5, 4]
  SmolLM2: [260, 282, 284, 288, 253, 281, 314, 338, 327, 357, 335, 436, 351, 347, 339, 346, 359, 325, 418, 451, 457, 441, 392, 384, 1041, 411, 429, 355, 523, 354, 30, 28]

# Gigabytes of memory: every size in which a GPU is sold.
memory:
  P100: [12, 16]
  V100: [16, 32]
  T4: 16
  RTX 2060: [6, 8, 12]
  RTX 2070: 8
  RTX 2080: 8
  RTX 2080 Ti: 11
  Quadro RTX 6000: 24
  A100: [40, 80]
  A800: [40, 80]
  A30: 24
  A10: 24
  A10G: 24
  A40: 48
  RTX A4000: 16
  RTX A5000: 24
  RTX A6000: 48
  RTX 3060: [8, 12]
  RTX 3070: 8
  RTX 3080: [10, 12]
  RTX 3090: 24
  L4: 24
  L40: 48
  L40S: 48
  RTX 6000 Ada: 48
  RTX 4060: [8, 16]
  RTX 4070: [12, 16]
  RTX 4080: 16
  RTX 4090: 24
  H100: [80, 94]
  H800: [80, 94]
  H200: 141
  H20: [96, 141]
  GH200: [96, 144]
  B200: 180
  GB200: 186
  B300: 270
  GB300: 270
  RTX 5060: [8, 16]
  RTX 5070: [12, 16]
  RTX 5080: 16
  RTX 5090: 32
  RTX PRO 6000: 96
  GB10: 128
  P4: 8
  P40: 24
  GTX 1070: 8
  GTX 1080: [8, 11]
# The size that an instance has, of those GPUs that have several.
instance-memory:
  16: [p3.*, Standard_NC*s_v3]
  32: [p3dn.*, Standard_ND*rs_v2]
  40: [p4d.*, a2-highgpu-*, a2-megagpu-*, Standard_ND*asr_v4]
  80: [p4de.*, p5.*, a2-ultragpu-*, a3-highgpu-*, a3-megagpu-*, Standard_NC*ads_A100_v4, Standard_ND*amsr_A100_v4, Standard_ND*isr_H100_v5]
  94: [Standard_NC*ads_H100_v5]
