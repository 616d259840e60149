from msgspec.structs import replace

from tallyard.kafka.connection import Connection
from tallyard.kubernetes.bridge.outbox import Outbox, is_from_a_bridge
from tallyard.model.events import NodeDown


def test_no_senders_event_passes_for_the_bridges_whatever_its_id():
    outbox = Outbox(Connection(), None)
    outbox.put(NodeDown(node="n1"))
    [own] = outbox._queue
    assert outbox.is_own(own) and is_from_a_bridge(own)
    posing = replace(own, sender="bob")
    assert not outbox.is_own(posing) and not is_from_a_bridge(posing)
