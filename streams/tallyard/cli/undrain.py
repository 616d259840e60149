"""`tallyard undrain`: put drained nodes back to work."""

import typer
from msgspec.structs import replace

from tallyard.cli import window_options as shared
from tallyard.cli.options import with_connection
from tallyard.errors import TallyardError
from tallyard.history.describe import windows_of
from tallyard.history.wording import some
from tallyard.kafka.connection import Connection
from tallyard.ledger.windows import start_of
from tallyard.model.events import NodeUndrain
from tallyard.model.values import excerpt
from tallyard.operations.policy_plan import Step

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def undrain(
    kafka: Connection,
    nodes: shared.Nodes,
    pool: shared.InPool = "default",
    dry_run: shared.DryRun = False,
) -> None:
    """End the nodes' drains, and remove them from active maintenance windows."""
    ledger, named = shared.ledger_of(kafka, pool), set(nodes)
    if unknown := named - ledger.nodes.keys() - ledger.node_windows.keys():
        names = shared.name_unknown(unknown, ledger.nodes)
        raise TallyardError(f"pool {excerpt(pool)} has no live node {names}; nothing was changed")
    steps: list[Step] = [NodeUndrain(pool=pool, node=node) for node in dict.fromkeys(nodes)]
    coming, now = [], max(shared.now_ms(), ledger.time)
    for window in windows_of(ledger):
        if window.role is None and not named.isdisjoint(window.nodes):
            if start_of(window) > now:
                coming.append(window.window)
            else:
                rest = tuple(node for node in window.nodes if node not in named)
                steps.append(replace(window, nodes=rest, gone=not rest, id=None, time=None))
    note = f" Still to come, unless removed with `tallyard window remove`: {some(coming)}."
    shared.send(kafka, steps, dry_run, f"Undrained {some(nodes)}." + note * bool(coming))
