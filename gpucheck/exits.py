"""The program's exit codes. Only a verdict exits with 0 or 1, since scripts act on those."""

from __future__ import annotations

import contextlib
import os
import sys

from gpucheck.errors import InputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO

OK, PROBLEM, BAD_INPUT, CANNOT_TELL = range(4)
BY_SIGNAL = 128  # plus the signal's number, as shells report it
_INTERRUPTED, _PIPE_CLOSED = BY_SIGNAL + 2, BY_SIGNAL + 13


def report(error: BaseException) -> int:
    """Say in one line why a command ended without its answer, and return the exit code."""
    if isinstance(error, KeyboardInterrupt):
        return _INTERRUPTED
    if isinstance(error, InputError):
        from gpucheck.views.console import clean

        _say(clean(str(error)))
        return BAD_INPUT
    _flush_or_drop(sys.stdout)
    if isinstance(error, BrokenPipeError):
        return _PIPE_CLOSED
    if isinstance(error, OSError | MemoryError):
        _say(f"no verdict, as the system refused: {str(error) or 'out of memory'}")
    elif os.environ.get("GPUCHECK_DEBUG"):
        raise error
    else:
        _say(f"no verdict, after an internal error: {_describe(error)}. Please report this.")
    return CANNOT_TELL


def _describe(error: BaseException) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    file = "/".join(frame.filename.split(os.sep)[-2:])  # noqa: PTH206
    return f"{error!r:.300} at {file}:{frame.lineno}"


def _flush_or_drop(stream: TextIO) -> None:
    """Python flushes again at exit, and would print that failure too."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_aside(line: str) -> None:
    """Print to standard error, whose being closed or full must not cost the answer."""
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr)
    _flush_or_drop(sys.stderr)


def _say(message: str) -> None:
    say_aside(f"gpucheck: {message}")
