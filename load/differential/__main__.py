"""Generated cases, answered by the real kube-scheduler and by Tallyard. Exits 1 if they differ."""

import argparse
import json
import sys

from rigs.kubernetes.control_plane import minor_version
from rigs.kubernetes.differential.cases import generate
from rigs.kubernetes.differential.comparison import compare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, metavar="N", help="print case N's objects, and exit")
    options = parser.parse_args()
    if options.show is not None:
        case = generate(options.seed, options.show, minor_version())
        print(json.dumps({"kind": "List", "items": [*case["objects"], case["pod"]]}, indent=1))
        return
    counts, differences = compare(
        [generate(options.seed, n, minor_version()) for n in range(options.cases)]
    )
    for line in [*differences, *(f"{name}: {count}" for name, count in sorted(counts.items()))]:
        print(line)
    print(f"disagreements: {len(differences)}")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
