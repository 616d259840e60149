"""`tallyard import`: other systems' files as events, one a line."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from tallyard.errors import TallyardError
from tallyard.formats import traces
from tallyard.formats.events import DEFAULT_POOL
from tallyard.formats.job_logs.job import LoggedJob
from tallyard.formats.job_logs.nodes import described_nodes
from tallyard.formats.job_logs.sacct import read_sacct
from tallyard.formats.job_logs.swf import read_swf
from tallyard.formats.json_form import to_json
from tallyard.model.defaults import restore_defaults
from tallyard.model.events import InputEvent, NodeUp, SetPool
from tallyard.model.values import MAX_NAME_LENGTH

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Print events, one a line, for other systems' files. A file named - is standard input.",
)


def _check_pool(pool: str) -> str:
    if not 0 < len(pool) <= MAX_NAME_LENGTH or not pool.isprintable():
        raise typer.BadParameter(f"a pool's name has 1 to {MAX_NAME_LENGTH} printable characters")
    return pool


Pool = Annotated[str, typer.Option(help="The pool to put the events in.", callback=_check_pool)]
Fill = Annotated[bool, typer.Option("--fill", help="Leave out deletions, so the cluster fills.")]
RunTimes = Annotated[
    bool,
    typer.Option("--run-times", help="Give claims `run_ms`, for `simulate --closed-loop`."),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COUNT:TRES",
        help="The cluster's nodes, as in 16:cpu=128,mem=1T,gres/gpu=8. May be repeated.",
    ),
]
Compare = Annotated[
    bool,
    typer.Option("--compare", help="Run the jobs, and show their waits beside the recorded ones."),
]
Policy = Annotated[
    str | None, typer.Option(metavar="FILE", help="Roles and settings, in the YAML of `apply`.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")]


@app.command()
def openb(
    nodes: Annotated[str, typer.Argument(help="An openb_node_list CSV file.")],
    pods: Annotated[str, typer.Argument(help="An openb_pod_list CSV file.")],
    fill: Fill = False,
    run_times: RunTimes = False,
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Alibaba's GPU cluster trace of 2023."""
    cluster, jobs = traces.openb_nodes(nodes, pool), traces.openb_jobs(pods, pool)
    _print([*cluster, *traces.arrivals(jobs, fill=fill, run_times=run_times)])


@app.command("alibaba-dlrm", hidden=True)
@app.command()
def dlrm(
    trace: Annotated[str, typer.Argument(help="disaggregated_DLRM_trace.csv, or its .gz.")],
    nodes: Annotated[bool, typer.Option(help="Invent nodes: the trace lists none.")] = True,
    guarantees: Annotated[
        bool, typer.Option("--guarantees", help="Guarantee each service its peak number of GPUs.")
    ] = False,
    fill: Fill = False,
    run_times: RunTimes = False,
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Alibaba's trace of recommendation services, of 2025."""
    jobs = traces.dlrm_jobs(trace, pool)
    cluster = traces.dlrm_nodes(jobs, pool) if nodes else []
    roles = traces.peak_guarantees(jobs, pool) if guarantees else []
    _print([*roles, *cluster, *traces.arrivals(jobs, fill=fill, run_times=run_times)])


@app.command()
def kubernetes(
    files: Annotated[list[str], typer.Argument(help="Objects in JSON or YAML.")],
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Nodes, pods and structured devices, as kubectl prints them."""
    from tallyard.kubernetes.importing import import_files  # The other kinds need not load YAML.

    _print(import_files(files, pool))


@app.command()
def sacct(
    files: Annotated[list[str], typer.Argument(help="What sacct printed, with its header.")],
    nodes: Nodes = None,
    compare: Compare = False,
    policy: Policy = None,
    as_json: AsJson = False,
    pool: Pool = DEFAULT_POOL,
) -> None:
    """A Slurm cluster's past jobs."""
    cluster = described_nodes(nodes or (), pool)
    _use_log(read_sacct(files), cluster, compare, policy, as_json, pool)


@app.command()
def swf(
    file: Annotated[str, typer.Argument(help="A log in the Standard Workload Format.")],
    nodes: Nodes = None,
    compare: Compare = False,
    policy: Policy = None,
    as_json: AsJson = False,
    pool: Pool = DEFAULT_POOL,
) -> None:
    """A log of the Parallel Workloads Archive. Without --nodes, its machine is one large node."""
    jobs, processors = read_swf(file)
    cluster = described_nodes(nodes or ([f"1:cpu={processors}"] if processors else []), pool)
    _use_log(jobs, cluster, compare, policy, as_json, pool)


def _use_log(
    jobs: list[LoggedJob],
    nodes: list[NodeUp],
    compare: bool,
    policy: str | None,
    as_json: bool,
    pool: str,
) -> None:
    if not jobs:
        raise TallyardError("the log has no job that ran")
    if nodes and not any("memory" in node.resources.amounts for node in nodes):
        jobs = [job.without("memory") for job in jobs]
    opening = [*(_policy_events(policy, pool) if policy else ()), *nodes]
    if not compare:
        _print([*opening, *(claim for job in jobs for claim in job.claims(pool))])
        return
    if not nodes:
        raise TallyardError("--compare needs --nodes, as in 16:cpu=128,mem=1T,gres/gpu=8")
    # Printing events needs neither the engine nor its kernels.
    from tallyard.cli.output import print_json, progress
    from tallyard.cli.show.waits import show_waits
    from tallyard.simulation.logged_waits import compare_waits

    with progress("jobs", len(jobs)) as advance:
        found = compare_waits(jobs, opening, pool, advance)
    (print_json if as_json else show_waits)(found)


def _policy_events(path: str, pool: str) -> list[InputEvent]:
    from tallyard.cli.trial_options import trial_of, trials_in

    trial = trials_in(path, trial_of(None), pool)[pool]
    return [SetPool(pool=pool, **trial.settings), *trial.roles, *trial.windows]


def _print(events: Iterable[InputEvent]) -> None:
    for event in events:
        restore_defaults((event,))
        sys.stdout.buffer.write(to_json(event) + b"\n")
