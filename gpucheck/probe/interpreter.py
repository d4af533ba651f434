"""What the examined Python says of itself. Its paths are real ones, which no report may hold."""

import re
from pathlib import Path

from msgspec import Struct, convert

from gpucheck.core.actions import CONDA_TOOLS
from gpucheck.core.errors import InputError
from gpucheck.probe.replies import Replies, probe_timeout


class BytecodeCache(Struct, frozen=True, kw_only=True):
    magic: str  # in hexadecimal
    ending: str  # as in .cpython-312.opt-1.pyc
    prefix: Path | None  # the tree that stands in for the __pycache__ folders


class Interpreter(Struct, frozen=True, kw_only=True):
    version: str
    # Not always what we started it as and with: pyenv's shims and clusters' wrapper scripts stand between.
    executable: str
    variables: dict[str, str]
    prefix: Path
    search_path: tuple[str, ...]
    bytecode: BytecodeCache | None = None
    torch: Path | None = None  # what `import torch` would run, wherever an editable install keeps it
    triton: Path | None = None

    @property
    def made_by_uv(self) -> bool:
        return "\nuv = " in "\n" + read_head(self.prefix / "pyvenv.cfg")

    @property
    def made_by_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()

    def find_conda(self) -> str | None:
        """The conda, mamba or micromamba that made this environment if it is still there, or else any."""
        import shutil  # slow to import, and only conda needs it

        used = re.findall(r"(?m)^# cmd: (\S+)", read_head(self.prefix / "conda-meta" / "history"))
        activated = [self.variables.get(name, "") for name in ("CONDA_EXE", "MAMBA_EXE")]
        roots = (self.prefix, self.prefix.parent.parent)  # of the base environment, and of one in its envs/
        beside = [str(root / tool) for root in roots for tool in ("bin/conda", "Scripts/conda.exe")]
        tools = (
            each for each in (*used, *activated, *beside, *CONDA_TOOLS) if Path(each).stem in CONDA_TOOLS
        )
        found = (shutil.which(tool, path=self.variables.get("PATH")) for tool in tools)
        return next((path for path in found if path and Path(path).is_absolute()), None)


def read_interpreter(python: str, replies: Replies) -> Interpreter:
    """Raises InputError if it doesn't answer, since every package would then seem to be missing."""
    replies.read(probe_timeout(), until="interpreter")
    described = replies.get("interpreter")
    if described is None:
        raise InputError(f"Cannot examine {python!r} as a Python 3.8 or newer: {replies.failure}")
    described["executable"] = described["executable"] or python
    return convert(replies.values | described, Interpreter, dec_hook=lambda _, path: Path(path))


def read_head(file: Path, limit: int = 16_384) -> str:
    """The start of a small file, or nothing if it can't be read."""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(limit)
    except OSError:
        return ""
