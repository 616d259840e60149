"""`tallyard import`: other systems' files as events, one a line."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from tallyard.formats import traces
from tallyard.formats.events import DEFAULT_POOL
from tallyard.formats.json_form import to_json
from tallyard.model.defaults import restore_defaults
from tallyard.model.events import InputEvent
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


Pool = Annotated[str, typer.Option(help="The events' pool.", callback=_check_pool)]
Fill = Annotated[bool, typer.Option("--fill", help="Leave out deletions, so the cluster fills.")]
RunTimes = Annotated[
    bool,
    typer.Option("--run-times", help="Give claims `run_ms`, for `simulate --closed-loop`."),
]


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
        bool, typer.Option("--guarantees", help="Guarantee each service its peak of GPUs.")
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


def _print(events: Iterable[InputEvent]) -> None:
    for event in events:
        restore_defaults((event,))
        sys.stdout.buffer.write(to_json(event) + b"\n")
