"""Two scheduler plug-ins. docs/plugins.md shows how to install them and switch them on."""

from tallyard.plugins import Attempt, NodeFacts, Plugin


class OneTenant(Plugin):
    """Claims under different top roles never share a node."""

    def filter(self, attempt: Attempt, node: NodeFacts) -> bool:
        return all(_tenant(other.role) == _tenant(attempt.claim.role) for other in node.claims)


class OneSocket(Plugin):
    """A claim's devices are all on one NUMA node. They are known only from `reserve` on."""

    def reserve(self, attempt: Attempt, node: NodeFacts) -> bool:
        attempt.state["sockets"] = {
            wiring.numa[device]
            for resource, wiring in node.spec.topology.items()
            if wiring.numa
            for device in attempt.devices.get(resource, ())
        }
        return len(attempt.state["sockets"]) <= 1

    def unreserve(self, attempt: Attempt) -> None:
        # With a default, since it may come twice, or with no `reserve` before it.
        attempt.state.pop("sockets", None)


def _tenant(role: str) -> str:
    return role.partition("/")[0]
