"""The fix for each kind of oddity.

An oddity may come from a saved report, so a command touches only a file that the audit could have named.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from gpucheck.core.actions import Shell, Uninstall, Unset
from gpucheck.core.oddities import MOST_FILES, How, Oddity
from gpucheck.core.results import Fix
from gpucheck.core.snapshot import Package, Snapshot
from gpucheck.core.text import listed
from gpucheck.core.versions import release
from gpucheck.fixes.commands import fix
from gpucheck.fixes.for_files import MOVE_ASIDE, on_files
from gpucheck.fixes.installing import install_fix, repair_fix, with_steps
from gpucheck.matrix import wheels
from gpucheck.matrix.oddities import oddities_table

# Gets oddities of one kind and one package, with the one that is blamed first.
_Remedy = Callable[[Snapshot, Sequence[Oddity]], Iterator[Fix]]
_TORCHS_OWN = ("torch", *wheels.COMPANIONS)  # whose versions say where they came from


def fixes_for(snapshot: Snapshot, cause: Oddity, others: Sequence[Oddity] = ()) -> tuple[Fix, ...]:
    """They also mend those of the `others` that are like the `cause`."""
    if advice := _ADVICE.get(cause.how):
        return (Fix(advice.format(name=cause.name, place=cause.place)),)
    alike = (each for each in others if (each.how, each.package) == (cause.how, cause.package))
    remedy = _REMEDIES.get(cause.how)
    return tuple(remedy(snapshot, [*dict.fromkeys((cause, *alike))])) if remedy else ()


def _on_package_files(snapshot: Snapshot, text: str, command: str, alike: Sequence[Oddity]) -> Fix:
    is_in_site = all(each.place.endswith(("/site-packages", "/dist-packages")) for each in alike)
    files = [f"{each.place}/{each.name}" for each in alike]
    return on_files(snapshot, text, command, files) if is_in_site else Fix(text)


def _stray(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    text = f"Move it aside, unless you put it there. Reinstalling {alike[0].package} would leave it in place."
    yield _on_package_files(snapshot, text, MOVE_ASIDE, alike)


def _forbidden(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    yield _on_package_files(snapshot, "Give them back.", "chmod a+rx {0}", alike)


def _damaged_bytecode(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    files = alike[0].name + " and the others like it" * (len(alike) > 1)
    text = f"Delete {files}, which Python will compile again. If the disk is full, make room first."
    cached = [each for each in alike if re.fullmatch(r".+\.cpython-[^/]+\.pyc", each.name)]
    if len(cached) < MOST_FILES:
        yield _on_package_files(snapshot, text, "rm {0}", cached)
    else:  # the audit lists no more
        tops = dict.fromkeys(replace(each, name=each.name.partition("/")[0]) for each in cached)
        yield _on_package_files(snapshot, text, "find -H {0} -name '*.cpython-*.pyc' -delete", [*tops])


def _config(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    """A file under /etc is the administrator's, and serves every user."""
    own = [each.place for each in alike if each.place in oddities_table().configs and each.place[0] == "~"]
    yield on_files(snapshot, "Correct that file, or move it aside.", "mv {0} {0}.unused", own)


def _damaged_cache(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    """Nothing is deleted, since a folder of the user's may also be named by a hash."""
    text = "Move aside what is damaged. It is compiled again when it is needed."
    yield on_files(snapshot, text, "mv {0} {0}.damaged", _places_named(oddities_table().cache_entry, alike))


def _stale_lock(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    text = "If no build is running, here or on another node, delete it."
    yield on_files(snapshot, text, "rm {0}", _places_named("lock", alike))


def _places_named(pattern: str, alike: Sequence[Oddity]) -> list[str]:
    return [each.place for each in alike if re.fullmatch(pattern, PurePosixPath(each.place).name)]


def _reinstall(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    cause, package = alike[0], alike[0].package or ""
    text = f"Reinstall {package}, and nothing else."
    text += " That undoes any edit of yours to its files." * (cause.how == "changed")
    if cause.is_from_index or package in _TORCHS_OWN:
        known = replace(snapshot, packages={package: Package(version=cause.version)} | snapshot.packages)
        yield repair_fix(known, text, reinstall=[package])
    else:
        yield _by_hand(text, package)


def _unmet(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    cause, package = alike[0], alike[0].package or ""
    clauses = [clause for each in alike for clause in each.versions.split(",") if clause]
    floors = sorted((each for each in clauses if each.startswith(">=")), key=lambda each: release(each[2:]))
    wanted = ",".join(dict.fromkeys(each for each in clauses if each not in floors or each == floors[-1]))
    text = f"Install the {package} that {cause.name} requires."
    is_condas = snapshot.packages.get(package, Package()).installer == "conda"  # which `install_fix` sees to
    if cause.is_from_index or is_condas or package in _TORCHS_OWN:
        yield install_fix(snapshot, {package: wanted}, text)
    else:
        yield _by_hand(text, package)


def _uninvited(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    """The user may import it too, so removal comes first only for a plug-in."""
    cause, package = alike[0], alike[0].package or ""
    upgrade = Fix(f"Install a release of {package} that suits this environment.")
    removal = Fix(f"Remove {package}, unless you use it.")
    if cause.is_from_index:
        removal = with_steps(snapshot, removal.text, [Uninstall(packages=(package,))])
        if not cause.needs_torch:
            upgrade = install_fix(snapshot, {package: f">{cause.version}"}, upgrade.text)
    if cause.is_needed or package in snapshot.packages.keys() & {"triton", *_TORCHS_OWN}:
        yield upgrade
    else:
        yield from (removal, upgrade) if cause.is_plug_in else (upgrade, removal)


def _by_hand(text: str, package: str) -> Fix:
    return Fix(f"{text} Get {package} from where it came: PyPI may have another under that name.")


def _limit(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    if limit := oddities_table().limits.get(alike[0].name):
        text = "Raise it. If that changes nothing, raise it where your shell or job sets it."
        yield fix(snapshot, text, Shell(command=f"ulimit -S {limit.flag} hard", alters_shell=True))


def _setting(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    names = [each.name for each in alike]
    yield fix(snapshot, f"Unset {listed(names)}.", *(Unset(variable=name) for name in names))


def _incomplete(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    if (name := alike[0].name) in oddities_table().companions:
        yield fix(snapshot, f"Unset {name}, or start the job with torchrun.", Unset(variable=name))


def _no_ninja(snapshot: Snapshot, alike: Sequence[Oddity]) -> Iterator[Fix]:
    yield install_fix(snapshot, {"ninja": None}, "If a library needs that, install ninja.")


_ADVICE: dict[How, str] = {
    "set-at-start": "Take {name} out of the sitecustomize.py, .pth file or wrapper script that sets it.",
    "unwritable": "Point {name} at a folder that you can write to.",
    "hidden": "Rename {place}, or take its folder off Python's path.",
    "hidden-here": "Rename {place}, or run your script from another folder.",
    "unfinished": "`gpucheck doctor --full` runs the slow tests, whatever the files show.",
}
_REMEDIES: dict[How, _Remedy] = {
    "stray": _stray,
    "forbidden": _forbidden,
    "damaged-bytecode": _damaged_bytecode,
    "config": _config,
    "damaged-cache": _damaged_cache,
    "stale-lock": _stale_lock,
    "missing": _reinstall,
    "changed": _reinstall,
    "unmet": _unmet,
    "uninvited": _uninvited,
    "limit": _limit,
    "setting": _setting,
    "incomplete": _incomplete,
    "no-ninja": _no_ninja,
}
