"""Which release can decide an earlier engine's rounds again."""

from typing import NamedTuple


class Release(NamedTuple):
    version: str
    commit: str


ENGINES = {1: Release("0.1.0", "25d0d85e181f5f796cf357290a0c483f77188392")}
"""By `ENGINE_VERSION`, the last release that had it."""


def release_for(engine: int) -> str:
    if (found := ENGINES.get(engine)) is None:
        return "a later release of Tallyard"
    return f"Tallyard {found.version} (commit {found.commit[:7]})"
