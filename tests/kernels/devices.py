"""Tests of numbers run on a GPU, or in Triton's interpreter when test_interpreter.py starts them."""

import os

import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
MARKS = [] if INTERPRETED else [pytest.mark.gpu]


def on_gpu(*values):
    """Cases that are too large for the interpreter, or that it gets wrong (a bf16 `dot`)."""
    return [] if INTERPRETED else list(values)


def normal(*shape, dtype=torch.float16, seed=0):
    generator = torch.Generator(DEVICE).manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator, device=DEVICE).to(dtype)


def shifted(tensor):
    """A copy that starts one element past an aligned address."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
