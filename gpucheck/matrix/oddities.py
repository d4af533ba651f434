"""The schema of `matrix/oddities.toml`: what makes an environment unusual."""

from functools import cache

from msgspec import Struct

from gpucheck.matrix import load


class Limit(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    flag: str  # of `ulimit`
    of: str
    least: int
    signs: str
    is_harmful: bool = False  # so low a limit stops a real job, even if our small tests pass


class Folder(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    usual: str
    concerns: tuple[str, ...]
    entries: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()


class OdditiesTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    tests: tuple[str, ...]
    patience: float
    ordinary_variables: tuple[str, ...]
    ordinary_values: dict[str, str]
    idle_files: str
    code_files: str
    programs: str
    cache_entry: str
    editions: tuple[tuple[str, ...], ...]
    narrow_variables: dict[str, tuple[str, ...]]
    unstated_needs: dict[str, tuple[str, ...]]
    companions: dict[str, tuple[str, ...]]
    configs: dict[str, str]
    newest_bytecode: str
    limits: dict[str, Limit]
    folders: dict[str, Folder]


@cache
def oddities_table() -> OdditiesTable:
    return load("oddities", OdditiesTable)
