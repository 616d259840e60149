"""Generated cases, answered by the real kube-scheduler and by Tallyard. Exits 1 if they differ."""

import argparse
import json
import sys
from collections import Counter

from load import kube_answers, kube_cases, kube_oracle


def compare(cases):
    """Counts of what was covered, and a line for each disagreement."""
    theirs, ours = kube_oracle.verdicts(cases), kube_answers.answers(cases)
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
            faults += kube_answers.allocation_faults(case, bind)
        differences += [f"{case['name']}: {fault}" for fault in faults]
        nodes = len(kube_answers.of_kind(case, "Node"))
        counts["cases with device claims"] += bool(case["pod"]["spec"]["resourceClaims"])
        counts["cases that kube-scheduler gave up"] += gave_up
        counts["cases with some nodes feasible and some not"] += 0 < len(verdict.feasible) < nodes
        counts["nodes"] += nodes
        counts["feasible nodes"] += len(verdict.feasible)
        counts["allocations checked"] += sum("allocations" in b for b in answer.binds.values())
    return counts, differences


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, metavar="N", help="print case N's objects, and exit")
    options = parser.parse_args()
    if options.show is not None:
        case = kube_cases.generate(options.seed, options.show)
        print(json.dumps({"kind": "List", "items": [*case["objects"], case["pod"]]}, indent=1))
        return
    counts, differences = compare(
        [kube_cases.generate(options.seed, n) for n in range(options.cases)]
    )
    for line in [*differences, *(f"{name}: {count}" for name, count in counts.items())]:
        print(line)
    print(f"disagreements: {len(differences)}")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
