"""In the worker: the ways in which a test can end badly, and putting them into words."""

from __future__ import annotations

import importlib
import re
import traceback
from collections.abc import Sequence

from gpucheck.core.layout import PACKAGE_DIR, content_dir

_OUR_FOLDERS = (str(PACKAGE_DIR / "smoke"), str(content_dir("kernels")))
_EXCEPTIONS = _FRAMES = 3
_MESSAGE_LINES = 12


class WrongNumbers(Exception):
    """A result is wrong in a way that its measured error doesn't express."""


class Untested(Exception):
    """The test ran, but never reached the kernel that it is about."""


class Absent(Exception):
    """What the test is about is not part of this installation, and needn't be."""


class _BrokenImport(Exception):
    pass


def require_import(module: str) -> None:
    """Import a library before using it, so that a failure here is told from an API that has moved."""
    try:
        importlib.import_module(module)
    except Exception as error:
        raise _BrokenImport(f"import {module} failed: {describe(error)}") from None


def reply_for(error: BaseException, warnings: Sequence[object]) -> dict[str, object]:
    if isinstance(error, WrongNumbers):
        return {"wrong": str(error)}
    if isinstance(error, Untested):
        return {"untested": str(error)}
    if isinstance(error, Absent):
        return {"absent": str(error)}
    if isinstance(error, _BrokenImport):
        return {"failure": str(error), "in_import": True}
    if _is_misfit(error):
        return {"unfit": describe(error)}
    return {"failure": "\n".join([describe(error), *(f"UserWarning: {_shorten(str(w))}" for w in warnings)])}


def describe(error: BaseException) -> str:
    """Each exception in the chain with its innermost frames. A stated cause comes before its wrapper."""
    chain = [traceback.TracebackException.from_exception(error, lookup_lines=False)]
    while earlier := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(earlier)
    lines = []
    for link in sorted(chain, key=lambda each: each.__cause__ is not None)[:_EXCEPTIONS]:
        theirs = [frame for frame in link.stack if not frame.filename.startswith(("<", *_OUR_FOLDERS))]
        lines.append(_shorten("".join(link.format_exception_only())))
        lines += [
            f'  File "{each.filename}", line {each.lineno}, in {each.name}' for each in theirs[-_FRAMES:]
        ]
    return "\n".join([*lines, *_unreadable_bytecode(error)])


def _unreadable_bytecode(error: BaseException) -> list[str]:
    """Python's error for a damaged .pyc file doesn't name it."""
    frames = (frame for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__))
    reading = (each for each in frames if each.f_code.co_name == "_compile_bytecode")
    return [f"  while reading {each.f_locals.get('bytecode_path')}" for each in reading]


def _is_misfit(error: BaseException) -> bool:
    """Whether our own code named something that isn't there, or called it in a way that it doesn't take."""
    if not isinstance(error, (AttributeError, ImportError, TypeError)):
        return False
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "__getattr__"]
    return frames[-1].filename.startswith(_OUR_FOLDERS)


def _shorten(text: str) -> str:
    text = re.sub(r"\A(\S+:) *\n\s*", r"\1 ", text)  # a message that begins on its second line
    lines = [line for line in text.strip().splitlines() if line.strip()]
    half = _MESSAGE_LINES // 2
    return "\n".join(lines if len(lines) <= _MESSAGE_LINES else [*lines[:half], "...", *lines[-half:]])
