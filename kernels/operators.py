"""Custom operators that cost nothing where nothing needs them.

As an operator, a launcher is opaque to torch.compile, so its choices cause no recompilation, and autograd and
tracers see it. But the way there and back through torch's dispatcher takes longer than a small kernel.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Function = Callable[..., Tensor]


def operator(name: str, *, fake: Function) -> Callable[[Function], Function]:
    """Register a function as the operator `name`. Plain eager calls go straight to the function."""

    def register(function: Function) -> Function:
        registered = torch.library.custom_op(name, function, mutates_args=())
        registered.register_fake(fake)

        def call(*arguments: Any) -> Tensor:
            chosen: Function = registered if _needs_dispatcher(arguments) else function
            return chosen(*arguments)

        return call

    return register


def _needs_dispatcher(arguments: tuple[Any, ...]) -> bool:
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._len_torch_dispatch_stack()  # make_fx, fake tensors, selective checkpointing
        or torch._C._are_functorch_transforms_active()  # vmap
        or torch.overrides.has_torch_function(arguments)
    ):
        return True
    records_gradients = torch.is_grad_enabled()
    for argument in arguments:
        if type(argument) is Tensor or type(argument) is nn.Parameter:
            if argument.is_meta or (records_gradients and argument.requires_grad):
                return True
        elif isinstance(argument, Tensor):
            return True
    return False
