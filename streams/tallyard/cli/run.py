"""`tallyard run`"""

import asyncio
import getpass
import os
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.remarks import say
from tallyard.client import Client
from tallyard.formats.human import human_end
from tallyard.jobs import options
from tallyard.jobs.asking import ANSWER_S, NO_ANSWER
from tallyard.jobs.output import Output
from tallyard.jobs.request import JobRequest, device_resource, new_name
from tallyard.jobs.story import exit_status
from tallyard.jobs.submitting import Submission, submitted
from tallyard.jobs.watching import watch
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.reader import TopicMissing
from tallyard.model.jobs import DEFAULT_RESTARTS
from tallyard.model.values import MAX_GANG_SIZE, Tier

app = typer.Typer(add_completion=False)

_INTERRUPTED = 130
Several = list[str] | None


def _option(text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=text, **more)


@app.command(context_settings={"allow_interspersed_args": False})
@with_connection
def run(
    kafka: Connection,
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- PROGRAM [ARGUMENT]...", help="What to run. No shell reads it."),
    ],
    gpus: Annotated[float, _option("Devices on each node; 0.5 shares one.", min=0)] = 0,
    cpus: Annotated[float, _option("Cores on each node.", min=0)] = 1,
    memory: Annotated[str | None, _option("Memory on each node, as in 16G.")] = None,
    nodes: Annotated[
        int, _option("How many nodes; the program runs once on each.", min=1, max=MAX_GANG_SIZE)
    ] = 1,
    time: Annotated[str | None, _option("The time limit, as in 2h or 1-12:00:00.")] = None,
    wait: Annotated[
        bool, _option("Show its output, and exit with its status. Ctrl-C cancels it.", "--wait")
    ] = False,
    name: Annotated[
        str | None, _option("The job's name. Default: made from the program's.")
    ] = None,
    pool: Annotated[str, _option("The pool to run it in.")] = "default",
    role: Annotated[str, _option("The role to charge.")] = "*",
    priority: Annotated[int, _option("Within a role, higher goes first.")] = 0,
    tier: Annotated[
        Tier | None, _option("A lent job may borrow idle resources, and may be preempted.")
    ] = None,
    selector: Annotated[
        Several, _option("Only nodes with LABEL=VALUE[,VALUE]; may be repeated.")
    ] = None,
    tolerate: Annotated[
        Several, _option("Tolerate a taint, as KEY[=VALUE]; may be repeated.")
    ] = None,
    device: Annotated[
        str | None, _option("The resource that --gpus counts. Default: the pool's.")
    ] = None,
    port_count: Annotated[int, _option("Free ports to allocate on each node.", min=0)] = 0,
    env: Annotated[
        Several, _option("Pass NAME[=VALUE]; may be repeated. The journal keeps it for ever.")
    ] = None,
    all_env: Annotated[
        bool, _option("Pass every variable; the journal keeps them for ever.", "--all-env")
    ] = False,
    chdir: Annotated[
        Path | None, _option("The working directory. Default: the current one.")
    ] = None,
    output: Annotated[Path | None, _option("The directory for NAME.out and NAME.err.")] = None,
    no_tails: Annotated[
        bool, _option("Keep the end of its output out of the journal.", "--no-tails")
    ] = False,
    array: Annotated[
        str | None, _option("Run a task for each index: 0-99, or 0-99%4 for four at a time.")
    ] = None,
    after: Annotated[
        Several, _option("Start only after this job has succeeded; may be repeated.")
    ] = None,
    max_restarts: Annotated[
        int, _option("How often it may be requeued after a revocation.", min=0)
    ] = DEFAULT_RESTARTS,
) -> None:
    """Submit a job, and print its name."""
    labels = options.read_selector(selector or ())
    indexes, cap = options.read_array(array) if array is not None else (None, None)
    resources: dict[str, object] = {"cpu": cpus}
    if memory is not None:
        resources["memory"] = options.read_memory(memory)
    claim = {
        "pool": pool,
        "command": options.read_command(command),
        "resources": resources,
        "role": role,
        "priority": priority,
        "tier": tier,
        "selector": labels or None,
        "tolerations": list(map(options.read_toleration, tolerate or ())),
        "port_count": max(port_count, int(nodes > 1)),
        "max_run_ms": None if time is None else options.read_time(time),
        "user": _user(),
    }
    directory = os.path.abspath(chdir or ".")
    job = {
        "max_running": cap,
        "after": after or [],
        "max_restarts": max_restarts,
        "directory": directory,
        "output": output and os.path.abspath(output),
        "env": options.read_environment(env or (), all_env),
        "tails": not no_tails,
    }
    name = new_name(command) if name is None else options.read_name(name)
    for doubt in options.doubts(command[0], directory):
        say(doubt)
    if gpus:
        resources[device or asyncio.run(_find_device(kafka, pool, labels))] = gpus
    request = JobRequest(name, claim, job, nodes, indexes)
    raise typer.Exit(asyncio.run(_submit(kafka, request, wait)))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


async def _find_device(kafka: Connection, pool: str, selector: dict[str, list[str]]) -> str:
    try:
        ledger = (await current_ledgers(kafka, pool)).get(pool)
    except TopicMissing:
        ledger = None
    return device_resource(ledger, selector)


async def _submit(kafka: Connection, request: JobRequest, wait: bool) -> int:
    claims = request.claims()
    async with Client(kafka) as client, submitted(client, claims) as submission:
        interrupted = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
        work = asyncio.ensure_future(_follow(submission, wait))
        try:
            if await _is_interrupted(work, interrupted):
                await submission.cancel()
                say(f"cancelling {request.name}" + "; Ctrl-C again stops waiting" * wait)
                if wait:
                    await _is_interrupted(work, interrupted)
                return _INTERRUPTED
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)


async def _is_interrupted(work: asyncio.Future[Any], interrupted: asyncio.Event) -> bool:
    signalled = asyncio.ensure_future(interrupted.wait())
    await asyncio.wait([work, signalled], return_when=asyncio.FIRST_COMPLETED)
    signalled.cancel()
    was_set = interrupted.is_set()
    interrupted.clear()
    return was_set


async def _follow(submission: Submission, wait: bool) -> int:
    story, answer = submission.story, asyncio.ensure_future(submission.answer())
    try:
        await asyncio.wait([answer], timeout=ANSWER_S)
        if not answer.done():
            say(NO_ANSWER)
        if wait or answer.done():
            await answer
    finally:
        answer.cancel()
        await asyncio.wait([answer])
    if wait:
        say(f"submitted {story.name}")
    else:
        print(story.name, flush=True)
    if story.pending and not story.runs and (wait or story.pending.reason == "constraints"):
        hints = await submission.slips() if story.pending.reason == "constraints" else []
        say("; ".join([f"it waits ({story.pending.reason}): {story.pending.detail}", *hints]))
    if not wait:
        return 0
    end = await watch(story, submission.rounds, Output(story, say), say)
    if end.state != "succeeded":
        say(f"{story.name} {human_end(end)}")
    return exit_status(end)
