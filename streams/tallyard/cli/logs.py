"""`tallyard logs`"""

import asyncio
from contextlib import aclosing
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.remarks import say
from tallyard.errors import TallyardError
from tallyard.formats.human import human_end
from tallyard.jobs.feed import find_story, rounds
from tallyard.jobs.output import Output
from tallyard.jobs.watching import watch
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import open_topic

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def logs(
    kafka: Connection,
    job: Annotated[
        str, typer.Argument(help="A job, an array's task (sweep_3), a gang or a claim.")
    ],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Follow the output until the job ends.")
    ] = False,
    member: Annotated[
        int | None,
        typer.Option(metavar="RANK", min=0, help="Only the output of the member with this rank."),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(help="The job's pool. Default: the one that has it.")
    ] = None,
) -> None:
    """Show a job's output, or its last lines if its files are on another machine."""
    asyncio.run(_show(kafka, pool, job, follow, member))


async def _show(
    kafka: Connection, pool: str | None, name: str, follow: bool, rank: int | None
) -> None:
    story, offset = await find_story(kafka, pool, name)
    assert story.first
    size = story.first.gang.size if story.first.gang else 1
    if rank is not None and rank >= size:
        raise TallyardError(f"--member: the highest rank of {name} is {size - 1}")
    output = Output(story, say, rank)
    if follow and story.end is None:
        async with (
            open_topic(kafka, "journal", follow=True) as journal,
            aclosing(rounds(journal, story.first.pool, offset)) as later,
        ):
            await watch(story, later, output, say)
    output.finish()
    if story.end is None and not any(run.files for run in story.runs.values()):
        say(f"{name} has not started; `tallyard queue` says why")
    elif story.end and story.end.state != "succeeded":
        say(f"{name} {human_end(story.end)}")
