"""Cached bytecode that is cut short, as a full disk leaves it. Python trusts its header, and then fails."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpucheck.core.oddities import Oddity
from gpucheck.core.versions import release
from gpucheck.matrix.oddities import oddities_table
from gpucheck.probe.audit.distributions import Distributions, is_idle

_HEADER = struct.Struct("<2x2sIII")  # the end of the magic number, flags, and the source's time and size
_SECTOR = 512
# marshal ends a code object with a bytes object, or with a reference to one. These match the file backwards.
_BYTES = re.compile(rb"(?s)(?=(\0...)[s\xf3])")
_REFERENCE = re.compile(rb"(?s)\0[\0-\x0f]..r")


def damaged_bytecode(installed: Distributions, name: str, python_version: str) -> Iterator[Oddity]:
    python = release(python_version)[:2]
    if python > release(oddities_table().bytecode.newest_python) or not installed.record(name):
        return
    site, ending = installed.metadata[name].parent, ".cpython-{}{}.pyc".format(*python)
    installed_at = (installed.metadata[name] / "RECORD").stat().st_mtime
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for source in (each for each in installed.record(name) if each.endswith(".py")):
        folder, slash, module = source.removesuffix(".py").rpartition("/")
        folders[f"{folder}{slash}__pycache__"][module + ending] = source
    for folder, sources in folders.items():
        with suppress(OSError), os.scandir(site / folder) as entries:
            for entry in (each for each in entries if each.name in sources):
                found, source = entry.stat(), sources[entry.name]
                # Reading them all is slow. An installer's own are whole, unless the disk gave out.
                is_suspect = found.st_mtime > installed_at or not found.st_size % _SECTOR
                if is_suspect and _is_damaged(entry.path, f"{site}/{source}") and not is_idle(source):
                    yield installed.oddity("damaged-bytecode", name, f"{folder}/{entry.name}", str(site))


def _is_damaged(cached: str, source: str) -> bool:
    with open(cached, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much as the call
        content = file.read()
    return not is_whole(content) and _is_trusted(content, Path(source))


def is_whole(content: bytes) -> bool:
    backwards = content[: _HEADER.size - 1 : -1]
    lengths = _BYTES.finditer(backwards)
    return bool(_REFERENCE.match(backwards)) or any(
        int.from_bytes(each[1], "big") == each.start() for each in lengths
    )


def _is_trusted(content: bytes, source: Path) -> bool:
    """Python compiles the source again if the header is short, or is for another version of it."""
    if len(content) < _HEADER.size or not source.is_file():
        return False
    magic, is_hashed, *stamp = _HEADER.unpack_from(content)
    found = source.stat()
    return magic == b"\r\n" and (bool(is_hashed) or stamp == [int(found.st_mtime) % 2**32, found.st_size])
