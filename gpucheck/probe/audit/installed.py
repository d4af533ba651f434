"""Oddities in the GPU libraries and in all that they require: pins, files, and modules that hide them."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from gpucheck.core.oddities import Oddity
from gpucheck.core.snapshot import Snapshot
from gpucheck.probe.audit.bytecode import damaged_bytecode
from gpucheck.probe.audit.distributions import Distributions
from gpucheck.probe.audit.files import odd_files
from gpucheck.probe.audit.supplies import unmet
from gpucheck.probe.interpreter import Interpreter

_RUN_AT_START = ("sitecustomize", "usercustomize")
_IN_FRAME = re.compile(r'-packages[/\\](\w{1,80})(?:[/\\][^"\n]{0,400}|\.py)", line')
_IN_MESSAGE = re.compile(r"(?:module|from) '(\w{1,80})")


class Installed:
    def __init__(self, snapshot: Snapshot, interpreter: Interpreter, libraries: Mapping[str, str]) -> None:
        """`libraries` has the import name of each GPU library."""
        self._snapshot, self._search_path, self._libraries = snapshot, interpreter.search_path, libraries
        self._all, self._interpreter = Distributions(interpreter, libraries), interpreter

    def oddities(self) -> Iterator[Oddity]:
        """The quickest to find come first."""
        for name in self._all.users:
            yield from unmet(self._snapshot, self._all, name)
        yield from self._hidden()
        with suppress(FileNotFoundError):  # the working folder may be gone
            yield from self._hidden_here()
        for name in self._all.users:
            yield from odd_files(self._all, name)
        for name in self._all.users:
            yield from damaged_bytecode(self._all, name, self._interpreter)

    def uninvited(self, error: str) -> Iterator[Oddity]:
        """The packages in an error that no GPU library requires, and what is odd in those."""
        raising = set(_IN_FRAME.findall(error))
        modules = raising | set(_IN_MESSAGE.findall(error))
        modules -= {module for name in self._all.users for module in self._all.modules(name)}
        for name in self._all.metadata if modules else ():
            if held := tuple(each for each in self._all.modules(name) if each in modules):
                yield from unmet(self._snapshot, self._all, name)
                yield from odd_files(self._all, name)
                yield replace(
                    self._all.oddity("uninvited", name),
                    is_needed=raising.isdisjoint(held)
                    or any(name in each for each in self._all.requires.values()),
                    is_plug_in=self._all.is_plug_in(name, self._libraries.values()),
                    needs_torch="torch" in self._all.needed_by(name),
                )

    def _hidden(self) -> Iterator[Oddity]:
        ahead = [*takewhile(lambda folder: not _is_standard_library(folder), self._search_path)]
        for module in sorted({*sys.stdlib_module_names, *_RUN_AT_START} & _names_in(ahead)):
            if place := _provider(module, ahead):
                yield Oddity(how="hidden", name=module, place=place)
        folders = [*map(Path, self._search_path)]
        for name in self._all.users:
            ahead = [*self._search_path[: folders.index(self._all.metadata[name].parent)]]
            for module in self._all.modules(name):  # an editable install lists none
                if place := _provider(module, ahead):
                    yield self._all.oddity("hidden", name, module, place)

    def _hidden_here(self) -> Iterator[Oddity]:
        here = Path.cwd()
        for name, module in self._libraries.items():
            is_installed = module in self._all.modules(name) and not here.samefile(
                self._all.metadata[name].parent
            )
            if is_installed and (place := _provider(module, [str(here)])):
                yield replace(self._all.oddity("hidden-here", name, module, place), concerns=())


def _is_standard_library(folder: str) -> bool:
    """Its archive comes first on the path, whether or not it exists. On Windows `DLLs` comes before `Lib`."""
    return bool(re.search(r"python\d+\w?\.zip$", folder)) or os.access(f"{folder}/os.py", os.F_OK)


def _names_in(folders: Collection[str]) -> set[str]:
    listed = (os.listdir(each) for each in folders if Path(each).is_dir())  # noqa: PTH208
    return {entry.partition(".")[0] for entries in listed for entry in entries}


def _provider(module: str, folders: list[str]) -> str | None:
    """The file or folder that an import would run. A folder with no `__init__.py` hides nothing."""
    spec = PathFinder.find_spec(module, folders)
    return spec.origin.removesuffix(f"{os.sep}__init__.py") if spec and spec.origin else None
