"""Cached bytecode that is cut short, as a full disk leaves it. Python trusts its header, and then fails."""

import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpucheck.core.oddities import MOST_FILES, Oddity
from gpucheck.core.versions import release
from gpucheck.matrix.oddities import oddities_table
from gpucheck.probe.audit.distributions import Distributions, is_idle
from gpucheck.probe.interpreter import BytecodeCache, Interpreter

_HEADER = struct.Struct("<4sIII")  # the magic number, flags, and the source's time and size
_SECTOR = 512
# marshal ends a code object with a bytes object, or with a reference to one. These match the file backwards.
_BYTES = re.compile(rb"(?s)(?=(\0...)[s\xf3])")
_REFERENCE = re.compile(rb"(?s)\0[\0-\x0f]..r")


def damaged_bytecode(installed: Distributions, name: str, python: Interpreter) -> Iterator[Oddity]:
    """Each of the distribution's top folders gets its share, so that one fix covers them all."""
    is_known = release(python.version)[:2] <= release(oddities_table().newest_bytecode)
    if not (cache := python.bytecode) or not is_known or not installed.record(name):
        return
    site = installed.metadata[name].parent
    place = cache.prefix.joinpath(*site.parts[1:]) if cache.prefix else site
    installed_at = (installed.metadata[name] / "RECORD").stat().st_mtime
    counts: Counter[str] = Counter()
    for folder, sources in _cached_names(installed.record(name), cache).items():
        top = folder.partition("/")[0]
        with suppress(OSError), os.scandir(place / folder) as entries:
            for entry in (each for each in entries if each.name in sources and counts[top] < MOST_FILES):
                found, source = entry.stat(), sources[entry.name]
                # Reading them all is slow. An installer's own are whole, unless the disk gave out.
                is_suspect = found.st_mtime > installed_at or not found.st_size % _SECTOR
                if is_suspect and _is_damaged(entry.path, f"{site}/{source}", cache) and not is_idle(source):
                    counts[top] += 1
                    yield installed.oddity("damaged-bytecode", name, folder + entry.name, str(place))


def _cached_names(files: Iterable[str], cache: BytecodeCache) -> dict[str, dict[str, str]]:
    """By folder, the source of each file that Python would cache there."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for source in (each for each in files if each.endswith(".py")):
        folder, slash, module = source.removesuffix(".py").rpartition("/")
        folders[folder + slash + ("" if cache.prefix else "__pycache__/")][module + cache.ending] = source
    return folders


def _is_damaged(cached: str, source: str, cache: BytecodeCache) -> bool:
    with open(cached, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much as the call
        content = file.read()
    return not is_whole(content) and _is_trusted(content, Path(source), cache)


def is_whole(content: bytes) -> bool:
    backwards = content[: _HEADER.size - 1 : -1]
    lengths = _BYTES.finditer(backwards)
    return bool(_REFERENCE.match(backwards)) or any(
        int.from_bytes(each[1], "big") == each.start() for each in lengths
    )


def _is_trusted(content: bytes, source: Path, cache: BytecodeCache) -> bool:
    """Python compiles the source again if the header is short, or is for another Python or another source."""
    if len(content) < _HEADER.size or not source.is_file():
        return False
    magic, is_hashed, *stamp = _HEADER.unpack_from(content)
    found = source.stat()
    is_current = bool(is_hashed) or stamp == [int(found.st_mtime) % 2**32, found.st_size]
    return bool(magic.hex() == cache.magic and is_current)
