"""Structured devices, as in `resource.k8s.io/v1`."""

from tallyard.model.event import Event
from tallyard.model.values import Name, Value


class DeviceClass(Event, frozen=True, kw_only=True, tag="device_class"):
    name: Name


class DeviceSlice(Event, frozen=True, kw_only=True, tag="device_slice"):
    name: Name


class DeviceClaim(Value, frozen=True, kw_only=True):
    """A named set of device requests; claims that give the same name share its devices."""

    name: Name


class Allocation(Value, frozen=True, kw_only=True):
    """The devices given to one `DeviceClaim`."""

    name: Name
