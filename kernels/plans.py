"""Choosing and launching a small kernel takes Python longer than the GPU takes to run it. So choose once.

A planner checks its operands, chooses kernels and tiles, and returns a plan: a function that only allocates
and launches. The plan then serves every call whose tensors differ in nothing but their contents and address.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from triton.compiler import CompiledKernel
from triton.runtime import driver

from .launching import TRITON_VERSION

Result = TypeVar("Result")

ALIGNMENT = 16  # the bytes that Triton specializes a pointer on, and that the copy engine needs

_MOST_PLANS = 4096  # each length of prompt makes one for each shape of layer
_plans: dict[Hashable, Callable[..., Any]] = {}


def run(
    planner: Callable[..., Callable[..., Result]],
    tensors: tuple[torch.Tensor | None, ...],
    *settings: Hashable,
) -> Result:
    """`planner(*tensors, *settings)(*tensors)`. The plan outlives these tensors, so it must not hold them."""
    if torch.compiler.is_compiling():  # its tensors have no address, and it records the launches itself
        return planner(*tensors, *settings)(*tensors)
    facts = [
        None if t is None else (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % ALIGNMENT)
        for t in tensors
    ]
    key = (planner, settings, *facts)
    plan: Callable[..., Result] | None = _plans.get(key)
    if plan is None:
        if len(_plans) >= _MOST_PLANS:
            forget()
        plan = _plans[key] = planner(*tensors, *settings)
    return plan(*tensors)


def forget() -> None:
    _plans.clear()


class Launch:
    """One launch in a plan. It is called with the kernel's tensors, which `sizes` and the constants follow.

    Only the first call goes through Triton's JIT, so later tensors must have the same dtypes and alignment:
    pass those that the plan was given, and newly allocated ones.
    """

    def __init__(
        self, kernel: Any, grid: tuple[int, ...], device: torch.device, *sizes: int, **options: Any
    ) -> None:
        self._kernel, self._grid, self._device = kernel, (*grid, 1, 1)[:3], device.index
        self._sizes, self._options = sizes, {"enable_fp_fusion": True, **options}  # or Triton 3.9 warns
        self._compiled: Callable[..., None] | None = None
        self._fixed_arguments = sizes

    def __call__(self, *tensors: Any) -> None:
        device = self._device
        if device is not None and device != torch.cuda.current_device():  # which is where Triton launches
            with torch.cuda.device(device):
                self(*tensors)
        elif self._compiled is not None:
            self._compiled(*tensors, *self._fixed_arguments, stream=driver.active.get_current_stream(device))
        elif all(self._grid):  # an empty grid is no work
            compiled = self._kernel[self._grid](*tensors, *self._sizes, **self._options)
            if isinstance(compiled, CompiledKernel):  # the interpreter has none
                self._keep(compiled)

    def _keep(self, compiled: CompiledKernel) -> None:
        if TRITON_VERSION >= (3, 3):  # from there on, a compiled kernel takes the constants too
            constants = [self._options[name] for name in self._kernel.arg_names if name in self._options]
            self._fixed_arguments = (*self._sizes, *constants)
        self._compiled = compiled[self._grid]
