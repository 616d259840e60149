"""The Kubernetes objects known so far, as the plain data that the API serves."""

from collections.abc import Iterable
from typing import Any

Object = dict[str, Any]
Key = tuple[str, str]
"""Namespace and name; the namespace is empty for kinds that have none."""

_CLUSTER_WIDE = {
    "DeviceClass", "Namespace", "Node", "PersistentVolume", "PriorityClass", "ResourceSlice",
    "RuntimeClass",
}  # fmt: skip


def key_of(found: Object, kind: str | None = None) -> Key:
    metadata = found["metadata"]
    is_wide = (kind or found["kind"]) in _CLUSTER_WIDE
    return "" if is_wide else metadata.get("namespace") or "default", metadata["name"]


def name_of(found: Object, kind: str | None = None) -> str:
    """`namespace/name`, or the bare name. A pod's claim has this name."""
    return "/".join(filter(None, key_of(found, kind)))


def dig(found: Any, *path: str) -> Any:
    """The value at a path of keys, or None."""
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def has_ended(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def repels(pod: Object) -> bool:
    rules = dig(pod, "spec", "affinity", "podAntiAffinity")
    return bool(dig(rules, "requiredDuringSchedulingIgnoredDuringExecution"))


class Cluster:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self._objects: dict[str, dict[Key, Object]] = {}
        self.repelling: dict[Key, Object] = {}
        """Running pods with a required anti-affinity, which binds other pods too."""
        self.counted: frozenset[str] = frozenset()
        """Device resources that are too many to number, and go by another name."""
        for found in objects:
            self.put(found)

    def put(self, found: Object) -> None:
        """Adds or replaces an object, which must have its `kind`."""
        self.remove(found)
        self._objects.setdefault(found["kind"], {})[key_of(found)] = found
        is_running = dig(found, "spec", "nodeName") and not has_ended(found)
        if found["kind"] == "Pod" and is_running and repels(found):
            self.repelling[key_of(found)] = found

    def remove(self, found: Object) -> None:
        self._objects.get(found["kind"], {}).pop(key_of(found), None)
        if found["kind"] == "Pod":
            self.repelling.pop(key_of(found), None)

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self._objects.get(kind, {}).get((namespace, name))

    def all(self, kind: str) -> list[Object]:
        """In order of namespace and name."""
        of_kind = self._objects.get(kind, {})
        return [of_kind[key] for key in sorted(of_kind)]

    def kinds(self) -> list[str]:
        return sorted(kind for kind, objects in self._objects.items() if objects)
