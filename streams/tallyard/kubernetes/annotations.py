"""The labels and annotations through which Kubernetes objects speak to Tallyard."""

import json
import logging
from typing import Any

from tallyard.kubernetes.cluster import Object
from tallyard.kubernetes.views import Metadata
from tallyard.model.values import excerpt

ROLE = "tallyard.io/role"
TIER = "tallyard.io/tier"
LINKS = "tallyard.io/links"
THROTTLEABLE = "tallyard.io/throttleable"
GANG = "tallyard.io/gang"
GANG_SIZE = "tallyard.io/gang-size"
GANG_SAME = "tallyard.io/gang-same"
GANG_GATHER = "tallyard.io/gang-gather"
DEVICES = "tallyard.io/devices"
TOPOLOGY = "tallyard.io/topology"

log = logging.getLogger("tallyard.kubernetes")


def claim_settings(metadata: Metadata) -> Object:
    """The fields of a claim that a pod's labels and annotations set. Raises ValueError."""
    said = metadata.labels | metadata.annotations
    namespace = metadata.namespace or "default"
    settings: Object = {
        "role": said.get(ROLE, namespace),
        "tier": _one_of(said, TIER, "firm", "lent", "scavenged"),
        "links": _one_of(said, LINKS, "prefer", "best"),
        "throttleable": _one_of(said, THROTTLEABLE, "true", "false") == "true",
    }
    if GANG in said or GANG_SIZE in said:
        size = said.get(GANG_SIZE, "")
        if not said.get(GANG) or not size.isdecimal() or len(size) > 9:
            raise ValueError(f"a gang needs both {GANG}, a name, and {GANG_SIZE}, a number")
        settings["gang"] = {
            "name": f"{namespace}/{said[GANG]}",
            "size": int(size),
            "same": said.get(GANG_SAME),
            "gather": said.get(GANG_GATHER, "").replace(",", " ").split(),
        }
    return settings


def json_map(metadata: Metadata, annotation: str) -> dict[str, Any]:
    """Empty, with a warning, if the annotation is not a JSON object."""
    try:
        found = json.loads(metadata.annotations.get(annotation, "{}"))
    except (ValueError, RecursionError):
        found = None
    if isinstance(found, dict):
        return found
    log.warning("%s: ignoring %s, which is not a JSON object", excerpt(metadata.name), annotation)
    return {}


def _one_of(said: dict[str, str], key: str, *valid: str) -> str | None:
    value = said.get(key)
    if value is not None and value not in valid:
        raise ValueError(f"{key} is {excerpt(value)}; give one of {', '.join(valid)}")
    return value
