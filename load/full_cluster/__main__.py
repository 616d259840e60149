"""CPU for each pod that starts on a full cluster with preemption, beside kube-scheduler's.

python -m load.full_cluster [--nodes 1000] [--waiting 2000] [--steps 600] [--rate 10]
"""

from contextlib import closing

from load.common.kafka import parser_for
from load.common.kubernetes import bridge, kube_scheduler, warm_worker
from load.full_cluster.clusters import ApiCluster, SimulatedCluster, populate
from load.full_cluster.workload import Script, running_pods
from load.results import at_most, report
from rigs.kubernetes.control_plane import ControlPlane

PHASES = ("burst", "churn")
PEER, WHOLE, ENGINE = "kube-scheduler", "worker and bridge", "simulate"
TARGETS = {f"{phase}: {WHOLE} / {PEER}": at_most(1 / 50) for phase in PHASES}


def play(cluster, running, given):
    """By phase: its counts, and the CPU seconds of each process."""
    print(f"Playing on {cluster.name}", flush=True)
    script = Script(cluster, running, given.seed, given.patience)
    return {"burst": script.burst(given.waiting), "churn": script.churn(given.steps, given.rate)}


def with_kube_scheduler(plane, running, given):
    plane.rewind()
    with kube_scheduler(plane) as process:
        return play(ApiCluster(PEER, plane, process, [process], {}), running, given)


def with_bridge(plane, running, given):
    plane.rewind()
    with (
        warm_worker(given.brokers) as (kafka, processes),
        # The Lease has to outlast the pause.
        bridge(plane, kafka, "--lease-seconds=600") as process,
    ):
        deciders, processes = [processes["worker"], process], processes | {"bridge": process}
        return play(ApiCluster(WHOLE, plane, process, deciders, processes), running, given)


def with_simulate(running, given):
    with closing(SimulatedCluster(given.nodes, running)) as cluster:
        return play(cluster, running, given)


def figures(phase, sides):
    found, costs = {}, {}
    for side, phases in sides.items():
        counts, cpu = phases[phase]
        costs[side] = {name: 1000 * s / counts["pods started"] for name, s in cpu.items()}
        found |= {f"{side}: {name}": figure for name, figure in counts.items()}
        found |= {f"{side}: CPU ms a start, {name}": ms for name, ms in costs[side].items()}
    theirs, ours = costs[PEER], costs[WHOLE]
    found[f"{ENGINE} / {PEER}"] = costs[ENGINE][ENGINE] / theirs[PEER]
    found[f"{WHOLE} / {PEER}"] = (ours["worker"] + ours["bridge"]) / theirs[PEER]
    found["all processes, with Tallyard / with kube-scheduler"] = sum(ours.values()) / sum(
        theirs.values()
    )
    return {f"{phase}: {name}": figure for name, figure in found.items()}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--waiting", type=int, default=2000, help="Pods in the burst.")
    parser.add_argument("--steps", type=int, default=600, help="Pods that end in the churn.")
    parser.add_argument("--rate", type=float, default=10, help="Steps a second.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=int, default=900, help="Seconds for a phase to settle.")
    parser.set_defaults(runs=1)
    given = parser.parse_args()
    running, runs = running_pods(given.nodes, given.seed), []
    with ControlPlane() as plane:
        populate(plane, given.nodes, running)
        for _ in range(given.runs):
            sides = {
                ENGINE: with_simulate(running, given),
                PEER: with_kube_scheduler(plane, running, given),
                WHOLE: with_bridge(plane, running, given),
            }
            runs.append(figures("burst", sides) | figures("churn", sides))
    report(runs, TARGETS)


if __name__ == "__main__":
    main()
