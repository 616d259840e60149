"""An event of every type, each aimed at what is not its sender's."""

from tests.support.rounds import ack, claim, node, release

ONE = {"cpu": 1}


def trespasses(name, gang, framework, offer, role, own_role="*", job=None):
    """Of another's claim, gang, framework, offer, role and job; each is left out if None."""
    yield from _of_operators(name or "x", role)
    yield claim("new", ONE, role=role)
    yield claim("new", ONE, role=own_role, adopt={"node": "n1"})
    yield {"type": "subscribe", "framework": "new", "roles": [own_role, role]}
    if name:
        yield claim(name, ONE, role=own_role)
        yield from (release(name), ack(name), ack(name, False), ack(name, False, "bind"))
        yield {"type": "extend", "claim": name, "max_run_ms": 1}
        yield {"type": "regroup", "claim": name, "groups": []}
    if gang:
        yield claim("new", ONE, role=own_role, gang={"name": gang, "size": 2})
    if job:
        yield {"type": "cancel", "job": job}
        yield claim("new", ONE, role=own_role, job={"name": job})
    for kind in ("subscribe", "suppress", "revive", "unsubscribe") if framework else ():
        yield {"type": kind, "framework": framework, "roles": [own_role]}
    for whose in (framework, "new") if offer else ():
        answer = {"framework": whose, "offers": [offer]}
        yield answer | {"type": "decline"}
        yield answer | {"type": "accept", "claims": [{"claim": "new", "resources": ONE}]}
        yield answer | {"type": "accept", "claims": "unreadable"}


def _of_operators(name, role):
    yield from (node("n1", {"cpu": 1}), {"type": "tick"}, {"type": "pool", "grace_ms": 1})
    for kind in ("node_drain", "node_undrain", "node_down"):
        yield {"type": kind, "node": "n1"}
    yield {
        "type": "device_health",
        "node": "n1",
        "resource": "a/gpu",
        "device": 0,
        "healthy": False,
    }
    yield {"type": "usage", "node": "n1", "claims": {name: {"cpu": 99}}}
    yield {"type": "role", "role": role, "limit": {"cpu": 0}}
    yield {"type": "sender", "name": "mallory", "roles": [role], "admin": True}
    yield {"type": "window", "window": "w", "nodes": ["n1"], "from": 0, "evict": True}
    yield {"type": "budget", "group": "g"}
    yield {"type": "device_class", "name": "c"}
    yield {"type": "device_slice", "name": "s", "gone": True}
    yield {"type": "device_allocation", "allocation": {"name": "w"}, "gone": True}
