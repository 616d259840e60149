"""Volcano's `minTaskMember`: how many pods of each task a PodGroup needs in order to start.

A gang starts with the first pods to arrive, whatever their task. So a pod that would take a place
that another task needs is held back until the group has started.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tallyard.kubernetes.cluster import Cluster, Object, dig, key_of, name_of
from tallyard.kubernetes.pods.gangs import VOLCANO, task_minimums, volcano_task_of
from tallyard.kubernetes.views import Named, Untranslatable, view
from tallyard.model.values import excerpt


class _Member(NamedTuple):
    group: str
    """As `namespace/name`."""
    task: str
    is_bound: bool


class TaskMinimums:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._members: dict[str, dict[str, _Member]] = {}
        """By group and pod, in order of arrival."""
        self._held: dict[str, set[str]] = {}

    def why_held(self, pod: Object) -> str | None:
        member = _member(pod) if self._held else None
        if member is None or name_of(pod) not in self._held.get(member.group, ()):
            return None
        group = excerpt(member.group.partition("/")[2])
        return f"PodGroup {group} must first start with the pods that spec.minTaskMember asks for"

    def notice(self, kind: str, before: Object | None, after: Object | None) -> list[str]:
        """Call it after the cluster has changed. Returns the pods that are newly held or let go."""
        if kind == VOLCANO:
            return self._review(name_of(after or before or {}))
        old, new = (_member(before), _member(after)) if kind == "Pod" else (None, None)
        if old == new:
            return []
        name = name_of(after or before or {})
        if old:
            self._members.get(old.group, {}).pop(name, None)
        if new:
            self._members.setdefault(new.group, {})[name] = new
        groups = dict.fromkeys(member.group for member in (old, new) if member)
        return [changed for group in groups for changed in self._review(group)]

    def _review(self, group: str) -> list[str]:
        before, held = self._held.pop(group, set()), self._to_hold(group)
        if held:
            self._held[group] = held
        if not self._members.get(group):
            self._members.pop(group, None)
        return sorted(before ^ held)

    def _to_hold(self, group: str) -> set[str]:
        namespace, _, name = group.partition("/")
        members, size = self._members.get(group, {}), 0
        minimums: dict[str, int] = {}
        with suppress(Untranslatable):  # Its pods wait, with that error.
            size, minimums = task_minimums(self._cluster.get(VOLCANO, name, namespace))
        # Volcano too ignores minimums that add up to more than `minMember`.
        spare = size - sum(minimums.values())
        if not minimums or spare < 0 or any(member.is_bound for member in members.values()):
            return set()
        seen: Counter[str] = Counter()
        beyond = []
        for pod, member in members.items():
            seen[member.task] += 1
            if seen[member.task] > minimums.get(member.task, 0):
                beyond.append(pod)
        return set(beyond[spare:])


def _member(pod: Object | None) -> _Member | None:
    if pod is None or dig(pod, "metadata", "deletionTimestamp"):
        return None
    if (named := volcano_task_of(view(pod, Named, "Pod").metadata)) is None:
        return None
    group, task = named
    return _Member(f"{key_of(pod)[0]}/{group}", task, bool(dig(pod, "spec", "nodeName")))
