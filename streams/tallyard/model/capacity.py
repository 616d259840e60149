"""How much of a shared device's capacity a request consumes."""

from typing import Annotated

from msgspec import Meta

from tallyard.model.device_values import format_quantity, parse_quantity
from tallyard.model.values import Value

Quantity = Annotated[str, Meta(max_length=64)]


class Capacity(Value, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=96)]
    amount: Quantity

    def __post_init__(self) -> None:
        check_amount(self.amount)


class CapacityPolicy(Value, frozen=True, kw_only=True):
    """The amounts that a device gives out: one of `values`, or `min` plus whole steps."""

    default: Quantity | None = None
    values: Annotated[tuple[Quantity, ...], Meta(max_length=10)] = ()
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None

    def __post_init__(self) -> None:
        for amount in (self.default, self.min, self.max, self.step, *self.values):
            if amount is not None:
                check_amount(amount)
        if self.min is None and (self.max or self.step):
            raise ValueError("give `min` with `max` or `step`")
        if self.min is not None and self.values:
            raise ValueError("give `values` or `min`, not both")
        if self.step is not None and not parse_quantity(self.step):
            raise ValueError("step: give an amount above 0")

    def round_up(self, asked: str) -> str | None:
        """The least valid amount that covers what is asked, if there is one."""
        wanted = parse_quantity(asked)
        if self.values:
            enough = (each for each in self.values if parse_quantity(each) >= wanted)
            return min(enough, key=parse_quantity, default=None)
        if self.min is None:
            return asked
        least = parse_quantity(self.min)
        given = max(wanted, least)
        if self.step is not None:
            given += (least - given) % parse_quantity(self.step)
        if self.max is not None and given > parse_quantity(self.max):
            return None
        return asked if given == wanted else format_quantity(given)


def check_amount(amount: str) -> None:
    if parse_quantity(amount) < 0:
        raise ValueError(f"{amount} is below 0")
