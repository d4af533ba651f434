"""The ways in which an environment differs from a clean install. Each is a lead, and most are harmless."""

from typing import Literal

from msgspec import Struct

How = Literal[
    "setting",  # `name` is a variable that the default tests don't exercise
    "set-at-start",  # `name` is one that a script or a hook sets as this Python starts
    "incomplete",  # `name` is a variable that is set with none of those that must go with it
    "config",  # `place` is a library's file of settings
    "limit",  # `name` is a resource, as in RLIMIT_NOFILE
    "no-account",  # the user's id has no name
    "unwritable",  # `place` is the folder, and `name` the variable that moves it
    "damaged-cache",  # `place` is an entry of the cache that the variable `name` moves
    "stale-lock",  # `place` is the file
    "toolkit",  # nvcc could not build an empty kernel
    "no-ninja",  # it could, but ninja is not on PATH
    "uninvited",  # an error involves `package`, which no GPU library requires
    "unmet",  # the distribution `name` requires other `versions` of `package`
    "missing",  # `name` is a file of `package`, under the folder `place`
    "changed",
    "forbidden",  # it may not be read or, being a program, run
    "damaged-bytecode",  # it is the cached form of a module, and is cut short
    "stray",  # it lies among the files of `package`, and no installer put it there
    "hidden",  # the module `name` is imported from `place`, and not from where it was installed
    "hidden-here",  # the same, for scripts in the working folder
    "unfinished",  # the search for these ran out of time
]

MOST_FILES = 20  # of one package, to report or to hash
OF_FILES: tuple[How, ...] = ("missing", "changed", "forbidden", "stray")


class Oddity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    how: How
    name: str = ""
    place: str = ""
    package: str | None = None
    version: str | None = None  # of `package`, if it is installed
    versions: str = ""
    is_from_index: bool = True  # not from conda, a repository or a file, where PyPI's may be a stranger's
    is_needed: bool = False  # an uninvited package that another requires, or that did not itself raise
    is_plug_in: bool = False  # one that has asked a GPU library to load it
    needs_torch: bool = False  # one whose next release may bring another torch
    modules: tuple[str, ...] = ()  # the import names of `package`
    concerns: tuple[str, ...] = ("torch", "triton")  # the packages, or tested libraries, that it could break
