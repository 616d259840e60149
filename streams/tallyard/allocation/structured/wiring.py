from tallyard.allocation.structured.puzzle import Links
from tallyard.model.events import NodeUp
from tallyard.model.structured import DeviceSlice


def links_of(spec: NodeUp, slices: list[DeviceSlice]) -> Links | None:
    return None
