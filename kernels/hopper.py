"""What the two Hopper kernels share. They are in Gluon, Triton's lower-level language.

Triton's own pipelining keeps all of a program's warps in step, so its tensor cores stand idle whenever the
warps scale or dequantize. In these kernels two warpgroups run freely, and one multiplies while the other does
that. One more warp feeds both through a ring of stages in shared memory, each with two barriers: `filled`
and `emptied`.
"""

# mypy: allow-untyped-decorators
from __future__ import annotations

from collections.abc import Callable

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from .launching import TRITON_VERSION
from .plans import ALIGNMENT

STRIP = gl.constexpr(64)  # the rows of one tensor-core instruction

if TRITON_VERSION >= (3, 8):
    load_box, store_box = tma.async_load, tma.async_store
else:
    load_box, store_box = tma.async_copy_global_to_shared, tma.async_copy_shared_to_global


def in_boxes(like: torch.Tensor, *box: int) -> Callable[[torch.Tensor], TensorDescriptor]:
    """Describes memory laid out as `like` to the copy engine, which reads zeros beyond its edges and writes
    nothing there. Of the tensor that it is then given, only the address and dtype count.
    """
    swizzle = min(box[-1] * like.element_size(), 128) if like.ndim > 1 else 0
    layout = gl.NVMMASharedLayout(swizzle, element_bitwidth=8 * like.element_size(), rank=like.ndim)
    shape, strides, block = list(like.shape), list(like.stride()), list(box)
    return lambda tensor: TensorDescriptor(tensor, shape, strides, block, layout)


def can_copy(*matrices: torch.Tensor) -> bool:
    """Whether the copy engine takes these: dense, row-major, and each row on a 16-byte boundary."""
    return all(
        matrix.is_contiguous()
        and 0 < matrix.numel() < 2**31
        and matrix.data_ptr() % ALIGNMENT == matrix.nbytes // len(matrix) % ALIGNMENT == 0
        for matrix in matrices
    )


@gluon.jit
def allocate_stages(source: tma.tensor_descriptor, STAGES: gl.constexpr) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(source.dtype, [STAGES] + source.block_type.shape, source.layout)  # noqa: RUF005


@gluon.jit
def allocate_barriers(STAGES: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(barriers.index(stage), count=ARRIVALS)
    return barriers


@gluon.jit
def advance(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """The next stage of the ring. A barrier's phase flips with each lap."""
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps
