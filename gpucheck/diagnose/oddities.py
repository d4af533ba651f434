"""Blaming a failed test on the oddity that its error points to."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gpucheck.core.oddities import How, Oddity
from gpucheck.core.results import Finding, Kind, SmokeResult
from gpucheck.core.snapshot import Package, Snapshot
from gpucheck.core.text import first_lines, listed
from gpucheck.diagnose.closeness import Closeness, closeness
from gpucheck.diagnose.subjects import Subject, Tested, subject_of
from gpucheck.fixes.for_oddities import fixes_for
from gpucheck.matrix.oddities import oddities_table

_MOST_DETAILS = 3
_WORDS: dict[How, str] = {
    "setting": "{name} is set",
    "limit": "The limit on {limit} is low{flag}",
    "no-account": "This user's id has no name",
    "unwritable": "{place} cannot be written to",
    "toolkit": "nvcc cannot build an empty kernel",
    "unmet": "{name} requires {package}{versions}, and {found}",
    "missing": "{name} of {package} is missing",
    "changed": "{name} is not the file that {package} installed",
    "damaged-bytecode": "Python's cached bytecode of {package} is damaged",
    "forbidden": "{name} of {package} has lost its permissions",
    "uninvited": "{package} {version} is imported unasked and fails",
    "set-at-start": "{name} is set by something that runs as this Python starts",
    "config": "{place} holds settings for {name}",
    "stray": "{name} is no part of this {package}",
    "hidden": "{place} hides the real {name}",
    "hidden-here": "Scripts in this folder get the wrong {name}",
    "incomplete": "{name} makes libraries look for a distributed job that isn't there",
    "damaged-cache": "The compilers' cache holds a damaged kernel",
    "stale-lock": "A killed build left a lock, which makes the next one hang",
    "no-ninja": "torch cannot build extensions as it runs, since ninja is not installed",
    "unfinished": "Not all of the installed files could be checked in time",
}
_KINDS: dict[str, Kind] = {
    "limit": "resource-limit",
    **dict.fromkeys(("setting", "set-at-start", "config"), "bad-setting"),
    "unwritable": "resource-limit",
}


def finding_id(oddity: Oddity) -> str:
    return f"{oddity.package or oddity.name}-{oddity.how}".lower().replace("_", "-")


def in_words(oddity: Oddity) -> str:
    fields = {name: getattr(oddity, name) for name in oddity.__struct_fields__}
    found = f"{oddity.version} is installed" if oddity.version else "it is not installed"
    limit = oddities_table().limits.get(oddity.name)
    of, flag = (limit.of, f" (ulimit {limit.flag})") if limit else (oddity.name, "")
    return _WORDS[oddity.how].format(**fields, found=found, limit=of, flag=flag)


def cause_of(tested: Tested, run: SmokeResult) -> Oddity | None:
    """The oddity that a run's error names or, if its message is no known one, passes through."""
    leads = run.oddities
    if run.imported:  # a library imports more than it declares, so another failure's lead may be named too
        theirs = (each for other in tested.runs for each in other.oddities if each.package)
        leads += tuple(each for each in theirs if closeness(each, run) >= Closeness.NAMED)
    if run.outcome == "not-run":  # a limit or a folder that stops our test stops the user's programs too
        leads = tuple(each for each in leads if each.how in ("limit", "unwritable"))
    if not leads or run.culprits or run.outcome == "timed-out":
        return None
    cause = max(leads, key=lambda each: closeness(each, run))
    if (how_close := closeness(cause, run)) >= Closeness.NAMED:
        return _root_of(cause, run)
    # Every failed build passes through torch, and the toolkit is the likelier cause.
    if how_close is Closeness.NONE or (run.test == "extension" and cause.package):
        return None
    is_known = any(each.severity == "error" for each in tested.explain(run.detail, tested.snapshot))
    return None if is_known else _root_of(cause, run)


def _root_of(cause: Oddity, run: SmokeResult) -> Oddity:
    """The pins of a package that is at a wrong version itself are not worth meeting."""
    its_own_last = sorted(run.oddities, key=lambda each: each.name == run.imported)
    wrong = {each.package: each for each in its_own_last if each.how == "unmet" and each.package != "torch"}
    while cause.how == "unmet" and cause.name in wrong:
        cause = wrong.pop(cause.name)
    return cause


def blamed(tested: Tested) -> Iterator[Finding]:
    """One finding for each package or setting, however many tests it fails."""
    cases: dict[str, list[tuple[Oddity, SmokeResult, Subject]]] = defaultdict(list)
    for run in tested.runs:
        if (cause := cause_of(tested, run)) and (subject := subject_of(run)):
            cases[finding_id(cause)].append((cause, run, subject))
    for id, failures in cases.items():
        cause, run, subject = max(failures, key=lambda each: closeness(each[0], each[1]))
        is_essential = any(each.is_essential or ran.outcome == "wrong-numbers" for _, ran, each in failures)
        broken = listed([*dict.fromkeys(each.name for _, _, each in failures)], _MOST_DETAILS)
        breaks = "breaks" if closeness(cause, run) >= Closeness.NAMED else "is probably what breaks"
        error = replace(run, detail=run.detail.partition("\n")[2]) if run.obstacle else run
        yield Finding(
            id=id,
            kind=_KINDS.get(
                cause.how, "cuda-library-mismatch" if _is_reported(tested.snapshot, cause) else "abi-mismatch"
            ),
            severity="error" if is_essential else "warning",
            title=f"{in_words(cause)}, which {breaks} {broken}",
            details=(subject.symptom(error),),
            fixes=fixes_for(tested.snapshot, cause, run.oddities),
            evidence="ran",
            package=subject.package if cause.package in (None, "torch") else cause.package,
            path=subject.path,
            fails_to=subject.fails_to(run) or "run",
        )


def next_in_line(tested: Tested) -> Iterator[Finding]:
    """The unmet requirements of a library whose import stopped at something else, so one fix mends all."""
    for run in tested.runs:
        cause = cause_of(tested, run)
        blamed_ones = ("torch", cause and cause.package)
        for each in run.oddities if run.outcome == "failed" else ():
            if each.how == "unmet" and each.name == run.imported and each.package not in blamed_ones:
                yield Finding(
                    id=finding_id(each),
                    kind="unsupported-combination",
                    severity="warning",
                    title=in_words(each),
                    details=("Its import failed on something else, and may fail on this next.",),
                    fixes=fixes_for(tested.snapshot, each),
                    evidence="ran",
                    package=run.imported,
                    fails_to="run",
                )


def _is_reported(snapshot: Snapshot, oddity: Oddity) -> bool:
    """By `records.py`, whose finding then takes this one in."""
    return any(
        each.file == oddity.name for each in snapshot.packages.get(oddity.package or "", Package()).altered
    )


def leads(run: SmokeResult) -> list[str]:
    """For a failure that nothing explains. Settings were already tried."""
    unusual = [in_words(each) for each in run.oddities if each.how not in ("setting", "toolkit")]
    return [f"Unusual here: {each}." for each in first_lines(unusual, _MOST_DETAILS)]
