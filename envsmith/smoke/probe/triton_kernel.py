"""The kernel that the Triton checks compile and run.

Triton reads annotations as objects, so this file must not postpone them.
"""

import triton
import triton.language as tl

BLOCK_SIZE = 128


@triton.jit  # type: ignore[untyped-decorator]
def scaled_sum(left, right, out, size, block: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    inside = offsets < size
    total = 2 * tl.load(left + offsets, mask=inside) + tl.load(right + offsets, mask=inside)
    tl.store(out + offsets, total, mask=inside)
