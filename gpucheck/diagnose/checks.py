"""Every check of a machine, each isolated from the others, and their findings worst first."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from gpucheck.core.results import Finding, Severity, SmokeResult
from gpucheck.core.snapshot import Snapshot
from gpucheck.diagnose import (
    binaries,
    build_targets,
    conflicts,
    driver,
    misplaced_files,
    pins,
    records,
    silent_settings,
    stack,
)
from gpucheck.diagnose.isolation import attempt, run_checks
from gpucheck.diagnose.spares import unless_spare
from gpucheck.evaluate.evaluator import Evaluator
from gpucheck.fixes.one_change import agreeing

Explainer = Callable[[str, Snapshot], Iterable[Finding]]  # the causes of an error message, likeliest first

# To add a check, add a line. Each judges the selected GPU; `runs.CHECKS` has those that read smoke tests.
CHECKS: list[Callable[[Snapshot], Iterable[Finding]]] = [
    driver.findings,
    *stack.CHECKS,
    binaries.findings,
    records.findings,
    misplaced_files.findings,
    build_targets.findings,
    pins.findings,
    conflicts.findings,
    silent_settings.findings,
]
_WORST_FIRST: tuple[Severity, ...] = ("error", "warning", "note")


def diagnose(
    snapshot: Snapshot,
    runs: Sequence[SmokeResult] = (),
    *,
    other_gpus: bool = False,
    explain: Explainer = lambda text, snapshot: (),
) -> tuple[Finding, ...]:
    """The findings, whose first fixes agree. `explain` gives the cause and the fixes of a run that failed."""
    found = _separate(snapshot, runs, other_gpus, explain)
    check = partial(_separate, runs=(), other_gpus=other_gpus, explain=explain)
    crashes: list[Finding] = []
    agreed = attempt("one change for all faults", lambda: agreeing(snapshot, found, check), found, crashes)
    return worst_first([*agreed, *crashes])


def _separate(
    snapshot: Snapshot, runs: Sequence[SmokeResult], other_gpus: bool, explain: Explainer
) -> tuple[Finding, ...]:
    found = _for_selected_gpu(snapshot, runs, explain)
    known = {finding.id for finding in found}
    _, *others = snapshot.one_of_each_kind(also={run.device for run in runs})
    for other in others if other_gpus else ():
        theirs = _for_selected_gpu(other, runs, explain)
        found += [_on_other_gpu(other, finding) for finding in theirs if finding.id not in known]
    return worst_first([unless_spare(snapshot, finding) for finding in found])


def worst_first(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=_gravity))


def _gravity(finding: Finding) -> int:
    return _WORST_FIRST.index(finding.severity)


def _for_selected_gpu(snapshot: Snapshot, runs: Sequence[SmokeResult], explain: Explainer) -> list[Finding]:
    predicted = list(run_checks(CHECKS, snapshot))
    index = snapshot.gpu.index if snapshot.gpu else None
    if not (runs := [run for run in runs if index is None or run.device == index]):
        return predicted
    from gpucheck.diagnose import culprits, evidence
    from gpucheck.diagnose import runs as from_runs
    from gpucheck.diagnose.subjects import Tested

    evaluator = Evaluator(snapshot, runs)
    found = attempt(
        "what the tests overrule", lambda: [_weighed(f, evaluator) for f in predicted], predicted, predicted
    )
    seen = run_checks(from_runs.CHECKS, Tested(snapshot, runs, explain))
    found = attempt("the experiments", lambda: culprits.with_culprits(found, snapshot, runs), found, found)
    return evidence.joined(found, seen)


def _weighed(finding: Finding, evaluator: Evaluator) -> Finding:
    """A fault is only a note where the verdict on its path rests on a test that passed."""
    if finding.severity == "note" or not finding.path:
        return finding
    verdict = evaluator.verdict(finding.path)
    if verdict.evidence != "ran" or verdict.status == "unsupported":
        return finding
    disagreement = "Yet torch computed on this GPU just now, and a run outranks a prediction."
    return replace(finding, severity="note", details=(*finding.details, disagreement))


def _on_other_gpu(snapshot: Snapshot, finding: Finding) -> Finding:
    """A display card that torch can't use doesn't make the machine unready, but wrong numbers do."""
    softened = finding.severity == "error" and finding.kind != "wrong-results"
    return replace(
        finding,
        title=f"GPU {snapshot.gpus[snapshot.device].index}: {finding.title}",
        severity="warning" if softened else finding.severity,
    )
