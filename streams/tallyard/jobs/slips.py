"""Hints for a job whose pool, role, `--after`, `--selector` or `--device` may be mistyped."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from tallyard.formats.spelling import MOST_COMPARED, suggestion
from tallyard.jobs.names import job_names
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, selector_key
from tallyard.model.values import excerpt


def slips(pools: Mapping[str, Ledger], claim: Claim) -> Iterator[str]:
    """A line for each name that the pool does not know, and that is near to one that it does."""
    ledger = pools.get(claim.pool)
    if ledger is None or not ledger.nodes:
        yield from _near("--pool", [claim.pool], (name for name in pools if pools[name].nodes))
    if ledger is None:
        return
    specs = [node.spec for node in ledger.nodes.values()]
    if ledger.settings.declared_roles_only and not ledger.tree.is_declared(claim.role):
        yield from _near("--role", [claim.role], filter(ledger.tree.is_declared, ledger.roles))
    yield from _near("--after", claim.job.after if claim.job else (), job_names([ledger]))
    labels = {f"{key}={value}" for spec in specs for key, value in spec.labels.items()}
    selector = selector_key(claim.selector)
    yield from _near("--selector", (f"{k}={v}" for k, values in selector for v in values), labels)
    resources = {name for spec in specs for name in spec.resources.amounts}
    yield from _near("--device", claim.resources.amounts, resources)


def _near(option: str, written: Iterable[str], known: Iterable[str]) -> Iterator[str]:
    names = dict.fromkeys(known)
    for name in written:
        if name not in names and (near := suggestion(name, islice(names, MOST_COMPARED))):
            yield f"{option}: {excerpt(name)} is not known; {near}"
