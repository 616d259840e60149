"""What every event has."""

from tallyard.model.values import Name, Time, Value


class Event(Value, frozen=True, kw_only=True, tag_field="type"):
    pool: Name = "default"
    time: Time | None = None
    id: Name | None = None
    sender: Name | None = None
