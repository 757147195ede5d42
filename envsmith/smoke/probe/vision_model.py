"""A tiny Qwen-VL, and what its processor would make of one picture. That needs no torchvision."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

from .installed import has_file
from .tiny_files import MODEL, write_json

_FOLDER = "tiny-qwen-vl"
_TOKENS = {"vision_start": 250, "vision_end": 251, "image": 252, "video": 253}
# The picture has 4 by 4 patches of 14 pixels, and each token stands for four of them.
_GRID, _PATCH_VALUES, _IMAGE_TOKENS = (1, 4, 4), 3 * 2 * 14 * 14, 4
# Each family's class and tower, the newest first.
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        {
            "hidden_size": 64,
            "intermediate_size": 128,
            "out_hidden_size": 128,
            "fullatt_block_indexes": [1],
        },
    ),
    "qwen2_vl": ("Qwen2VLForConditionalGeneration", {"embed_dim": 64, "hidden_size": 128}),
}


def newest_family() -> str | None:
    paths = {name: f"transformers/models/{name}/__init__.py" for name in _FAMILIES}
    return next((name for name, path in paths.items() if has_file("transformers", path)), None)


def make_model(family: str) -> Any:
    """The config has the hub's layout, which every release reads."""
    import transformers

    name, tower = _FAMILIES[family]
    config = {
        **json.loads(Path(MODEL, "config.json").read_text()),
        **{f"{role}_token_id": token for role, token in _TOKENS.items()},
        "architectures": [name],
        "model_type": family,
        "rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]},
        "vision_config": {"depth": 2, "num_heads": 2, **tower},
    }
    write_json(f"{_FOLDER}/config.json", config)
    return getattr(transformers, name)(transformers.AutoConfig.from_pretrained(_FOLDER))


def inputs_for(model: Any) -> dict[str, Any]:
    """Ask before anything patches the model, since the processor would not know of the patch."""
    import torch

    picture = [_TOKENS["vision_start"], *[_TOKENS["image"]] * _IMAGE_TOKENS, _TOKENS["vision_end"]]
    ids = torch.tensor([[1, 2, *picture, *range(3, 11)]])
    inputs = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "pixel_values": torch.randn(_GRID[1] * _GRID[2], _PATCH_VALUES),
        "image_grid_thw": torch.tensor([_GRID]),
    }
    if "mm_token_type_ids" in inspect.signature(model.forward).parameters:
        inputs["mm_token_type_ids"] = (ids == _TOKENS["image"]).long()
    return inputs
