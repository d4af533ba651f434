"""Times `gpucheck explain` on a usual log against `import torch`, and on logs of 50 and 100 MB.

    python benchmarks/explain.py

Times are whole processes. CPU time is the steadier one on a busy machine. Peak memory needs Linux or macOS.
"""

from __future__ import annotations

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ERROR = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
UNFAMILIAR_ERROR = "RuntimeError: the warp-level sorter gave up on this card's architecture\n"
ENVIRONMENT = "PyTorch version: 2.6.0+cu124\nGPU 0: NVIDIA GeForce RTX 5090\nNvidia driver version: 570.86\n"
FRAME = '  File "/env/site-packages/torch/nn/modules/module.py", line 1751, in _call_impl\n    return f(x)\n'
EXPLAIN = [sys.executable, "-m", "gpucheck", "explain"]


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def run(command: list[str]) -> tuple[Cost, bytes]:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mb), output


def training_line(step: int) -> str:
    return f"INFO 05-02 08:12:{step % 60:02} [train.py:88] step {step} loss {random.random():.4f} GPU 0 ✓\n"


def distinct_line(step: int) -> str:
    return f"warning: cuda error in request {''.join(random.choices('ghijklmnopqrstuvwxyz', k=40))} failed\n"


def write_log(path: Path, line: Callable[[int], str], megabytes: int) -> None:
    """The error is in the middle, where only the excerpts can find it."""
    with path.open("w", encoding="utf-8") as log:
        log.write(ENVIRONMENT)
        for megabyte in range(megabytes):
            log.write(ERROR if megabyte == megabytes // 2 else "")
            log.write("".join(map(line, range(10**6 // len(line(10_000))))))


def usual_log(folder: Path) -> None:
    path = folder / "usual.log"
    path.write_text(ENVIRONMENT + "".join(map(training_line, range(100))) + FRAME * 40 + ERROR, "utf-8")
    longer = folder / "longer.log"
    longer.write_text(ENVIRONMENT + "".join(map(training_line, range(1000))) + FRAME * 400 + ERROR, "utf-8")
    unfamiliar = folder / "unfamiliar.log"
    unfamiliar.write_text(path.read_text("utf-8").replace(ERROR, UNFAMILIAR_ERROR), "utf-8")
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "explain": [*EXPLAIN, str(path)],
        "explain --json": [*EXPLAIN, str(path), "--json"],
        "ten times the log": [*EXPLAIN, str(longer)],
        "an unfamiliar message": [*EXPLAIN, str(unfamiliar)],
    }
    rounds = [{name: run(command)[0] for name, command in commands.items()} for _ in range(7)]
    cpu = {name: statistics.median(costs[name].cpu for costs in rounds) for name in commands}
    for name, seconds in cpu.items():
        print(f"{name:24} {seconds:5.2f} s CPU   {seconds / cpu['import torch']:.2f} of import torch")


def long_logs(folder: Path) -> None:
    shapes: dict[str, Callable[[int], str]] = {
        "training log": training_line,
        "one line": lambda step: training_line(step).rstrip(),
        "distinct lines": distinct_line,
    }
    for name, line in shapes.items():
        for megabytes in (50, 100):
            write_log(folder / "long.log", line, megabytes)
            cost, output = run([*EXPLAIN, str(folder / "long.log"), "--json"])
            found = [finding["id"] for finding in json.loads(output)["findings"]][:1]
            print(
                f"{name:16} {megabytes:4} MB {cost.cpu:5.2f} s CPU {cost.wall:5.2f} s wall "
                f"{cost.peak_mb:4.0f} MB peak   {found}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        usual_log(Path(scratch))
        long_logs(Path(scratch))
