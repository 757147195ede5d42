"""Triton kernels that use most of the language, run on a simulated GPU beside plain torch."""

import sys

import torch
from probe import simulation

simulation.simulate("some GPU", int(sys.argv[1]))

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402


def random(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


@triton.autotune(
    [triton.Config({"depth": 512}, num_stages=4), triton.Config({"depth": 16})], key=["inner"]
)
@triton.jit
def product(left, right, out, inner, unit, nothing, depth: tl.constexpr):
    side, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(0, inner, depth):
        along = start + tl.arange(0, depth)
        inside = along < inner
        rows = tl.load(left + side[:, None] * inner + along[None, :] * unit, inside[None, :], 0)
        total += tl.dot(rows, tl.load(right + along[:, None] * 64 + side, inside[:, None], 0))
    tl.store(out + side[:, None] * 64 + side[None, :], tl.trans(total))


@triton.jit
def by_row(source, out, best, counts, width, scale):
    row, columns = tl.program_id(1), tl.arange(0, 64)
    if row == 2:
        return
    values = tl.load(source + row * width + columns, mask=columns < width, other=-float("inf"))
    weights = tl.exp(values.to(tl.float32) - tl.max(values, 0))
    tails = tl.cumsum(weights / tl.sum(weights, 0), 0, reverse=True)
    tl.store(out + row * width + columns, libdevice.tanh(tails * scale), mask=columns < width)
    tl.store(best + row, tl.argmax(values, 0))
    tl.atomic_add(counts + columns % 3, 1, mask=values > 0)


@triton.jit
def integers(source, out):
    number = tl.load(source + tl.program_id(0))
    bits, ones = number.to(tl.uint32), 0
    while bits > 0:
        ones += (bits & 1).to(tl.int32)
        bits = bits >> 1
    tl.store(out + tl.program_id(0), ones * 1000 + number // 7)


@triton.jit
def in_fp8(out):
    cells = out + tl.arange(0, 64)
    tl.store(cells, tl.load(cells).to(tl.float8e4nv).to(tl.float32))


@triton.jit
def outside(out):
    tl.store(out + (1 << 40), 1.0)


@triton.jit
def in_assembly(out):
    tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1))


left, right = random(64, 48, dtype=torch.bfloat16), random(48, 64, dtype=torch.bfloat16)
out = random(64, 64)
product[(1,)](left, right, out, 48, 1, None)
torch.testing.assert_close(out.T, left.float() @ right.float())
assert product.best_config.kwargs == {"depth": 16}

source, out = random(3, 50, dtype=torch.float16), torch.zeros(3, 50, device="cuda")
best, counts = (torch.zeros(3, dtype=torch.int32, device="cuda") for _ in range(2))
by_row[(1, 3)](source, out, best, counts, 50, 0.3)
tails = source[:2].float().softmax(1).flip(1).cumsum(1).flip(1)
torch.testing.assert_close(out[:2], (0.3 * tails).tanh())
assert not out[2].any()
assert best[:2].tolist() == source[:2].argmax(1).tolist()
assert counts.tolist() == [int((source[:2, start::3] > 0).sum()) for start in range(3)]

numbers = torch.tensor([-9, 0, 15], dtype=torch.int32, device="cuda")
integers[(3,)](numbers, best)
assert best.tolist() == [30999, 0, 4002]

for attempt in (
    lambda: product.fn[(1,)](left, right, random(64, 64), 48, 1, None, 512, num_stages=4),
    lambda: in_fp8[(1,)](out),
    lambda: outside[(1,)](out),
    lambda: in_assembly[(1,)](best),
):
    simulation.forget_gaps()
    try:
        attempt()
        sys.stdout.write("ran\n")
    except Exception as error:
        sys.stdout.write("gap\n" if simulation.gap_behind(error) else f"{type(error).__name__}\n")
