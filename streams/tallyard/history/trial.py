"""A policy to try on recorded history. It holds throughout, whatever the record sets."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.model.commands import Reject
from tallyard.model.events import SetPool, SetRole, Window
from tallyard.model.settings import Settings
from tallyard.model.values import excerpt

# Recorded silences come as `node_down`, so `node_timeout_ms` has nothing to act on.
_SETTINGS = [name for name in Settings.__struct_fields__ if name != "node_timeout_ms"]


class Trial(NamedTuple):
    settings: Mapping[str, Any] = {}
    roles: Sequence[SetRole] = ()
    prune: bool = False
    """Settings and roles that it leaves out have their defaults, not their recorded values."""
    windows: Sequence[Window] = ()
    """Beside the recorded ones."""

    def pool_event(self, pool: str) -> SetPool:
        defaults = asdict(Settings()) if self.prune else {}
        return SetPool(pool=pool, **{**defaults, **self.settings, "node_timeout_ms": 0})

    def role_events(self, pool: str) -> list[SetRole]:
        return [replace(role, pool=pool) for role in self.roles]


def settings_of(event: SetPool) -> dict[str, Any]:
    """Those that the event gives."""
    return {name: value for name in _SETTINGS if (value := getattr(event, name)) is not None}


def read_settings(changed: Mapping[str, Any]) -> dict[str, Any]:
    """Checks and converts the values of `--set`."""
    for name in changed.keys() - _SETTINGS:
        raise TallyardError(f"--set: {excerpt(name)} is not one of {', '.join(_SETTINGS)}")
    event = event_from({**changed, "type": "pool"})
    for command in Engine(event.pool).round(0, [event]).commands:
        if type(command) is Reject:
            raise TallyardError(f"--set: {command.reason}")
    assert isinstance(event, SetPool)
    return settings_of(event)


def check(trial: Trial, pool: str) -> None:
    """Raises TallyardError if a worker would reject any of it."""
    record = Engine(pool).round(
        0, [trial.pool_event(pool), *trial.role_events(pool), *trial.windows]
    )
    for command in record.commands:
        if type(command) is Reject:
            raise TallyardError(f"the policy of pool {excerpt(pool)}: {command.reason}")
