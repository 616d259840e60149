"""Pod affinity, anti-affinity and spreading as a claim's rules about groups.

Each selector of pods that a rule uses is a group, named by the selector's own spelling.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from tallyard.kubernetes.cluster import Cluster, Object, dig
from tallyard.kubernetes.pod_view import Pod, PodTerm, Spread
from tallyard.kubernetes.views import Expression, Labels, LabelSelector, Terms, all_match

BUDGET_PREFIX = "budget "
_LONGEST_NAME = 200

_Expressions = tuple[Expression, ...]


class PodMatch(NamedTuple):
    labels: _Expressions
    namespaces: tuple[str, ...]
    namespace_labels: _Expressions | None = None
    """Further namespaces."""

    def matches(self, pod: Object, cluster: Cluster) -> bool:
        namespace = pod["metadata"].get("namespace") or "default"
        if not all_match(self.labels, pod["metadata"].get("labels") or {}):
            return False
        if namespace in self.namespaces or self.namespace_labels is None:
            return namespace in self.namespaces
        labels = dig(cluster.get("Namespace", namespace), "metadata", "labels") or {}
        return all_match(self.namespace_labels, labels | {"kubernetes.io/metadata.name": namespace})

    def __str__(self) -> str:
        places = [*self.namespaces]
        if self.namespace_labels is not None:
            places.append(f"namespaces {_spelled(self.namespace_labels)}")
        return f"{_spelled(self.labels)} in {' or '.join(places)}"


class Group(NamedTuple):
    name: str
    tests: tuple[PodMatch, ...] | None
    """A member passes them all. With None, the group is empty."""
    with_terminating: bool = True

    def has(self, pod: Object, cluster: Cluster) -> bool:
        return (
            self.tests is not None
            and (self.with_terminating or not pod["metadata"].get("deletionTimestamp"))
            and all(test.matches(pod, cluster) for test in self.tests)
        )


class Rules(NamedTuple):
    near: list[tuple[Group, PodTerm]]
    apart: list[tuple[Group, PodTerm]]
    spread: list[tuple[Group, Spread]]

    def groups(self) -> list[Group]:
        return [group for rules in self for group, _ in rules]


def has_rules(pod: Object) -> bool:
    """A quick test, which most pods fail."""
    affinity = dig(pod, "spec", "affinity")
    rules = (dig(affinity, "podAffinity"), dig(affinity, "podAntiAffinity"))
    return any(rules) or bool(dig(pod, "spec", "topologySpreadConstraints"))


def rules_of(pod: Pod) -> Rules:
    near, apart = (
        pod.spec.affinity.pod_affinity.required,
        pod.spec.affinity.pod_anti_affinity.required,
    )
    spread = (
        s for s in pod.spec.topology_spread_constraints if s.when_unsatisfiable != "ScheduleAnyway"
    )
    # As in Kubernetes, one and the same pod must match all terms of an affinity.
    together = _group([_of_term(term, pod) for term in near]) if near else None
    return Rules(
        [(together, term) for term in near if together],
        [(_group([_of_term(term, pod)]), term) for term in apart],
        [(_spread_group(each, pod), each) for each in spread],
    )


def peer_fields(pod: Pod, among: list[Terms] | None = None) -> Object:
    """Of a claim. A bound pod keeps only its anti-affinity, which binds newcomers.

    `among` is the pod's own node affinity, if its claim's has more.
    """
    if not any(rules := rules_of(pod)):
        return {}
    fields: Object = {"apart": [{"group": g.name, "label": t.topology_key} for g, t in rules.apart]}
    if pod.spec.node_name:
        return fields
    if among is not None and pod.spec.node_selector:
        among = [*among, [LabelSelector(pod.spec.node_selector).to_json()]]
    fields["near"] = [{"group": g.name, "label": term.topology_key} for g, term in rules.near]
    fields["spread"] = [
        {
            "group": group.name,
            "label": each.topology_key,
            "max_skew": each.max_skew,
            "min_domains": each.min_domains,
            "among": [] if each.node_affinity_policy == "Ignore" else among,
            "tolerated_only": each.node_taints_policy == "Honor",
        }
        for group, each in rules.spread
    ]
    return fields


def budget_group(namespace: str, name: str, selector: LabelSelector | None) -> Group:
    """A pod that terminates has been taken off its budget already."""
    tests = None if selector is None else (PodMatch(selector.expressions(), (namespace,)),)
    return Group(f"{BUDGET_PREFIX}{namespace}/{name}", tests, with_terminating=False)


def _of_term(term: PodTerm, pod: Pod) -> PodMatch | None:
    if term.label_selector is None:
        return None
    labels = _with_own(
        term.label_selector, pod.metadata.labels, term.match_label_keys, term.mismatch_label_keys
    )
    if term.namespace_selector is None:
        return PodMatch(labels, tuple(sorted(set(term.namespaces))) or (pod.namespace,))
    return PodMatch(
        labels, tuple(sorted(set(term.namespaces))), term.namespace_selector.expressions()
    )


def _spread_group(spread: Spread, pod: Pod) -> Group:
    test = None
    if spread.label_selector is not None:
        # As in Kubernetes, a selector that says nothing counts nobody here.
        labels = _with_own(spread.label_selector, pod.metadata.labels, spread.match_label_keys)
        test = PodMatch(labels, (pod.namespace,)) if labels else None
    return _group([test], with_terminating=False)


def _with_own(
    selector: LabelSelector, own: Labels, same: Iterable[str], other: Iterable[str] = ()
) -> _Expressions:
    """The API server adds these too, to pods that have been through it."""
    added = [Expression(key, "In", (own[key],)) for key in same if key in own]
    added += [Expression(key, "NotIn", (own[key],)) for key in other if key in own]
    return tuple(dict.fromkeys((*selector.expressions(), *added)))


def _group(tests: list[PodMatch | None], with_terminating: bool = True) -> Group:
    found = tuple(dict.fromkeys(test for test in tests if test is not None))
    if None in tests:
        return Group("no pods", None)
    name = f"{'' if with_terminating else 'live '}pods {' and '.join(map(str, found))}"
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}...{blake2b(name.encode(), digest_size=8).hexdigest()}"
    return Group(name, found, with_terminating)


def _spelled(parts: _Expressions) -> str:
    """As `kubectl get -l` takes it."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    spelled = (
        f"{p.key}={p.values[0]}"
        if p.operator == "In" and len(p.values) == 1
        else forms.get(p.operator, "{}?{}").format(p.key, ",".join(p.values))
        for p in parts
    )
    return f"[{','.join(spelled)}]"
