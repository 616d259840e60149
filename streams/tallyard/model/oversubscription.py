"""The pool setting `oversubscription`."""

from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr

from tallyard.model.resources import NOTHING, Resources, is_device_name, refuse_reservations
from tallyard.model.values import MAX_DURATION_MS, Duration, Name, Text, Value

MAX_ESTIMATED = 8
LEAST_VIOLATION_RATE = 0.0001


class Oversubscription(Value, frozen=True, kw_only=True, rename={"source": "from"}):
    estimator: Name = "none"
    resources: dict[str, Any] | str | tuple[Name, ...] | None = None
    source: Literal["throttleable", "all"] = "throttleable"
    """Whose idle resources are estimated: `throttleable` claims, or `all`."""
    violation_rate: float = 0.01
    """How often use may pass the predicted peak within the horizon."""
    horizon_ms: Annotated[int, Meta(ge=1000, le=MAX_DURATION_MS)] = 3_600_000
    """How far ahead the peak is predicted."""
    cpu_pressure: int | float = 0.9
    """The part of a node's CPU above which claims are throttled."""
    memory_pressure: int | float = 0.9
    """The part of a node's memory above which scavenged claims are revoked."""
    calm_ms: Duration = 30_000
    """How long there must have been room before caps are raised or lifted."""
    starved_ms: Duration = 600_000
    """How long a scavenged claim may stay throttled to nothing before it is revoked."""
    controller: Name = "pressure"
    """The QoS controller: `pressure`, or one that another package supplies."""
    options: dict[Name, Text] = field(default_factory=dict)
    """For an estimator or controller of another package."""

    def __post_init__(self) -> None:
        for name in ("cpu_pressure", "memory_pressure"):
            if not 0 < getattr(self, name) <= 1:
                raise ValueError(f"{name}: give a part of the node, above 0 and at most 1")
        if not LEAST_VIOLATION_RATE <= self.violation_rate <= 0.5:
            raise ValueError(f"violation_rate: give a number from {LEAST_VIOLATION_RATE} to 0.5")
        if self.estimates:
            self._check_names()
        elif isinstance(self.resources, dict | str):
            self._respell_amounts()
        elif self.estimator == "fixed":
            raise ValueError('resources: `fixed` needs each node\'s supply, such as {"cpu": 2}')

    @property
    def estimates(self) -> bool:
        """Whether supply comes from measured use."""
        return self.estimator not in ("none", "fixed")

    def fixed_supply(self) -> Resources:
        """What every node has to scavenge whatever its use."""
        if self.estimator != "fixed":
            return NOTHING
        given = Resources.parse(self.resources)
        return Resources.of(
            {name: amount for name, amount in given.items if _is_scavengeable(name)}
        )

    def covered(self) -> tuple[str, ...]:
        """The resources that a scavenged claim takes from scavenged supply."""
        if not self.estimates:
            return tuple(self.fixed_supply().amounts)
        return tuple(filter(_is_scavengeable, dict.fromkeys(self.resources or ("cpu",))))

    def _check_names(self) -> None:
        names = ("cpu",) if self.resources is None else self.resources
        if not isinstance(names, tuple) or not 0 < len(names) <= MAX_ESTIMATED:
            raise ValueError(
                f'resources: list 1 to {MAX_ESTIMATED} names, such as ["cpu"]; '
                "only the estimator `fixed` takes amounts"
            )

    def _respell_amounts(self) -> None:
        """One spelling, so that equal settings are equal whichever format they came in."""
        try:
            amounts = Resources.parse(self.resources)
        except ValueError as error:
            raise ValueError(f"resources: {error}") from None
        refuse_reservations(amounts, "resources")
        force_setattr(self, "resources", dict(amounts.to_json()))


def _is_scavengeable(name: str) -> bool:
    return name != "ports" and not is_device_name(name)


def limit_of(capacity: int, pressure: float) -> int:
    numerator, denominator = _ratio(pressure)
    return capacity * numerator // denominator


@cache
def _ratio(written: float) -> tuple[int, int]:
    return Fraction(str(written)).as_integer_ratio()
