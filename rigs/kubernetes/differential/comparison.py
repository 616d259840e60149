"""Where the two schedulers' answers differ."""

from collections import Counter

from rigs.kubernetes.differential.allocations import allocation_faults
from rigs.kubernetes.differential.answers import answers, of_kind
from rigs.kubernetes.differential.oracle import verdicts


def compare(cases):
    """Counts of what was covered, and a line for each disagreement."""
    theirs, ours = verdicts(cases), answers(cases)
    counts, differences = Counter(cases=len(cases)), []
    for case in cases:
        verdict, answer = theirs[case["name"]], ours[case["name"]]
        gave_up = verdict.reason == "SchedulerError"
        faults = list(answer.rejects)
        # Unless the attempt was given up, each node's own trial must agree too.
        if answer.feasible != verdict.feasible or not (
            gave_up or [*answer.binds] == answer.feasible
        ):
            faults.append(f"kube-scheduler: {verdict}; Tallyard: {[*answer.binds]}, {answer.first}")
        for bind in answer.binds.values():
            faults += allocation_faults(case, bind)
        differences += [f"{case['name']}: {fault}" for fault in faults]
        nodes = len(of_kind(case, "Node"))
        is_split = 0 < len(verdict.feasible) < nodes
        for feature in case["features"]:
            counts[f"cases with {feature}"] += 1
            counts[f"cases with {feature}, and some nodes feasible and some not"] += is_split
        counts["cases that kube-scheduler gave up"] += gave_up
        counts["cases with some nodes feasible and some not"] += is_split
        counts["nodes"] += nodes
        counts["feasible nodes"] += len(verdict.feasible)
        counts["allocations checked"] += sum("allocations" in b for b in answer.binds.values())
    return counts, differences
