"""Variables that change what a program computes, and fail no test."""

from collections.abc import Iterator

from gpucheck.core.actions import Unset
from gpucheck.core.results import Finding
from gpucheck.core.snapshot import Snapshot
from gpucheck.fixes.commands import fix
from gpucheck.matrix.settings import settings_table


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """They are notes, since images and users set them on purpose."""
    variables = snapshot.host.variables.items()
    for name, about in settings_table().silent.items() if snapshot.torch.accelerator == "cuda" else ():
        is_felt = (snapshot.sm or 0) >= about.least_sm and variables.isdisjoint(about.unless.items())
        if is_felt and (name, about.value) in variables:
            yield Finding(
                id=f"{name}-set".lower().replace("_", "-"),
                kind="bad-setting",
                severity="note",
                title=f"{name} {about.effect}",
                fixes=(fix(snapshot, f"If you didn't mean that, unset {name}.", Unset(variable=name)),),
            )
