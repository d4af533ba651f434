"""How clearly the error of a failed run points to an oddity."""

import re
from collections.abc import Callable
from enum import IntEnum, auto

from gpucheck.core.oddities import OF_FILES, How, Oddity
from gpucheck.core.results import SmokeResult
from gpucheck.matrix.oddities import oddities_table


class Closeness(IntEnum):
    NONE = 0
    UNTRIED = auto()  # a setting that there was no time to take away
    THROUGH_ITS_HOLDER = auto()  # the error passes through the package whose requirement is unmet
    UNTESTABLE = auto()  # a setting that no experiment can take away
    THROUGH_ITS_PACKAGE = auto()
    NAMED = auto()  # from here on, the oddity is the cause and not just a likely one
    FILE_NAMED = auto()
    PLACE_NAMED = auto()


def closeness(oddity: Oddity, run: SmokeResult) -> Closeness:
    signs = _SIGNS.get(oddity.how, _of_a_place)(oddity, run)
    return max((each for each, is_seen in signs.items() if is_seen), default=Closeness.NONE)


_Signs = dict[Closeness, bool]


def _has(text: str, *words: str) -> bool:
    text, words = text.replace("\\", "/"), tuple(each.replace("\\", "/") for each in words if each)
    return any(re.search(rf"(?<![\w-]){re.escape(each)}(?![\w-])", text) for each in words)


def _of_a_file(oddity: Oddity, run: SmokeResult) -> _Signs:
    module = oddity.name.removesuffix("/__init__.py").partition(".")[0].split("/")
    # A loader or a compiler gives a file's bare name. That of a module is too common to tell.
    bare_name = "" if oddity.name.endswith(".py") else oddity.name.rpartition("/")[2]
    return {
        Closeness.FILE_NAMED: _has(run.detail, oddity.name, ".".join(module), bare_name),
        Closeness.THROUGH_ITS_PACKAGE: _has(run.detail, module[0]),
    }


def _of_a_requirement(oddity: Oddity, run: SmokeResult) -> _Signs:
    if oddity.package == "torch":
        return {}  # other checks know how to move torch
    names, message = (*oddity.modules, oddity.package or ""), re.sub(r"/\S*", "", run.gist)
    return {
        Closeness.NAMED: _has(message, *names),
        Closeness.THROUGH_ITS_PACKAGE: _has(run.detail, *names),
        Closeness.THROUGH_ITS_HOLDER: _has(run.detail, oddity.name.replace("-", "_")),
    }


def _of_a_limit(oddity: Oddity, run: SmokeResult) -> _Signs:
    limit = oddities_table().limits.get(oddity.name)
    return {Closeness.NAMED: bool(limit and re.search(limit.signs, run.detail))}


def _of_a_place(oddity: Oddity, run: SmokeResult) -> _Signs:
    return {
        Closeness.PLACE_NAMED: _has(run.detail, oddity.place),
        Closeness.THROUGH_ITS_PACKAGE: oddity.how == "hidden" and _has(run.detail, oddity.name),
    }


_SIGNS: dict[How, Callable[[Oddity, SmokeResult], _Signs]] = {
    **dict.fromkeys(OF_FILES, _of_a_file),
    "unmet": _of_a_requirement,
    "limit": _of_a_limit,
    "damaged-bytecode": lambda oddity, run: {Closeness.FILE_NAMED: _has(run.detail, oddity.name)},
    "uninvited": lambda oddity, run: {Closeness.THROUGH_ITS_PACKAGE: True},
    "config": lambda oddity, run: {Closeness.UNTESTABLE: True},
    "set-at-start": lambda oddity, run: {
        Closeness.NAMED: _has(run.detail, oddity.name),
        Closeness.UNTESTABLE: True,
    },
    "setting": lambda oddity, run: {Closeness.UNTRIED: run.experiment == "out-of-time"},
}
