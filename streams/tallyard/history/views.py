"""What the read commands show, as plain values: `--json` prints them and the console serves them.

Amounts are in base units. Fields may be added; none is taken away.
"""

from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from tallyard.model.commands import AnyCommand, Grant, Revoke
from tallyard.model.constraints import Taint, Toleration
from tallyard.model.events import Claim, JournalEvent, Selector, SetRole, Window
from tallyard.model.notes import AnyNote
from tallyard.model.resources import Resources
from tallyard.model.settings import Settings
from tallyard.model.values import Devices, Tier
from tallyard.placement.stranded import Survey

Number = int | float | Decimal
ClaimPhase = Literal["waiting", "prebind", "bound", "revoked"]


class View(msgspec.Struct, frozen=True, kw_only=True):
    pass


class AsOf(View, frozen=True, kw_only=True):
    """The last round that a view takes in."""

    pool: str
    round: int
    time: int
    now: int
    """The time that was asked about, which ages are counted to; never before `time`."""


class ResourceUse(View, frozen=True, kw_only=True):
    resource: str
    physical: Number
    bound: Number
    """Firm and lent, in prebind and revoked too; the scavenged part is not in it."""
    lent: Number
    """The part of `bound` that could be revoked for another claim."""
    offered: Number
    free: Number
    """What a claim could be given: offers are rescinded for it, but failed devices are not free."""
    used: Number | None
    """As last reported; None without a report."""
    scavenged_supply: Number
    scavenged_bound: Number


class Holder(View, frozen=True, kw_only=True):
    claim: str
    role: str
    tier: Tier
    state: ClaimPhase
    share: Number


class DeviceView(View, frozen=True, kw_only=True):
    number: int
    name: str | None
    numa: int | None
    healthy: bool
    load: Number
    """How much of it is bound, from 0 to 1."""
    holders: list[Holder]
    held_for: list[str]
    """Waiting claims that get it once its holders have released it."""


class BankView(View, frozen=True, kw_only=True):
    """A node's devices of one resource."""

    resource: str
    devices: list[DeviceView]
    links: tuple[tuple[int | float, ...], ...] | None
    link_names: tuple[tuple[str, ...], ...] | None
    """As `topo -m` has them, if the node sent its text."""


class StructuredDevice(View, frozen=True, kw_only=True):
    driver: str
    device_pool: str
    device: str
    device_claims: list[str]


class ClaimRow(View, frozen=True, kw_only=True):
    claim: str
    state: ClaimPhase
    role: str
    tier: Tier | None
    priority: int
    since: int
    """When it was given its node or, if it waits, when it came."""
    resources: Resources
    scavenged: Resources
    devices: Devices
    throttled_to: Resources
    user: str | None
    node: str | None


class End(View, frozen=True, kw_only=True):
    """When a placed claim is expected to end."""

    time: int
    basis: Literal["limit", "history", "revoked"]


class Estimate(View, frozen=True, kw_only=True):
    """A waiting claim's place in line, and when it is expected to start. A gang counts once."""

    place: int
    """Among its role's waiting claims, from 1."""
    in_line: int
    role_place: int
    """Of its role in the fair order, among those that have waiting claims."""
    roles_in_line: int
    start: int | None = None
    node: str | None = None
    basis: Literal["forecast", "plan"] | None = None
    rests_on: str
    """In words; or why there is no start."""


class NodeView(AsOf, frozen=True, kw_only=True):
    node: str
    drained: bool
    set_aside_for: str | None
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    resources: list[ResourceUse]
    ports: list[list[int]]
    free_ports: list[list[int]]
    reservations: dict[str, Resources]
    estimator: str
    supply_source: str
    """Where the scavenged supply comes from, in words."""
    reported: int | None
    """The time of the report behind `used`."""
    banks: list[BankView]
    structured_devices: list[StructuredDevice]
    claims: list[ClaimRow]
    offers: list[str]
    windows: list[Window]


class ClaimView(AsOf, frozen=True, kw_only=True):
    claim: str
    state: ClaimPhase
    arrived: int
    asked: Claim
    framework: str | None
    grant: Grant | None
    revoke: Revoke | None
    throttled_to: Resources
    used: Resources | None
    failures: int
    retry_at: int | None
    held_on: str | None
    """The node on which revoked claims are making room for it."""
    set_aside: tuple[str, ...]
    gang_members: list[str]
    max_run_ms: int | None
    """Its own, its role's, or what `extend` set."""
    expected_end: End | None
    planned_start: int | None
    estimate: Estimate | None = None


class NodeRow(View, frozen=True, kw_only=True):
    node: str
    drained: bool
    claims: int
    free: Resources
    devices: dict[str, str]
    """A letter for each device: see `DEVICE_MARKS`."""


DEVICE_MARKS = {
    ".": "free",
    "#": "firm",
    "L": "lent",
    "%": "partly taken",
    "p": "in prebind",
    "r": "revoked",
    "h": "held",
    "x": "failed",
}


