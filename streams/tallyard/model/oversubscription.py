"""The pool setting `oversubscription`."""

from typing import Any

from tallyard.model.resources import NOTHING, Resources, is_device_name
from tallyard.model.values import Name, Value


class Oversubscription(Value, frozen=True, kw_only=True):
    estimator: Name = "none"
    resources: dict[str, Any] | str | tuple[Name, ...] | None = None

    def fixed_supply(self) -> Resources:
        """What every node has to scavenge whatever its use."""
        return Resources.parse(self.resources or {}) if self.estimator == "fixed" else NOTHING

    def covered(self) -> tuple[str, ...]:
        """The resources that a scavenged claim takes from scavenged supply."""
        if self.estimator in ("none", "fixed"):
            names = tuple(self.fixed_supply().amounts)
        else:
            names = tuple(self.resources or ("cpu",))
        return tuple(name for name in names if not is_device_name(name))
