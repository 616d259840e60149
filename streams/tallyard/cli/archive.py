"""`tallyard archive`"""

from pathlib import Path
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.formats.human import plain
from tallyard.kafka.archive import archive as move_rounds
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def archive(
    kafka: Connection,
    file: Annotated[Path, typer.Argument(help="A new file: NAME.avro, .jsonl or .jsonl.gz.")],
) -> None:
    """Move old rounds to a file: those before each partition's second-newest good snapshot.

    Workers keep running. Give the file to `audit` and `describe` with --archive.
    """
    if count := move_rounds(kafka, file):
        print(f"{count:,} rounds moved from {kafka.topic('journal')} to {plain(file)}")
    else:
        print("nothing to archive: no round is behind two good snapshots")
