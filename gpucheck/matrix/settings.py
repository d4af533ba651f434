"""The schema of `matrix/settings.toml`: which variables an experiment may take away."""

from functools import cache

from msgspec import Struct

from gpucheck.matrix import load


class ListVariable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    separators: str | None = None  # the usual one first; None for the system's own
    of_libraries: bool = False  # otherwise of packages, any of which a test may need
    programs: tuple[str, ...] = ()  # or of folders that hold these


class SilentVariable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    value: str
    least_sm: int
    effect: str
    unless: dict[str, str] = {}  # settings that overrule it


class SettingsTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    suspects: tuple[str, ...]
    kept: tuple[str, ...]
    kept_entries: tuple[str, ...]
    secrets: tuple[str, ...]
    caches: tuple[str, ...]
    seconds: float
    unasked_seconds: float
    trial_mib: int
    suspect_caches: dict[str, tuple[str, str]]
    lists: dict[str, ListVariable]
    silent: dict[str, SilentVariable]

    def lists_libraries(self, variable: str) -> bool:
        return variable in self.lists and self.lists[variable].of_libraries


@cache
def settings_table() -> SettingsTable:
    return load("settings", SettingsTable)
