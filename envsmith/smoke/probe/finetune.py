"""Fine-tune a tiny random Llama with LoRA, the way a real job does: load, wrap, Trainer, save."""

from __future__ import annotations

from typing import Any

import peft
import torch
import transformers

from .compare import relative_error, require_close, wrong_result
from .installed import installed_packages, numbers
from .outcome import CheckFailedError, Outcome, Problem, passed
from .plan import Plan
from .quantization import why_no_4bit

_VOCABULARY = 64
_STEPS = 30
_SHORT_ROW = 20
_NO_LABEL = torch.tensor(-100)
_REQUIRED_FALL = 0.05
_BASE, _ADAPTER = "tiny-llama", "tiny-adapter"


def check(plan: Plan) -> Outcome:
    transformers.set_seed(0)
    _save_random_llama()
    no_4bit, no_flash = _why_not_4bit(plan), _why_not_flash(plan)
    options = _loading_options(plan, four_bit=not no_4bit, flash=not no_flash)
    tokens = torch.randint(_VOCABULARY, (4, 32))
    whole = {"input_ids": tokens, "labels": tokens}
    # With padding, transformers calls other kernels of flash-attn.
    mask = torch.ones_like(tokens)
    mask[0, _SHORT_ROW:] = 0
    padded = {
        "input_ids": tokens,
        "attention_mask": mask,
        "labels": tokens.where(mask > 0, _NO_LABEL),
    }

    targets = ["q_proj", "v_proj", "down_proj"]
    lora = peft.LoraConfig(
        r=8, lora_alpha=32, lora_dropout=0.0, target_modules=targets, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(_load_base(options), lora)
    for parameter in model.parameters():
        if parameter.requires_grad:  # Half-precision master weights cannot be trained.
            parameter.data = parameter.data.float()
    before = _evaluate(model, whole, plan)
    _train(model, padded, plan)
    after = _evaluate(model, whole, plan)
    first, last = float(before.loss), float(after.loss)
    if not last < first * (1 - _REQUIRED_FALL):
        raise wrong_result(f"the loss went from {first:.3f} to {last:.3f} in training", "peft")

    model.save_pretrained(_ADAPTER)
    reloaded = peft.PeftModel.from_pretrained(_load_base(options), _ADAPTER)
    # A reload that lost the adapter would be as far off as the untrained model.
    tolerance = 0.2 * relative_error(before.logits, after.logits)
    what = "the reloaded adapter's output"
    require_close(what, _evaluate(reloaded, whole, plan).logits, after.logits, tolerance, "peft")

    weights = f"no 4-bit ({no_4bit})" if no_4bit else "4-bit weights"
    attention = f"no flash-attn ({no_flash})" if no_flash else "flash-attn"
    packing_problems = [] if no_flash else _try_packing(model, tokens, after.logits, plan)
    return passed(
        f"loss {first:.2f} to {last:.2f} on the {plan.place}, "
        f"adapter saved and reloaded; {weights}; {attention}",
        *packing_problems,
        *_try_bfloat16(plan, tokens),
    )


def _evaluate(model: Any, batch: dict[str, Any], plan: Plan) -> Any:
    with torch.no_grad(), torch.autocast("cuda", torch.float16, enabled=plan.on_gpu):
        return model.eval()(**{name: part.to(plan.device) for name, part in batch.items()})


def _try_packing(model: Any, tokens: Any, expected: Any, plan: Plan) -> list[Problem]:
    """Pack all rows into one, told apart by their positions, as transformers 4.44 allows."""
    if numbers(transformers.__version__) < (4, 44):
        return []
    rows, length = tokens.shape
    packed = {"input_ids": tokens.view(1, -1), "position_ids": torch.arange(length).repeat(1, rows)}
    if relative_error(_evaluate(model, packed, plan).logits.view_as(expected), expected) < 0.02:
        return []
    message = "in a packed batch, rows attend to each other although flash-attn is in use"
    message += ", at least with its simulated kernels" if plan.simulated else ""
    return [Problem(message, "wrong-result", ["transformers", "flash-attn"], severity="warning")]


def _try_bfloat16(plan: Plan, tokens: Any) -> list[Problem]:
    """Training above is in fp16, which every GPU has. Most jobs on newer ones load in bf16."""
    if plan.on_gpu and not plan.has_bfloat16:
        return []
    model = transformers.AutoModelForCausalLM.from_pretrained(_BASE)
    expected = model(input_ids=tokens).logits
    batch = tokens.to(plan.device)
    try:
        output = model.to(plan.device, torch.bfloat16)(input_ids=batch, labels=batch)
        output.loss.backward()
    except RuntimeError as error:
        if "not implemented for 'BFloat16'" not in str(error):
            raise
        message = f"a model with bf16 weights cannot run on {plan.device}: {error}"
        return [
            Problem(message, "dtype-unsupported", ["torch", "transformers"], severity="warning")
        ]
    require_close("a bf16 model's output", output.logits, expected, 0.1, "torch")
    return []


def _save_random_llama() -> None:
    config = transformers.LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(_BASE)


def _why_not_4bit(plan: Plan) -> str | None:
    obstacle = why_no_4bit(plan)
    if obstacle:
        return obstacle
    version = transformers.__version__
    if numbers(version) < (4, 30) or not hasattr(peft, "prepare_model_for_kbit_training"):
        return f"transformers {version} with peft {peft.__version__} is too old for it"
    if not plan.on_gpu and numbers(version) < (4, 53):
        return f"transformers {version} needs a GPU for it"
    if not transformers.utils.is_bitsandbytes_available():
        return f"transformers {version} does not accept this bitsandbytes"
    return None


def _why_not_flash(plan: Plan) -> str | None:
    if "flash-attn" not in installed_packages():
        return "not installed"
    if not plan.on_gpu:
        return "it needs a GPU"
    if plan.gpu_capabilities[0] < (oldest := plan.oldest_gpu("flash-attn", [2])):
        return f"it needs sm_{oldest}"
    version = transformers.__version__
    if numbers(version) < (4, 36) or not transformers.utils.is_flash_attn_2_available():
        return f"transformers {version} does not accept this version"
    return None


def _loading_options(plan: Plan, *, four_bit: bool, flash: bool) -> dict[str, Any]:
    dtype = torch.float16 if plan.on_gpu else torch.float32
    dtype_option = "dtype" if numbers(transformers.__version__) >= (4, 56) else "torch_dtype"
    options: dict[str, Any] = {dtype_option: dtype}
    # The Trainer of transformers 4.31 fails on a map that names the CPU alone.
    if plan.on_gpu or four_bit:
        options["device_map"] = {"": 0 if plan.on_gpu else "cpu"}
    if flash:
        options["attn_implementation"] = "flash_attention_2"
    if four_bit:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    return options


def _load_base(options: dict[str, Any]) -> Any:
    """Load the model, and make sure that no option was quietly dropped."""
    model = transformers.AutoModelForCausalLM.from_pretrained(_BASE, **options)
    layers = {type(module).__name__ for module in model.modules()}
    if "quantization_config" in options and "Linear4bit" not in layers:
        raise _dropped("a model loaded in 4 bits has no 4-bit layer", "bitsandbytes")
    requested = options.get("attn_implementation")
    if requested and model.config._attn_implementation != requested:
        message = f"a model loaded with {requested} uses {model.config._attn_implementation}"
        raise _dropped(message, "flash-attn")
    # Training mode keeps bitsandbytes' CPU code from repacking the weights for inference.
    return model.train()


def _dropped(message: str, package: str) -> CheckFailedError:
    return CheckFailedError(Problem(message, "package-api-mismatch", ["transformers", package]))


def _train(model: Any, batch: dict[str, Any], plan: Plan) -> None:
    columns = (column.tolist() for column in batch.values())
    rows = [dict(zip(batch, row)) for row in zip(*columns)]
    arguments = transformers.TrainingArguments(
        output_dir="trainer",
        max_steps=_STEPS,
        per_device_train_batch_size=len(rows),
        learning_rate=5e-3,
        fp16=plan.on_gpu,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model=model, args=arguments, train_dataset=rows).train()