class PoolView(AsOf, frozen=True, kw_only=True):
    hash: str
    settings: Settings
    resources: list[ResourceUse]
    claims: dict[ClaimPhase, int]
    offers: int
    frameworks: list[str]
    nodes: list[NodeRow]
    longest_waiting: list[ClaimRow]
    windows: list[Window]
    survey: Survey
    """What fits now, and what is stranded."""


class WindowsView(AsOf, frozen=True, kw_only=True):
    windows: list[Window]
    drained: list[str]
    """The nodes for which a `node_drain` holds."""


class RoleView(View, frozen=True, kw_only=True):
    """Amounts cover the role and its descendants."""

    role: str
    weight: Number
    guarantee: Resources
    """Its own or, where that is more, the sum of its children's."""
    limit: Resources
    used: Resources
    lent: Resources
    """The part of its guarantee that other roles are using."""
    borrowed: Resources
    """What it holds that could be revoked for another claim."""
    waiting: Resources
    waiting_claims: int
    remembered: Resources
    """Its mean use of late, if the pool has a `fairness_half_life_ms`."""
    selector: Selector | None
    tolerations: tuple[Toleration, ...] | None
    max_run_ms: int | None
    children: list["RoleView"]


class RolesView(AsOf, frozen=True, kw_only=True):
    capacity: Resources
    roles: list[RoleView]
    warnings: list[str]
    unmeetable: list[str]
    """The roles whose guarantees a warning says cannot be met."""
    half_life_ms: int
    remembered: dict[str, Resources]
    """The remembered use of roles that have no claims any more: of those that used most."""


class Step(View, frozen=True, kw_only=True):
    """Something that happened to a claim."""

    pool: str
    round: int
    time: int
    what: str
    """The type of the message, or `gains` for another claim's revoke in its favour."""
    message: JournalEvent | AnyCommand | AnyNote


class ClaimHistory(View, frozen=True, kw_only=True):
    claim: str
    steps: list[Step]
    trimmed: bool
    """Rounds before the first that was read are gone, so steps may be missing."""


class NodeTest(View, frozen=True, kw_only=True):
    """One test of a waiting claim, and the nodes that passed all before it and fell at this one."""

    test: str
    subject: str
    says: str
    nodes: int
    examples: list[str]


class Explanation(AsOf, frozen=True, kw_only=True):
    claim: str
    state: ClaimPhase | Literal["ended", "rejected"]
    reason: str
    """One word: a `pending` reason, a bind's basis, or a revoke's reason."""
    summary: str
    nodes: int
    tests: list[NodeTest]
    because: list[str]
    remedies: list[str]
    """What would change it."""
    estimate: Estimate | None = None


class Figures(View, frozen=True, kw_only=True):
    bound: int
    device_hours: float
    """From reservation to release; half a device counts half."""
    hours_by_device: dict[str, float]
    cpu_hours: float
    wait_mean_ms: int | None
    """From arrival to bind, of the claims that were bound and not adopted."""
    wait_p50_ms: int | None
    wait_p99_ms: int | None
    wait_max_ms: int | None
    revoked: int
    lost_device_hours: float
    """Of runs that ended revoked."""
    withdrawn: int
    """Released before they were bound."""
    waiting: int
    """Still waiting at the end."""
    longest_waiting_ms: int | None
    succeeded: int
    failed: int
    """Of the runs that ended by themselves, and whose release has an outcome."""
    not_started: int
    """Their program could not be started. They count in no other figure."""


class ReportRow(Figures, frozen=True, kw_only=True):
    """It has the names that the report is by."""

    role: str | UnsetType = UNSET
    tier: str | UnsetType = UNSET
    sender: str | UnsetType = UNSET
    user: str | UnsetType = UNSET


class FailingNode(View, frozen=True, kw_only=True):
    node: str
    starts: int
    """How many have failed there since the last good one."""
    cause: str


class Report(View, frozen=True, kw_only=True):
    pool: str
    since: int
    until: int
    rows: list[ReportRow]
    total: Figures
    failing_nodes: list[FailingNode]


class Outcome(View, frozen=True, kw_only=True):
    report: Report
    by_role: dict[str, Figures]
    device_use: float | None
    """Device-hours held, over those that the pool's nodes had."""
    multi_device_binds: int
    best_linked_binds: int
    """Those of them whose devices are as well linked as any on an empty node."""


class Comparison(View, frozen=True, kw_only=True):
    pool: str
    changed: dict[str, Any]
    roles: list[SetRole]
    """Those that the replay held fixed."""
    windows: list[Window]
    pruned: bool
    recorded: Outcome
    unchanged: Outcome
    """Replayed with nothing changed. It differs from `replayed` by the change alone."""
    replayed: Outcome
    moved: int
    """Claims that both replays bound, on different nodes."""
    rejected: int
    """Recorded claims that the replay refused."""
