"""The labels and annotations through which Kubernetes objects speak to Tallyard."""

import json
import logging
from typing import Any

from tallyard.kubernetes.cluster import Object
from tallyard.kubernetes.views import Metadata
from tallyard.model.values import excerpt

ROLE = "tallyard.io/role"
ROLES = "tallyard.io/roles"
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
    """A claim's tier, links and `throttleable`, as a pod sets them. Raises ValueError."""
    said = metadata.labels | metadata.annotations
    return {
        "tier": _one_of(said, TIER, "firm", "lent", "scavenged"),
        "links": _one_of(said, LINKS, "prefer", "best"),
        "throttleable": _one_of(said, THROTTLEABLE, "true", "false") == "true",
    }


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
