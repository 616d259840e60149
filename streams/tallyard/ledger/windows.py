"""Windows: periods in which nodes are drained for maintenance, or reserved for one role."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from tallyard.ledger.accounts import reshaping
from tallyard.ledger.changes import Duty
from tallyard.ledger.node import Node
from tallyard.ledger.state import State
from tallyard.model.events import Window
from tallyard.model.values import role_is_within


def on_window(state: State, event: Window) -> None:
    old = state.windows.get(event.window)
    known = {name: state.node_windows[name][old.window] for name in old.nodes} if old else {}
    if old is not None:
        _remove(state, old)
    if not event.gone and not is_over(state, event):
        add(state, event, [known.get(name, state.command_seq) for name in event.nodes])
        had_begun = old is not None and start_of(old) <= state.time
        is_same = (
            had_begun and old is not None and (old.role, old.evict) == (event.role, event.evict)
        )
        if start_of(event) <= state.time:
            _evict(state, event, [name for name in event.nodes if not (is_same and name in known)])
    _refresh(state, (*known, *event.nodes))


def on_due(state: State, name: str) -> None:
    """The window begins or ends."""
    window = state.windows[name]
    if is_over(state, window):
        _remove(state, window)
    else:
        _set_timer(state, window)
        _evict(state, window, window.nodes)
    _refresh(state, window.nodes)


def add(state: State, window: Window, known_since: list[int]) -> None:
    state.windows[window.window] = window
    for name, seq in zip(window.nodes, known_since, strict=True):
        state.node_windows.setdefault(name, {})[window.window] = seq
    _set_timer(state, window)


def apply(state: State, node: Node) -> None:
    """Works out the node's drain, reservations and upcoming windows."""
    node.spec, node.drained, node.upcoming = node.announced, node.cordoned, ()
    if node.name not in state.node_windows:
        return
    windows = [state.windows[name] for name in sorted(state.node_windows[node.name])]
    for window in sorted(windows, key=start_of):
        if start_of(window) > state.time:
            node.upcoming += (window,)
        elif window.role is None:
            node.drained = True
        else:
            node.spec = replace(node.announced, reservations={window.role: node.spec.resources})


def keeps_out(window: Window, role: str, firm: bool) -> bool:
    return window.role is None or (firm and not role_is_within(role, window.role))


def start_of(window: Window) -> int:
    return window.start or 0


def is_over(state: State, window: Window) -> bool:
    return window.until is not None and window.until <= state.time


def _set_timer(state: State, window: Window) -> None:
    due = start_of(window) if start_of(window) > state.time else window.until
    if due is not None:
        state.timers.set(("window", window.window), due)


def _remove(state: State, window: Window) -> None:
    del state.windows[window.window]
    state.timers.cancel(("window", window.window))
    for name in set(window.nodes):
        del state.node_windows[name][window.window]
        if not state.node_windows[name]:
            del state.node_windows[name]


def _refresh(state: State, names: tuple[str, ...]) -> None:
    for node in filter(None, map(state.nodes.get, dict.fromkeys(names))):
        with reshaping(state, node):
            apply(state, node)
        state.changes.specs[node.slot] = None


def _evict(state: State, window: Window, names: Iterable[str]) -> None:
    """A claim with no limit that was placed in the window's way goes even without `evict`."""
    for node in filter(None, map(state.nodes.get, dict.fromkeys(names))):
        known_since = state.node_windows[node.name][window.window]
        for claim in sorted(node.claims.values(), key=attrgetter("arrival")):
            grant = claim.placed
            was_warned = grant.seq > known_since and claim.limit_ms is None and not grant.adopted
            if keeps_out(window, grant.role, window.evict or grant.tier == "firm") and (
                window.evict or was_warned
            ):
                state.changes.duties.append(Duty("evict", claim, grant, "drain"))
