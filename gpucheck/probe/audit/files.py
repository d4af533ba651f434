"""Where the files of a distribution differ from its RECORD."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from gpucheck.core.oddities import MOST_FILES, How, Oddity
from gpucheck.matrix.oddities import oddities_table
from gpucheck.probe.audit.distributions import MODULE_ENDINGS, Distributions, is_idle
from gpucheck.probe.packages import Row

_INSTALLING_SECONDS = 60  # an installer may write a file this long after its RECORD
_READ_BY_ALL = 0o004


def odd_files(installed: Distributions, name: str) -> Iterator[Oddity]:
    if installed.record(name) and installed.is_a_wheel(name):
        for how, file in dict.fromkeys(islice(_differences(installed, name), MOST_FILES)):
            yield installed.oddity(how, name, file, str(installed.metadata[name].parent))


def _differences(installed: Distributions, name: str) -> Iterator[tuple[How, str]]:
    """Any other error of the disk's ends the search: it doesn't say that a file is gone."""
    site, rows, newer = str(installed.metadata[name].parent), installed.record(name), []
    installed_at = (installed.metadata[name] / "RECORD").stat().st_mtime + _INSTALLING_SECONDS
    for file, row in rows.items():
        try:
            found = os.stat(path := f"{site}/{file}")  # noqa: PTH116 - a Path costs as much as the call
        except (FileNotFoundError, NotADirectoryError):
            if not is_idle(file) and not _is_spare(site, row):
                yield "missing", file
            continue
        except PermissionError:
            closed = next(
                each for each in PurePosixPath(file).parents if os.access(Path(site, each), os.F_OK)
            )
            if not is_idle(file):
                yield "forbidden", str(closed)
            continue
        if row.size not in (None, found.st_size):
            if _is_code(file) and not (_is_often_shared(file) and installed.is_anothers(file, name)):
                yield "changed", file
        elif _is_forbidden(path, file, found.st_mode):
            yield "forbidden", file
        elif found.st_mtime > installed_at and row.digest.startswith("sha256=") and _is_code(file):
            newer.append(row)
    # Where many are newer, the whole folder was copied.
    for row in newer if len(newer) <= MOST_FILES else ():
        if row.digest.removeprefix("sha256=") not in _digests(Path(site, row.file)):
            yield "changed", row.file
    for file in _strays(installed, name, site):
        yield "stray", file


def _strays(installed: Distributions, name: str, site: str) -> Iterator[str]:
    rows = installed.record(name)
    for folder in sorted({file.rpartition("/")[0] for file in rows if file.endswith(".py")} - {""}):
        if installed.keepers.setdefault(f"{site}/{folder}", name) != name:
            continue
        try:
            files = [f"{folder}/{each}" for each in os.listdir(f"{site}/{folder}")]  # noqa: PTH208
        except OSError:
            continue
        for file in files:
            # A folder is imported in preference to the module that has replaced it.
            is_module = file.endswith(MODULE_ENDINGS) or (
                f"{file}.py" in rows and os.access(f"{site}/{file}/__init__.py", os.F_OK)
            )
            if is_module and file not in rows and not is_idle(file) and not installed.is_anothers(file, name):
                yield file


def _is_code(file: str) -> bool:
    return bool(re.search(oddities_table().code_files, file)) and not is_idle(file)


def _is_often_shared(file: str) -> bool:
    """Wheels that share a folder each bring its `__init__.py`, and some ship their build scripts."""
    return file.endswith("/__init__.py") or "/" not in file


def _is_spare(site: str, row: Row) -> bool:
    """Uninstalling one wheel takes the empty `__init__.py` of a shared folder, which imports without it."""
    folder, _, name = row.file.rpartition("/")
    return name == "__init__.py" and row.size == 0 and os.access(f"{site}/{folder}", os.F_OK)


def _is_forbidden(path: str, file: str, mode: int) -> bool:
    if "/bin/" in file and re.search(oddities_table().programs, file):
        return not os.access(path, os.X_OK)
    return not mode & _READ_BY_ALL and not os.access(path, os.R_OK)


def _digests(file: Path) -> tuple[str, str]:
    """As the standard has it, and as some wheels do."""
    found = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            found.update(block)
    return base64.urlsafe_b64encode(found.digest()).decode().rstrip("="), found.hexdigest()
