"""Which groups are in use, and which pods are in them."""

from collections.abc import Hashable, Iterable

from tallyard.kubernetes.cluster import Cluster, Object, dig, name_of
from tallyard.kubernetes.index import Index
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.pods.peers import Group, budget_group, has_rules, rules_of
from tallyard.kubernetes.views import LabelSelector, Named, View, view
from tallyard.model.peers import MAX_GROUPS, Budget

BUDGET = "PodDisruptionBudget"

_Label = tuple[str, str]
_ANY_LABEL = ("", "")


class _BudgetSpec(View, frozen=True):
    selector: LabelSelector | None = None


class _BudgetStatus(View, frozen=True):
    disruptions_allowed: int = 0


class _Budget(Named, frozen=True):
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()

    def group(self) -> Group:
        namespace = self.metadata.namespace or "default"
        return budget_group(namespace, self.metadata.name, self.spec.selector)


def budget_event(found: Object, pool: str) -> Budget:
    """Raises Untranslatable."""
    seen = view(found, _Budget, BUDGET)
    allowed = min(max(seen.status.disruptions_allowed, 0), 2**31 - 1)
    return Budget(pool=pool, group=seen.group().name, revocations=allowed)


class Membership:
    """A pod is in a group only while some pod or budget names that group, so a cluster that has
    no such rule pays nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._named_by: dict[str, list[Group]] = {}
        self._users: Index[Group] = Index()
        self._by_label: dict[_Label, dict[Group, None]] = {}
        """Each group, under labels of which a member must have one."""
        self._keys: set[str] = set()
        self._pods: Index[Hashable] = Index()
        """By their labels of those keys."""

    def groups_of(self, pod: Object) -> tuple[str, ...]:
        if not self._by_label:
            return ()
        labels = (*(pod["metadata"].get("labels") or {}).items(), _ANY_LABEL)
        likely = (group for label in labels for group in self._by_label.get(label, ()))
        names = {group.name for group in likely if group.has(pod, self._cluster)}
        return tuple(sorted(names)[:MAX_GROUPS])

    def notice(self, kind: str, before: Object | None, after: Object | None) -> list[str]:
        """Call it after the cluster has changed. Returns the pods whose groups may have.

        Raises Untranslatable.
        """
        found = after or before or {}
        if (
            kind == "Namespace"
            and before
            and dig(before, "metadata", "labels") != dig(after, "metadata", "labels")
        ):
            pods = self._cluster.all("Pod") if self._by_label else []
            return [name_of(pod) for pod in pods if pod["metadata"]["namespace"] == name_of(found)]
        if kind == BUDGET:
            return self._use(
                f"{kind} {name_of(found)}", [view(after, _Budget, kind).group()] if after else []
            )
        if kind != "Pod":
            return []
        name, changed = name_of(found), []
        if self._keys:
            self._pods.move(name, self._labels(before), self._labels(after))
        if before is None or after is None:
            if has_rules(found):
                changed = self._use(
                    name, rules_of(view(after, Pod, kind)).groups() if after else []
                )
        elif self._by_label and self.groups_of(before) != self.groups_of(after):
            changed = [name]
        return changed

    def _use(self, user: str, groups: list[Group]) -> list[str]:
        before = self._named_by.pop(user, [])
        if groups:
            self._named_by[user] = groups
        fresh = [group for group in dict.fromkeys(groups) if group not in self._users]
        self._users.move(user, before, groups)
        changed: list[str] = []
        for group in dict.fromkeys(before):
            if group not in self._users:
                for label in _anchors(group):
                    del self._by_label[label][group]
                    if not self._by_label[label]:
                        del self._by_label[label]
                changed += self._likely_members(group)
        for group in fresh:
            for label in _anchors(group):
                self._by_label.setdefault(label, {})[group] = None
            changed += self._likely_members(group)
        return changed

    def _likely_members(self, group: Group) -> list[str]:
        names: list[str] = []
        for key, value in _anchors(group):
            if not key:
                return [
                    name_of(pod)
                    for pod in self._cluster.all("Pod")
                    if group.has(pod, self._cluster)
                ]
            if key not in self._keys:
                self._keys.add(key)
                for pod in self._cluster.all("Pod"):
                    self._pods.move(name_of(pod), (), self._labels(pod))
            names += self._pods[key, value]
        return names

    def _labels(self, pod: Object | None) -> Iterable[_Label]:
        labels = dig(pod, "metadata", "labels") or {}
        return [(key, labels[key]) for key in self._keys & labels.keys()]


def _anchors(group: Group) -> list[_Label]:
    if group.tests is None:
        return []
    part = next((p for test in group.tests for p in test.labels if p.operator == "In"), None)
    return [(part.key, value) for value in dict.fromkeys(part.values)] if part else [_ANY_LABEL]
