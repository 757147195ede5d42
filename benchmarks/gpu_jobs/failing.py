"""Jobs that fail on a GPU as real ones do. The argument names one."""

import os
import sys
import tempfile

import torch
import transformers
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.cpp_extension import load_inline


def gpt2(kind=transformers.GPT2LMHeadModel):
    config = transformers.GPT2Config(
        vocab_size=1000, n_positions=64, n_embd=128, n_layer=2, n_head=2, pad_token_id=0
    )
    return kind(config)


def llama(**sizes):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "vocab_size": 1000, **sizes}
    config = transformers.LlamaConfig(num_hidden_layers=2, intermediate_size=256, **sizes)
    return transformers.LlamaForCausalLM(config)


def train(model, ids, labels=None, **settings):
    rows = [{"input_ids": ids, "labels": ids if labels is None else labels}] * 64
    arguments = transformers.TrainingArguments(".", max_steps=3, save_strategy="no", **settings)
    transformers.Trainer(model=model, args=arguments, train_dataset=rows).train()


def token_beyond_vocabulary():
    train(llama(), [1000] * 32)


def label_beyond_classes():
    train(gpt2(transformers.GPT2ForSequenceClassification), [1] * 32, labels=5)


def row_beyond_positions():
    train(gpt2(), [1] * 100)


def logits_beyond_memory():
    train(llama(vocab_size=256_000), [1] * 8192, per_device_train_batch_size=64)


def hidden_gpu():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    llama().cuda()


def extension_for_another_gpu():
    os.environ["TORCH_CUDA_ARCH_LIST"] = (
        "7.5" if torch.cuda.get_device_capability()[0] > 7 else "9.0"
    )
    source = """
    __global__ void fill(float *out) { *out = 1; }
    extern "C" void launch(float *out) { fill<<<1, 1>>>(out); }
    """
    import ctypes

    library = load_inline("other", [], source, is_python_module=False, no_implicit_headers=True)
    out = torch.zeros(1, device="cuda")
    ctypes.CDLL(library).launch(ctypes.c_void_p(out.data_ptr()))
    print((out + 1).item())


@triton.jit
def _read(source, out, offset):
    tl.store(out, tl.load(source + offset))


def kernel_reads_past_its_tensor():
    out = torch.zeros(1, device="cuda")
    _read[(1,)](out, out, 1 << 40)
    print(out.item())


def triton_with_no_compiler():
    os.environ["PATH"] = ""
    out = torch.zeros(1, device="cuda")
    _read[(1,)](out, out, 0)


def fused_adam_with_no_toolkit():
    os.environ["CUDA_HOME"] = torch.utils.cpp_extension.CUDA_HOME = "."
    from deepspeed.ops.adam import FusedAdam

    FusedAdam(llama().cuda().parameters())


def fp16_weights_under_a_scaler():
    train(llama().half(), [1] * 32, fp16=True)


def tensors_on_two_devices():
    llama().cuda()(torch.ones(1, 8, dtype=torch.long))


def gpu_that_is_not_there():
    llama().to(f"cuda:{torch.cuda.device_count()}")


def loop(loss_of, rows=None, **loading):
    """A job with no trainer. Its faults are ones that a CPU alone lets pass."""
    model = torch.nn.Linear(16, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in torch.utils.data.DataLoader(rows or [torch.randn(16)] * 16, 4, **loading):
        loss_of(model(batch.cuda())).mean().backward()
        optimizer.step()


def labels_left_on_the_cpu():
    loop(lambda logits: functional.cross_entropy(logits, torch.zeros(4, dtype=torch.long)))


def class_weights_left_on_the_cpu():
    loss = torch.nn.CrossEntropyLoss(weight=torch.ones(4))
    loop(lambda logits: loss(logits, logits.argmax(-1)))


def mask_left_on_the_cpu():
    loop(lambda logits: logits * torch.ones(4))


def table_left_on_the_cpu():
    loop(lambda logits: logits * torch.ones(4)[logits.argmax(-1)].cuda())


def metric_reads_the_gpu_as_numpy():
    loop(lambda logits: logits * logits.detach().numpy().mean())


def worker_starts_cuda_after_a_fork():
    loop(torch.square, num_workers=1, collate_fn=lambda rows: torch.stack(rows).cuda())


def gpu_rows_are_pinned():
    loop(torch.square, [torch.randn(16).cuda()] * 16, pin_memory=True)


def generator_of_the_cpu():
    loop(lambda logits: logits + torch.randn(4, device="cuda", generator=torch.Generator()))


def binary_loss_under_autocast():
    with torch.autocast("cuda", torch.bfloat16):
        loop(lambda logits: functional.binary_cross_entropy(logits.sigmoid(), logits.detach() * 0))


def integers_multiplied():
    ones = torch.ones(4, 4, dtype=torch.long, device="cuda")
    loop(lambda logits: logits + ones @ ones)


def flash_kernel_forced_in_fp32():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        loop(lambda logits: functional.scaled_dot_product_attention(*[logits[None, None]] * 3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(TRITON_CACHE_DIR=scratch, TORCH_EXTENSIONS_DIR=scratch)
        globals()[sys.argv[1]]()
