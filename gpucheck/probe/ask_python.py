"""The child that describes the examined interpreter. It imports none of its packages. Python 3.8."""

from __future__ import annotations

import os
import sys
from importlib.util import MAGIC_NUMBER, cache_from_source, find_spec

from gpucheck.probe.asking import ask
from gpucheck.process.launcher import Channel


def _describe() -> dict[str, object]:
    return {
        "version": ".".join(map(str, sys.version_info[:3])),
        "executable": sys.executable,
        "variables": dict(os.environ),
        "prefix": sys.prefix,
        "search_path": sys.path,
        "bytecode": {
            "magic": MAGIC_NUMBER.hex(),
            "ending": cache_from_source("module.py").rpartition("module")[2],
            "prefix": sys.pycache_prefix,
        },
    }


def _module(name: str) -> str | None:
    """The file that importing `name` would run, or the folder of a package that has lost its __init__.py."""
    spec = find_spec(name)
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None


def main(channel: Channel, _: None) -> None:
    ask(channel, "torch", _module, "torch")
    triton = ask(channel, "triton", _module, "triton")
    ask(channel, "interpreter", _describe)

    from gpucheck.probe.ask_tools import ask_tools  # its imports needn't delay the facts above

    ask_tools(channel, triton)
