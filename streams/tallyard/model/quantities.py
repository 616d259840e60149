"""Amounts as exact thousandths, read from JSON numbers and Kubernetes quantities."""

import re
from decimal import Decimal

from tallyard.model.values import excerpt

UNIT = 1000
MAX_AMOUNT = 2**52 * UNIT
"""4 Pi. In thousandths it fits the 64-bit rows of the kernels; pool-wide sums are Python ints."""
MAX_QUOTA = (2**63 - 1) * UNIT

_QUANTITY = re.compile(
    r"\+?(?=\.?\d)(\d{0,40})(?:\.(\d{0,40}))?(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}


def parse_amount(value: object, most: int = MAX_AMOUNT, scale: int = 1) -> int:
    """`value` times `scale` in thousandths, rounded up."""
    if type(value) is int and value >= 0:
        thousandths = value * scale * UNIT
    elif type(value) is float and 0 < value < 1e9 and (near := round(value * UNIT)) / UNIT == value:
        thousandths = near * scale
    else:
        thousandths = _parse_text(value, scale)
    if thousandths > most:
        raise ValueError(f"{excerpt(value)} is too large; the most is {most // UNIT}")
    return thousandths


def _parse_text(value: object, scale: int) -> int:
    readable = isinstance(value, str | float | Decimal)
    match = _QUANTITY.fullmatch(str(value).strip()) if readable else None
    if match is None:
        raise ValueError(
            f"{excerpt(value)} is not an amount; give a number that is not negative, "
            'or a quantity such as "500m" or "16Gi"'
        )
    whole, decimals, exponent, suffix = match.groups("")
    digits = int(whole + decimals) * scale << _POWERS_OF_TWO.get(suffix, 0)
    power = 3 - len(decimals) + int(exponent or _POWERS_OF_TEN.get(suffix, 0))
    return int(digits * 10**power if power >= 0 else -(-digits // 10**-power))


def as_number(thousandths: int) -> int | float | Decimal:
    """The amount in base units; a Decimal only where a float would lose a digit."""
    whole, rest = divmod(thousandths, UNIT)
    if not rest:
        return whole
    return thousandths / UNIT if whole < 10**12 else Decimal(f"{whole}.{rest:03}")
