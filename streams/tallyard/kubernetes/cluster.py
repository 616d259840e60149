"""The Kubernetes objects known so far, as the plain data that the API serves."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Object = dict[str, Any]
Key = tuple[str, str]
"""Namespace and name; the namespace is empty for kinds that have none."""

_Value = TypeVar("_Value")
_CLUSTER_WIDE = {
    "CSIDriver", "CSINode", "DeviceClass", "DeviceTaintRule", "Namespace", "Node",
    "PersistentVolume", "PriorityClass", "ResourceSlice", "RuntimeClass", "StorageClass",
}  # fmt: skip
_READ_OF_A_NODE = (
    ("metadata", "labels"), ("metadata", "annotations"), ("spec",), ("status", "allocatable"),
    ("status", "declaredFeatures"),
)  # fmt: skip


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


def is_heartbeat(before: Object | None, after: Object | None) -> bool:
    """Whether this is a change to a Node in nothing that scheduling reads."""
    if before is None or after is None or after["kind"] != "Node":
        return False
    return all(dig(before, *path) == dig(after, *path) for path in _READ_OF_A_NODE)


class Summary(Generic[_Value]):
    """A value worked out from all objects of one kind, and kept until one of them changes."""

    def __init__(self, kind: str, work_out: Callable[[list[Object]], _Value]) -> None:
        self.kind, self.work_out = kind, work_out


def summary(kind: str) -> Callable[[Callable[[list[Object]], _Value]], Summary[_Value]]:
    return lambda work_out: Summary(kind, work_out)


class Cluster:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self._objects: dict[str, dict[Key, Object]] = {}
        self._summaries: dict[str, dict[Summary[Any], Any]] = {}
        self._reads: dict[Hashable, Any] | None = None
        self.counted: frozenset[str] = frozenset()
        """Device resources that are too many to number, and go by another name."""
        self.unserved: set[str] = set()
        """Kinds of which the API server has none, as their CRD is missing."""
        self.confines_roles = False
        """Whether a namespace that lists no roles has only its own."""
        self.ignored_fields: frozenset[str] = frozenset()
        for found in objects:
            self.put(found)

    def put(self, found: Object) -> None:
        """Adds or replaces an object, which must have its `kind`."""
        kind, key = found["kind"], key_of(found)
        of_kind = self._objects.setdefault(kind, {})
        if kind in self._summaries and not is_heartbeat(of_kind.get(key), found):
            del self._summaries[kind]
        of_kind[key] = found

    def remove(self, found: Object) -> None:
        self._objects.get(found["kind"], {}).pop(key_of(found), None)
        self._summaries.pop(found["kind"], None)

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        if self._reads is not None:
            self._reads[kind, f"{namespace}/{name}" if namespace else name] = None
        return self._objects.get(kind, {}).get((namespace, name))

    def all(self, kind: str) -> list[Object]:
        """In order of namespace and name."""
        of_kind = self._objects.get(kind, {})
        return [of_kind[key] for key in sorted(of_kind)]

    def summary(self, which: Summary[_Value]) -> _Value:
        kept = self._summaries.setdefault(which.kind, {})
        if which not in kept:
            kept[which] = which.work_out(self.all(which.kind))
        value: _Value = kept[which]
        if self._reads is not None:
            self._reads[which] = value
        return value

    @contextmanager
    def recording(self) -> Iterator[dict[Hashable, Any]]:
        """Yields what is read meanwhile: objects as kind and name, summaries with their values."""
        self._reads = {}
        try:
            yield self._reads
        finally:
            self._reads = None
