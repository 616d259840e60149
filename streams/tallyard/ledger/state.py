"""Everything that a pool knows. The modules beside this one are the only ones that change it."""

from collections import Counter, OrderedDict, deque

from tallyard.ledger.changes import Changes
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.claim_sizes import ClaimSizes
from tallyard.ledger.gang import GangState
from tallyard.ledger.groups import Groups
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.job import EndedJob, JobState, Task
from tallyard.ledger.node import Node
from tallyard.ledger.past_use import PastUse
from tallyard.ledger.roles import RoleTree
from tallyard.ledger.run_times import RunTimes
from tallyard.ledger.timers import Timers
from tallyard.ledger.usage.history import UsageHistory
from tallyard.model.commands import Offer
from tallyard.model.events import SetSender, Subscribe, Window
from tallyard.model.record import ENGINE_VERSION
from tallyard.model.resources import Amounts
from tallyard.model.settings import Settings

IDS_KEPT = 100_000


class RecentIds:
    __slots__ = ("order", "seen")

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self.order: deque[str] = deque()


class Framework:
    __slots__ = ("refusals", "spec", "suppressed", "turn")

    def __init__(self, spec: Subscribe, turn: int) -> None:
        self.spec = spec
        self.turn = turn
        """When it last had an offer. Within a role the lowest goes first."""
        self.suppressed: set[str] = set()
        self.refusals: dict[tuple[str, str, str], int] = {}
        """Until when it wants no offer of a node, tier and role."""


class State:
    def __init__(self, pool: str) -> None:
        self.pool = pool
        self.time = 0
        self.round_seq = 0
        self.command_seq = 0
        self.hash = ""
        self.engine = ENGINE_VERSION
        """The version that decides, or decided, the round being applied."""
        self.round_began = 0
        """The last command's `seq` before this round."""
        self.previous_time = 0
        self.unowned_ms = 0
        self.settings = Settings()
        self.gone = False
        """Whether the pool was removed, and has had no event since."""

        self.nodes: dict[str, Node] = {}
        self.slots: list[Node | None] = []
        self.free_slots: list[int] = []
        self.totals: Amounts = {}
        """The capacity of all nodes that are up."""
        self.shape_version = 0
        """Rises when a node comes, goes, or changes its spec, health, drain or windows."""
        self.listed_devices: dict[str, int] = {}
        """How many nodes list each resource under `topology`."""
        self.reserved_roles: dict[str, int] = {}
        """How many nodes have a reservation for each role."""
        self.inventory = Inventory()
        self.windows: dict[str, Window] = {}
        self.node_windows: dict[str, dict[str, int]] = {}
        """By node name, its windows, each with the last command's `seq` when it came."""

        self.groups = Groups()
        self.claims: dict[str, ClaimState] = {}
        self.waiting: dict[str, ClaimState] = {}
        self.arrivals = 0
        self.gangs: dict[str, GangState] = {}
        self.revocable = 0
        """How many claims could be revoked for another."""
        self.leaving: dict[str, ClaimState] = {}
        """Claims that are revoked and not yet released."""
        self.holding: dict[str, ClaimState] = {}
        self.planned: dict[str, ClaimState] = {}
        self.run_times = RunTimes()
        self.claim_sizes = ClaimSizes()

        self.jobs: dict[str, JobState] = {}
        self.task_of: dict[str, Task] = {}
        """By the name of each member of a live task, even if that member has ended."""
        self.dependents: dict[str, dict[str, JobState]] = {}
        """By a live job's name, those that come after it."""
        self.ended_jobs: OrderedDict[str, EndedJob] = OrderedDict()

        self.tree = RoleTree()
        self.roles = self.tree.by_name
        self.past_use = PastUse(self.roles, self.totals)
        self.frameworks: dict[str, Framework] = {}
        self.subscribers: dict[str, dict[str, Framework]] = {}
        self.offers: dict[str, Offer] = {}
        self.offer_deadlines: dict[str, int] = {}

        self.senders: dict[str, SetSender] = {}
        self.waiting_of = Counter[str]()
        """How many claims wait, by sender."""
        self.ids: dict[str | None, RecentIds] = {None: RecentIds()}
        """By sender, so that none can push out another's."""
        self.timers = Timers()
        self.uptime_timers = Timers()
        self.usage = UsageHistory()
        self.changes = Changes()

    @property
    def uptime(self) -> int:
        """A clock that stands still while no worker owns the pool."""
        return self.time - self.unowned_ms

    def scavenged_resources(self) -> set[str]:
        """The resources that a scavenged claim takes from scavenged supply."""
        return self.settings.oversubscription.covered() - self.listed_devices.keys()

    def remember_id(self, event_id: str, sender: str | None = None) -> None:
        if (recent := self.ids.get(sender)) is None:
            recent = self.ids[sender] = RecentIds()
        recent.seen.add(event_id)
        recent.order.append(event_id)
        if len(recent.order) > IDS_KEPT:
            recent.seen.remove(recent.order.popleft())

    def touch(self, node: Node) -> None:
        self.changes.rows[node.slot] = self.changes.touched[node] = node.future = None

    def gang_of(self, claim: ClaimState) -> list[ClaimState]:
        """The live members of its gang in order of arrival; with no gang, the claim itself."""
        if claim.spec.gang is None:
            return [claim]
        gang = self.gangs.get(claim.spec.gang.name)
        return list(gang.members.values()) if gang else []

    def ends_with(self, claim: ClaimState) -> list[ClaimState]:
        """Who is revoked if this claim is: its gang, unless an elastic one can do without it."""
        spec = claim.spec.gang
        if spec is not None and spec.max is not None and (gang := self.gangs.get(spec.name)):
            is_running = claim.grant is not None and not claim.revoked
            if gang.running - is_running >= spec.size:
                return [claim]
        return self.gang_of(claim)
