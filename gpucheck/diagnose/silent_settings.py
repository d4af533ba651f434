"""Variables that change what a program computes, and fail no test."""

from collections.abc import Iterator

from gpucheck.core.actions import Unset
from gpucheck.core.results import Finding
from gpucheck.core.snapshot import Snapshot
from gpucheck.fixes.commands import fix
from gpucheck.matrix.settings import settings_table


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """They are notes, since images and users set them on purpose."""
    for name, about in settings_table().silent.items():
        is_felt = snapshot.sm and snapshot.sm >= about.least_sm and snapshot.version_of("torch")
        if is_felt and snapshot.host.variables.get(name) == about.value:
            yield Finding(
                id=f"{name}-set".lower().replace("_", "-"),
                kind="bad-setting",
                severity="note",
                title=f"{name} {about.effect}",
                fixes=(fix(snapshot, f"If you didn't mean that, unset {name}.", Unset(variable=name)),),
            )
