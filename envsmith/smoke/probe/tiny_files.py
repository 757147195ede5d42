"""A tiny Llama, its tokenizer and data to train it on, as files like those from the hub.

No library under test writes them, so every release of a trainer is given the same bytes.
"""

from __future__ import annotations

import json
import random
import struct
from array import array
from pathlib import Path
from typing import Any, Iterable

MODEL, INSTRUCTIONS = "tiny-llama", "data/instructions.jsonl"
_WIDTH, _HIDDEN, _LAYERS, _POSITIONS = 128, 256, 2, 512
_SPECIAL = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
_BYTES = 256
_VOCABULARY = _BYTES + len(_SPECIAL)
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['role'] + ': ' + message['content'] + eos_token }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant: ' }}{% endif %}"
)


def sums() -> list[tuple[str, str, str]]:
    """Questions, each with its right answer and a wrong one."""
    pairs = [(a, b) for a in range(8) for b in range(8)]
    return [(f"What is {a} and {b}?", f"It is {a + b}.", "No idea.") for a, b in pairs]


def write_model_and_data() -> None:
    """Write them under the current folder."""
    _write_weights(Path(MODEL, "model.safetensors"))
    write_json(f"{MODEL}/config.json", _config())
    write_json(f"{MODEL}/tokenizer.json", _tokenizer())
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": _POSITIONS,
        "chat_template": _CHAT_TEMPLATE,
    }
    write_json(f"{MODEL}/tokenizer_config.json", {**tokenizer_config, **_SPECIAL})
    rows = ({"instruction": asked, "input": "", "output": right} for asked, right, _ in sums())
    write_json(INSTRUCTIONS, *rows)


def write_json(name: str, *lines: Any) -> str:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def _config() -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": _VOCABULARY,
        "hidden_size": _WIDTH,
        "intermediate_size": _HIDDEN,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": _POSITIONS,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "rope_scaling": None,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
        **{f"{role}_id": _BYTES + n for n, role in enumerate(_SPECIAL) if role != "unk_token"},
    }


def _tokenizer() -> dict[str, Any]:
    """One token a byte. Byte-level BPE writes the bytes that do not print as U+0100 and on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = map(chr, [*printable, *range(_BYTES, 2 * _BYTES - len(printable))])
    vocabulary = {token: n for n, token in enumerate([*letters, *_SPECIAL.values()])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[token], "content": token, "special": True, **flags}
            for token in _SPECIAL.values()
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def _shapes() -> Iterable[tuple[str, list[int]]]:
    yield "model.embed_tokens", [_VOCABULARY, _WIDTH]
    for layer in (f"model.layers.{number}" for number in range(_LAYERS)):
        for part in "qkvo":
            yield f"{layer}.self_attn.{part}_proj", [_WIDTH, _WIDTH]
        yield f"{layer}.mlp.gate_proj", [_HIDDEN, _WIDTH]
        yield f"{layer}.mlp.up_proj", [_HIDDEN, _WIDTH]
        yield f"{layer}.mlp.down_proj", [_WIDTH, _HIDDEN]
        yield f"{layer}.input_layernorm", [_WIDTH]
        yield f"{layer}.post_attention_layernorm", [_WIDTH]
    yield "model.norm", [_WIDTH]
    yield "lm_head", [_VOCABULARY, _WIDTH]


def _write_weights(path: Path) -> None:
    """A safetensors file is the length of its header, the header in JSON, and the numbers."""
    chance, values = random.Random(0), array("f")
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    for name, shape in _shapes():
        start = len(values) * values.itemsize
        if len(shape) == 1:
            values.extend([1.0] * shape[0])
        else:
            values.extend(chance.uniform(-0.04, 0.04) for _ in range(shape[0] * shape[1]))
        offsets = [start, len(values) * values.itemsize]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir()
    path.write_bytes(struct.pack("<Q", len(text)) + text + values.tobytes())
