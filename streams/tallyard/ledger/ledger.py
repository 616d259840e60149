"""The ledger changes only by applying an accepted event, a command or a note.

So a journal rebuilds it with no policy code, and stays readable after the policies have changed.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tallyard.ledger import (
    claim_changes,
    job_changes,
    node_changes,
    offer_changes,
    plans,
    senders,
    windows,
)
from tallyard.ledger.changes import Changes
from tallyard.ledger.state import State
from tallyard.ledger.timers import Key
from tallyard.model import commands, events, notes
from tallyard.model.commands import AnyCommand, Reject
from tallyard.model.event import Event
from tallyard.model.notes import AnyNote
from tallyard.model.peers import Budget, Regroup
from tallyard.model.record import ENGINE_VERSION, Record
from tallyard.model.structured import DeviceAllocation, DeviceClass, DeviceSlice, InventoryEvent


def _on_devices(state: State, event: InventoryEvent) -> None:
    state.inventory.apply(event)


def _on_resume(state: State, _: events.Resume) -> None:
    state.unowned_ms += state.time - state.previous_time
    state.previous_time = state.time


def _no_change(state: State, message: object) -> None:
    pass


_TRANSITIONS: dict[type, Callable[[State, Any], None]] = {
    events.NodeUp: node_changes.on_node_up,
    events.NodeDrain: node_changes.on_node_drain,
    events.NodeUndrain: node_changes.on_node_undrain,
    events.NodeDown: node_changes.on_node_down,
    events.DeviceHealth: node_changes.on_device_health,
    events.Usage: node_changes.on_usage,
    events.SetPool: node_changes.on_pool,
    events.SetSender: senders.on_sender,
    events.SetRole: node_changes.on_role,
    events.Window: windows.on_window,
    Regroup: claim_changes.on_regroup,
    Budget: claim_changes.on_budget,
    events.Extend: claim_changes.on_extend,
    events.Claim: claim_changes.on_claim,
    events.Release: claim_changes.on_release,
    events.Cancel: job_changes.on_cancel,
    events.Ack: claim_changes.on_ack,
    events.Subscribe: offer_changes.on_subscribe,
    events.Unsubscribe: offer_changes.on_unsubscribe,
    events.Suppress: offer_changes.on_suppress,
    events.Revive: offer_changes.on_revive,
    events.Accept: offer_changes.on_accept,
    events.Decline: offer_changes.on_decline,
    events.Tick: _no_change,
    events.Resume: _on_resume,
    DeviceClass: _on_devices,
    DeviceSlice: _on_devices,
    DeviceAllocation: _on_devices,
    commands.Prebind: claim_changes.on_grant,
    commands.Bind: claim_changes.on_grant,
    commands.Unreserve: claim_changes.on_unreserve,
    commands.Revoke: claim_changes.on_revoke,
    commands.Throttle: claim_changes.on_throttle,
    commands.Offer: offer_changes.on_offer,
    commands.Rescind: offer_changes.on_rescind,
    commands.Requeue: job_changes.on_requeue,
    commands.JobEnd: job_changes.on_job_end,
    commands.Pending: _no_change,
    commands.Reject: _no_change,
    notes.Hold: claim_changes.on_hold,
    notes.DropHold: claim_changes.on_drop_hold,
    notes.SetAside: plans.on_set_aside,
    notes.Plan: plans.on_plan,
    notes.DropPlan: plans.on_drop_plan,
    notes.Stuck: claim_changes.on_stuck,
    notes.TaskReady: job_changes.on_task_ready,
    notes.Supply: node_changes.on_supply,
    notes.NodeSilent: node_changes.on_node_down,
}


class Ledger(State):
    def begin_round(self, time: int, engine: int = ENGINE_VERSION) -> None:
        self.previous_time, self.time = self.time, max(time, self.time)
        self.round_seq += 1
        self.engine, self.round_began = engine, self.command_seq
        if self.past_use.half_life_ms and self.past_use.advance(self.previous_time, self.time):
            self.changes.past_use = True

    def is_repeat(self, event: Event) -> bool:
        return (recent := self.ids.get(event.sender)) is not None and event.id in recent.seen

    def apply_event(self, event: Event) -> None:
        if event.id is not None:
            self.remember_id(event.id, event.sender)
        if self.gone and type(event) not in (events.Resume, events.Tick):
            self.gone = False
        _TRANSITIONS[type(event)](self, event)

    def apply_rejected(self, event: Event) -> None:
        """A rejected event changes nothing, except that an accept's offers count as declined."""
        declined = event.declines if isinstance(event, events.Invalid) else event
        if isinstance(declined, events.Accept | events.Decline) and senders.may_decline(
            self, event, declined
        ):
            offer_changes.on_decline(self, declined)

    def expire(self) -> list[Key]:
        """Follows windows, and ends refusals, back-offs and reports.

        Returns the timers that call for a command.
        """
        overdue = self.uptime_timers.pop_due(self.uptime)
        for key in self.timers.pop_due(self.time):
            if key[0] == "refusal":
                offer_changes.end_refusal(self, *key[1:])
            elif key[0] == "window":
                windows.on_due(self, key[1])
            elif key[0] == "min_run":
                self.touch(self.nodes[self.claims[key[1]].placed.node])
            elif (claim := self.claims[key[1]]).grant is None:
                claim.retry_at = None
                self.changes.queue[claim] = None
            else:
                overdue.append(key)
        for (node,) in self.usage.staleness.pop_due(self.uptime):
            self.usage.accounts[node].fresh = False
            self.changes.doubted[node] = None
        return overdue

    def spread_device_changes(self) -> dict[str, None]:
        """Marks the nodes whose structured devices changed; returns the device claims that did."""
        names, claims = self.inventory.take_touched()
        for node in self.nodes.values() if names is None else map(self.nodes.get, names):
            if node is not None:
                self.changes.rows[node.slot] = None
        return claims

    def apply_command(self, command: AnyCommand) -> None:
        self.command_seq = command.seq
        _TRANSITIONS[type(command)](self, command)

    def apply_note(self, note: AnyNote) -> None:
        _TRANSITIONS[type(note)](self, note)

    def replay(self, record: Record) -> None:
        for _ in self.replay_steps(record):
            pass

    def replay_steps(self, record: Record) -> Iterator[Event | AnyCommand]:
        """Replays a round, yielding each accepted event and each command before it is applied."""
        self.begin_round(record.time, record.engine)
        rejected = {command.event for command in record.commands if type(command) is Reject}
        for position, event in enumerate(record.events):
            if position in rejected:
                self.apply_rejected(event)
            elif not self.is_repeat(event):
                yield event
                self.apply_event(event)
        self.expire()
        notes_left = list(reversed(record.notes))
        for command in record.commands:
            while notes_left and notes_left[-1].after < command.seq:
                self.apply_note(notes_left.pop())
            yield command
            self.apply_command(command)
        for note in reversed(notes_left):
            self.apply_note(note)
        self.hash = record.hash
        self.changes = Changes()
        self.inventory.take_touched()
