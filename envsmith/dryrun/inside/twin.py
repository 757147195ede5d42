"""The model's twin: what `from_pretrained` makes of the real config, without the real weights.

The real loader is given a folder with the config and a file of weights that has the right names
and shapes, and no values. So quantization, sharding and adapters take their usual paths.
"""

from __future__ import annotations

import copy
import json
import os
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...smoke.probe.simulation.gaps import not_simulated, pass_on
from . import hub, journal, ledger, weights
from .patching import after_import, around
from .settings import RUN_FOLDER

_FOR_THE_HUB = ("cache_dir", "revision", "token", "use_auth_token", "subfolder", "local_files_only")
# These choose among files of weights, and the twin has one.
_CHOOSE_FILES = ("subfolder", "revision", "variant", "use_safetensors", "from_tf", "_commit_hash")


def _from_pretrained(real: Any, kind: Any, *arguments: Any, **options: Any) -> Any:
    name, *rest = arguments or [options.pop("pretrained_model_name_or_path", None)]
    ledger.begin_loading()
    config_file = _config_file(name, options)
    if config_file is None or _has_weights(name, config_file.parent):
        result = pass_on(real, kind, name, *rest, **options)
    else:
        folder = Path(tempfile.mkdtemp(prefix="twin-", dir=RUN_FOLDER))
        try:
            options = _write_twin(kind, config_file, folder, options)
        except ImportError:
            raise  # The model's code needs a package.
        except Exception as error:  # The job's own options may mend the stored config.
            raise not_simulated(f"a twin from the stored config of {name}") from error
        result = pass_on(real, kind, str(folder), *rest, **options)
        journal.replaced("the model is a twin, with its real architecture and size and no weights")
    model = result[0] if isinstance(result, tuple) else result
    if name is not None:
        model.name_or_path = model.config.name_or_path = os.fspath(name)
    ledger.note_model(model)
    return result


def _config_file(name: Any, options: dict[str, Any]) -> Path | None:
    """None if there is none, as for an adapter. The real loader then says what is wrong."""
    from transformers.utils import cached_file

    if name is None or options.get("gguf_file"):
        return None
    try:
        found = cached_file(
            name, "config.json", **{k: options[k] for k in _FOR_THE_HUB if k in options}
        )
    except (OSError, ValueError):
        return None
    return Path(found) if found else None


def _has_weights(name: Any, folder: Path) -> bool:
    """A folder's own safetensors files show their real names and shapes, and are not read whole."""
    sizes = [path.stat().st_size for path in folder.glob("model*.safetensors") if path.exists()]
    return os.path.isdir(name) and bool(sizes) and len(hub.NO_TENSORS) not in sizes


def _write_twin(kind: Any, config_file: Path, folder: Path, options: Any) -> Any:
    """Return the options with which to load it."""
    import transformers

    for name in (
        "generation_config.json",
        *(path.name for path in config_file.parent.glob("*.py")),
    ):
        if (config_file.parent / name).exists():
            (folder / name).symlink_to((config_file.parent / name).absolute())
    stored = json.loads(config_file.read_text())
    options = {name: value for name, value in options.items() if name not in _CHOOSE_FILES}
    if quantized := stored.pop("quantization_config", None):
        options = _quantizing_as_it_loads(quantized, options)
    (folder / "config.json").write_text(json.dumps(stored))

    # The file has the model that was saved, so a new head is new, as it would be.
    saved_as = getattr(transformers, next(iter(stored.get("architectures") or []), ""), None)
    is_own_code = not kind.__module__.startswith("transformers.")
    if (
        saved_as is None
        or is_own_code
        or saved_as.config_class.model_type != stored.get("model_type")
    ):
        saved_as = kind
    if saved_as.config_class is None:
        config = copy.deepcopy(options["config"])
    else:
        config = saved_as.config_class.from_pretrained(folder)
    with torch.device("meta"):
        model = saved_as(config)
    dtype = getattr(torch, stored.get("dtype") or stored.get("torch_dtype") or "float32")
    tensors = _stored_tensors(model, dtype)
    has_head = model.base_model is not model
    if has_head and "Classification" not in str(stored.get("architectures")):
        # A trainer may have added it. BERT's own token types have the same shape.
        labels, body = (getattr(config, "num_labels", 0),), f"{model.base_model_prefix}."
        tensors = {n: t for n, t in tensors.items() if n.startswith(body) or t.shape[:1] != labels}
    weights.write_without_values(tensors, folder / "model.safetensors")
    return options


def _stored_tensors(model: Any, dtype: Any) -> dict[str, Any]:
    """Tied weights are stored once. Tables of integers are left as the model makes them."""
    first_names: dict[int, str] = {}
    tensors = model.state_dict(keep_vars=True)
    return {
        name: torch.empty(tensor.shape, dtype=dtype, device="meta")
        for name, tensor in tensors.items()
        if tensor.is_floating_point() and first_names.setdefault(id(tensor), name) == name
    }


def _quantizing_as_it_loads(quantized: dict[str, Any], options: Any) -> dict[str, Any]:
    from transformers import BitsAndBytesConfig

    if hasattr(options.get("config"), "quantization_config"):
        options["config"] = copy.deepcopy(options["config"])
        del options["config"].quantization_config
    method = quantized.get("quant_method", "bitsandbytes")
    if method == "bitsandbytes":
        return {**options, "quantization_config": BitsAndBytesConfig.from_dict(quantized)}
    journal.unchecked(f"the model's {method} weights and their kernels: the twin has plain ones")
    journal.record("inexact", f"the twin's weights are not packed by {method}")
    return {**options, "quantization_config": None}


def _adapt(modeling: ModuleType) -> None:
    around(modeling.PreTrainedModel, "from_pretrained", _from_pretrained)
    # It reserves and frees the model's size, only to load faster.
    around(modeling, "caching_allocator_warmup", lambda *_, **__: None)


def install() -> None:
    after_import("transformers.modeling_utils", _adapt)
