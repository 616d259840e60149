"""Words that explanations share."""

from collections.abc import Iterable

from tallyard.formats.human import human_amount

MOST_NAMED = 4


def amount_of(resource: str, thousandths: int) -> str:
    return f"{human_amount(resource, thousandths)} {resource}"


def some(names: Iterable[str]) -> str:
    listed = list(names)
    rest = f" and {len(listed) - MOST_NAMED:,} more" if len(listed) > MOST_NAMED else ""
    return ", ".join(listed[:MOST_NAMED]) + rest
