"""Oddities that break a user's program and none of our tests, which are small and have their own kernels."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpucheck.core.oddities import How, Oddity
from gpucheck.core.record_facts import LOADED_FILE
from gpucheck.core.results import Finding, Kind
from gpucheck.core.snapshot import Snapshot
from gpucheck.core.text import first_lines, listed
from gpucheck.diagnose.oddities import finding_id, in_words
from gpucheck.evaluate.dependencies import torchs_wheels
from gpucheck.fixes.for_oddities import fixes_for
from gpucheck.matrix.binary_table import table
from gpucheck.matrix.oddities import oddities_table

_MOST_DETAILS = 3
_ONE_FOR_ALL: dict[How, str] = {"damaged-cache": "cache-damaged", "stale-lock": "stale-build-lock"}  # its id
_USUAL_ON_CLUSTERS = ("toolkit", "config", "set-at-start")


def findings(snapshot: Snapshot, oddities: Sequence[Oddity], found: Sequence[Finding]) -> Iterator[Finding]:
    """Those that `found` doesn't report already."""
    ids = {each.id for each in found}
    hazards = [
        each
        for each in (*_lost_code(snapshot, oddities, found), *_others(snapshot, oddities))
        if each.id not in ids
    ]
    yield from hazards
    leads = [in_words(each) for each in oddities if each.concerns and each.how not in _USUAL_ON_CLUSTERS]
    if leads and all(each.severity == "note" for each in (*found, *hazards)):
        yield Finding(
            id="unusual",
            kind="not-compatibility",
            severity="note",
            title="This environment is unusual, in ways that broke none of the tests",
            details=tuple(first_lines(leads, _MOST_DETAILS)),
        )


def _lost_code(snapshot: Snapshot, oddities: Sequence[Oddity], found: Sequence[Finding]) -> Iterator[Finding]:
    """A test uses little of a package, so it can't vouch for one that has lost a module or a library."""
    judged = {each.package for each in found if each.severity != "note"} | torchs_wheels(snapshot).keys()
    for each in oddities:
        is_lost = each.how == "missing" and re.search(LOADED_FILE, each.name)
        if is_lost and each.package not in judged and not re.search(table().seldom_loaded, each.name):
            judged.add(each.package)
            detail = f"Whatever part of {each.package} uses that file fails, though none of our tests does."
            yield _warning(snapshot, each, detail)


def _others(snapshot: Snapshot, oddities: Sequence[Oddity]) -> Iterator[Finding]:
    def those(how: How) -> list[Oddity]:
        return [each for each in oddities if each.how == how]

    for how, id in _ONE_FOR_ALL.items():
        if alike := those(how):
            places = first_lines([each.place for each in alike], _MOST_DETAILS)
            fixes = fixes_for(snapshot, alike[0], alike)
            yield replace(_warning(snapshot, alike[0], *places), id=id, fixes=fixes)
    for each in {each.package: each for each in those("damaged-bytecode")}.values():
        detail = f"Importing the module of {each.name} fails."
        yield replace(_warning(snapshot, each, detail), fixes=fixes_for(snapshot, each, oddities))
    for each in those("hidden-here"):
        yield _warning(
            snapshot, each, f"Python finds {each.place} before the {each.package} that is installed."
        )
    for each in those("incomplete"):
        if others := oddities_table().companions.get(each.name):
            yield _warning(snapshot, each, f"A launcher also sets {listed(others)}.")
    for each in those("limit"):
        if (limit := oddities_table().limits.get(each.name)) and limit.is_harmful:
            detail = f"It is under {limit.least:,}. Our small tests stay within it, and a real job may not."
            yield _warning(snapshot, each, detail)
    for each in those("no-ninja"):
        yield replace(_note(snapshot, each, "ninja-missing", "missing-toolchain"), minor=True)
    for each in those("unfinished"):
        yield _note(snapshot, each, "audit-unfinished", "resource-limit")


def _note(snapshot: Snapshot, oddity: Oddity, id: str, kind: Kind) -> Finding:
    return Finding(
        id=id, kind=kind, severity="note", title=in_words(oddity), fixes=fixes_for(snapshot, oddity)
    )


def _warning(snapshot: Snapshot, oddity: Oddity, *details: str) -> Finding:
    stated = _note(snapshot, oddity, finding_id(oddity), "bad-setting")
    return replace(stated, severity="warning", details=details, evidence="binary", fails_to="run")
