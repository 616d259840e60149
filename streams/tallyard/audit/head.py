"""A journal's head: the last hash of each pool, in the order of their names, with commas between.

Pools grow independently, so a single digest of them all could never be found again in a journal
that has grown. Each hash on its own can.
"""

import re
from collections.abc import Iterable, Mapping

from tallyard.errors import TallyardError
from tallyard.model.values import excerpt

LEAST_DIGITS = 16


def head_of(hashes: Mapping[str, str]) -> str:
    return ",".join(hashes[pool] for pool in sorted(hashes))


class Expected:
    """Hashes that must each be that of some round."""

    def __init__(self, heads: Iterable[str] = ()) -> None:
        parts = [part.strip().lower() for head in heads for part in head.split(",")]
        for part in parts:
            if not re.fullmatch(rf"[0-9a-f]{{{LEAST_DIGITS},64}}", part):
                raise TallyardError(
                    f"--expect: {excerpt(part)} is not a hash; give the head that an audit "
                    f"printed, with at least {LEAST_DIGITS} of the 64 digits of each hash"
                )
        self.missing = set(parts)
        self.found: dict[str, int] = {}
        """By pool, the last round that an expected hash vouches for."""
        self._lengths = sorted(set(map(len, parts)))

    def see(self, pool: str, seq: int, digest: str) -> None:
        for length in self._lengths:
            if digest[:length] in self.missing:
                self.missing.remove(digest[:length])
                self.found[pool] = max(seq, self.found.get(pool, 0))
