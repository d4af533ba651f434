"""Faults of everyday machines, each of which a plain `doctor` must name as its first finding."""

from __future__ import annotations

import os
import py_compile
import shlex
import shutil
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

from drills.damage import linked_copy
from drills.shell import PROGRAM, Shell, require
from gpucheck.core.report import Report

Staging = Callable[[Shell], Path | None]  # provokes the fault, and returns the Python if it made another


class Everyday(NamedTuple):
    stage: Staging
    program: str  # arguments of programs.py
    finding: str
    has_command: bool = True


def _typed(command: str, shell: Shell) -> None:
    shell.remember(command)


def _shadowing(variable: str, file: str, shell: Shell) -> None:
    """An empty module or library of that name comes first."""
    folder = shell.folder / "old"
    folder.mkdir(parents=True)
    place = shlex.quote(str(folder / file))
    made = shell.run(f"touch {place}" if file.endswith(".py") else f"cc -shared -x c /dev/null -o {place}")
    require(made.returncode == 0, f"could not make {file}")
    shell.remember(f"export {variable}={shlex.quote(str(folder))}${{{variable}:+:${variable}}}")


def _stray_module(shell: Shell) -> Path:
    python, site = linked_copy(shell.folder / "venv")
    stray = site / "torch/_inductor/kernel/of_an_older_torch.py"
    stray.write_text("from .mm_common import removed_long_ago\n", encoding="utf-8")
    return python


def _ptxas_without_permission(shell: Shell) -> Path:
    python, site = linked_copy(shell.folder / "venv")
    ptxas = site / "triton/backends/nvidia/bin/ptxas"
    original = ptxas.resolve()
    ptxas.unlink()
    shutil.copyfile(original, ptxas)
    return python


def _cut_short(file: str, shell: Shell) -> Path:
    python, site = linked_copy(shell.folder / "venv")
    text = (site / file).read_bytes()
    (site / file).unlink()
    (site / file).write_bytes(text[: len(text) // 100])
    return python


def _bytecode_cut_short(file: str, shell: Shell) -> Path:
    python, site = linked_copy(shell.folder / "venv")
    cached = Path(cache_from_source(str(site / file)))
    cached.unlink(missing_ok=True)
    py_compile.compile(str(site / file), doraise=True)
    os.truncate(cached, 4096)
    return python


def _uninstalled(patterns: list[str], shell: Shell) -> Path:
    python, site = linked_copy(shell.folder / "venv")
    for link in [each for pattern in patterns for each in site.glob(pattern)]:
        link.unlink()
    return python


def _broken_assembler(shell: Shell) -> None:
    folder = shlex.quote(str(shell.folder / "bin"))
    shell.run(f"mkdir -p {folder} && ln -s /bin/false {folder}/as")
    shell.remember(f"export PATH={folder}:$PATH")


def _long_temporary_folder(shell: Shell) -> None:
    folder = shell.folder / ("long" * 25)
    folder.mkdir(parents=True)
    shell.export({"TMPDIR": str(folder)})


def _damaged_cache(shell: Shell) -> None:
    shell.export({"TRITON_CACHE_DIR": str(shell.folder / "kept")})
    shell.run(f"{PROGRAM} triton_kernel && truncate -s 0 $TRITON_CACHE_DIR/*/*.json")


def everyday_faults(stubs: Path, *, drops_volta: bool) -> dict[str, Everyday]:
    """`stubs` is the toolkit's folder of that name, and `drops_volta` says that its nvcc refuses sm_70."""

    def typed(command: str) -> Staging:
        return partial(_typed, command)

    old_library = partial(_shadowing, "LD_LIBRARY_PATH", "libstdc++.so.6")
    old_module = partial(_shadowing, "PYTHONPATH", "typing_extensions.py")
    faults = {
        "device-order": Everyday(
            typed("export CUDA_DEVICE_ORDER=PCI_BUS"), "arithmetic", "device-order-invalid"
        ),
        "nccl-network": Everyday(typed("export NCCL_NET=nosuch"), "collective", "setting-nccl-net"),
        "address-space": Everyday(typed("ulimit -v 8000000"), "arithmetic", "driver-out-of-memory", False),
        "old-library": Everyday(old_library, "arithmetic", "setting-ld-library-path"),
        "old-module": Everyday(old_module, "arithmetic", "setting-pythonpath"),
        "stray-module": Everyday(_stray_module, "compiled", "torch-stray-files"),
        "ptxas-permission": Everyday(_ptxas_without_permission, "triton_kernel", "triton-not-executable"),
        "inductor-folder": Everyday(
            typed("export TORCHINDUCTOR_CACHE_DIR=/dev/null/x"), "compiled", "setting-torchinductor-cache-dir"
        ),
        "uncached-memory": Everyday(
            typed("export PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
            "graph",
            "setting-pytorch-no-cuda-memory-caching",
        ),
        "nvcc-flags": Everyday(
            typed("export NVCC_APPEND_FLAGS=--nosuch"), "extension", "setting-nvcc-append-flags"
        ),
        "cuda-home": Everyday(typed("export CUDA_HOME=/nosuch"), "extension", "setting-cuda-home"),
        "long-tmpdir": Everyday(_long_temporary_folder, "loading", "setting-tmpdir"),
        "broken-assembler": Everyday(_broken_assembler, "triton_kernel", "setting-path"),
        "file-size": Everyday(typed("ulimit -S -f 900"), "loading", "rlimit-fsize-limit"),
        "damaged-cache": Everyday(_damaged_cache, "triton_kernel", "setting-triton-cache-dir"),
        "cut-lowering": Everyday(
            partial(_cut_short, "torch/_inductor/lowering.py"), "compiled", "torch-changed", False
        ),
        "cut-bytecode": Everyday(
            partial(_bytecode_cut_short, "torch/_inductor/lowering.py"), "compiled", "torch-damaged-bytecode"
        ),
        "cut-sympy": Everyday(
            partial(_cut_short, "sympy/core/numbers.py"), "training", "sympy-changed", False
        ),
        "no-pillow": Everyday(
            partial(_uninstalled, ["PIL", "pillow-*"]),
            "importing torchvision",
            "pillow-unmet",
            False,
        ),
    }
    if (nvml := stubs / "libnvidia-ml.so").exists():
        preload = typed(f"export LD_PRELOAD={shlex.quote(str(nvml))}")
        faults["stub-nvml"] = Everyday(preload, "collective", "setting-ld-preload")
    if drops_volta:
        faults["arch-list"] = Everyday(
            typed("export TORCH_CUDA_ARCH_LIST=7.0"), "extension", "arch-list-refused"
        )
    return faults


def drill(fault: Everyday, shell: Shell) -> str:
    python = shlex.quote(str(fault.stage(shell) or sys.executable))
    program = f"{python} -m drills.programs {fault.program}"
    require(shell.run(program).returncode, "the fault did not occur")
    report = shell.ask(f"doctor --python {python}", Report)
    shell.note([report.summary, report.findings])
    require(report.readiness in ("not-ready", "partly"), f"the doctor says: {report.summary}")
    first = report.findings[0]
    require(first.id == fault.finding, f"the doctor gave {first.id}, not {fault.finding}")
    if fault.has_command:
        command = first.fixes[0].command or ""
        require(command, "its first fix has no command")
        shell.empty_caches()
        require(shell.run(f"{command} && {program}").returncode == 0, f"it still fails after: {command}")
    return report.summary
