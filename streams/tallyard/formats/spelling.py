"""Hints for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_COMPARED = 20_000


def suggestion(written: str, known: Iterable[str], closeness: float = 0.7) -> str | None:
    by_lower = {name.lower(): name for name in known}
    near = get_close_matches(written[:64].lower(), sorted(by_lower), 1, cutoff=closeness)
    return f"did you mean `{by_lower[near[0]]}`?" if near else None
