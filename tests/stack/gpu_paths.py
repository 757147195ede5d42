"""Run by the real stack's Python, beside a copy of the probe: `gpu_paths.py SCENARIO`.

Each scenario sends the probe, and the locked packages' own Python code, down a path that otherwise
needs a GPU. The kernels are stand-ins written in torch, so only the code around them is tested.
"""

import os
import sys
import types
from unittest import mock

import torch
from probe.outcome import CheckFailedError
from probe.plan import Plan


def zero_step():
    """DeepSpeed 0.14.0 steps on a CPU only if Intel's extensions import, though it uses none."""
    for name in ("intel_extension_for_pytorch", "oneccl_bindings_for_pytorch"):
        sys.modules[name] = types.ModuleType(name)
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed
    from probe import zero

    deepspeed.accelerator.get_accelerator()._communication_backend_name = "gloo"
    print(zero.check(Plan()).reason)


def four_bit_finetune():
    import bitsandbytes as bnb
    from probe import finetune, quantization
    from transformers.quantizers.quantizer_bnb_4bit import Bnb4BitHfQuantizer

    def quantize(weights, blocksize=64, quant_type="nf4", **_):
        rows = weights.reshape(-1, blocksize).float()
        scales = rows.abs().amax(1)
        codes = (rows[..., None] / scales[:, None, None] - levels).abs().argmin(-1).byte().flatten()
        state = bnb.functional.QuantState(
            scales, weights.shape, levels, blocksize, quant_type, weights.dtype
        )
        return (codes[::2] * 16 + codes[1::2])[:, None], state

    def dequantize(packed, state, **_):
        codes = torch.stack([packed.flatten() // 16, packed.flatten() % 16], 1).long()
        rows = levels[codes].reshape(-1, state.blocksize) * state.absmax[:, None]
        weights = rows.reshape(state.shape).to(state.dtype)
        return weights.t() if packed.shape[0] == 1 else weights

    def move(parameter, *arguments, **options):
        is_real = not parameter.is_meta and not parameter.bnb_quantized
        return (
            parameter._quantize("cpu") if is_real else real_move(parameter, *arguments, **options)
        )

    levels, real_move = bnb.functional.get_4bit_type("nf4", device="cpu"), bnb.nn.Params4bit.to
    with (
        mock.patch.multiple(bnb.functional, quantize_4bit=quantize, dequantize_4bit=dequantize),
        mock.patch.object(bnb.nn.Params4bit, "to", move),
        mock.patch.object(Bnb4BitHfQuantizer, "validate_environment"),
        mock.patch("transformers.integrations.bitsandbytes.is_bitsandbytes_available"),
        # accelerate expects a quantised model to be on a numbered device.
        mock.patch("accelerate.Accelerator.prepare_model", lambda _, model, **__: model),
        mock.patch.object(quantization, "why_no_4bit", return_value=None),
        mock.patch.object(finetune, "_why_not_4bit", return_value=None),
    ):
        print(quantization.check(Plan()).reason)
        print(finetune.check(Plan()).reason)


def attention():
    from probe.attention import compare_attention

    def fused(causal):
        def attend(*tensors):
            heads_first = [tensor.transpose(1, 2) for tensor in tensors]
            attention = torch.nn.functional.scaled_dot_product_attention
            return attention(*heads_first, is_causal=causal).transpose(1, 2)

        return attend

    print(compare_attention(fused(causal=True), "stand-in", "cpu", torch.float32))
    print("bf16", compare_attention(fused(causal=True), "stand-in", "cpu", torch.bfloat16))
    try:
        compare_attention(fused(causal=False), "stand-in", "cpu", torch.bfloat16)
    except CheckFailedError as error:
        print(error.problem.cause)


def no_learning():
    from probe import finetune

    with mock.patch.object(finetune, "_train"):
        try:
            finetune.check(Plan())
        except CheckFailedError as error:
            print(error.problem.cause, error)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
