"""Everything that a pool knows. The modules beside this one are the only ones that change it."""

from collections import deque
from collections.abc import Callable

from tallyard.ledger.changes import Changes
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.claim_sizes import ClaimSizes
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.node import Node
from tallyard.ledger.outside_firm import OutsideFirm
from tallyard.ledger.roles import RoleTree
from tallyard.ledger.timers import Timers
from tallyard.model.commands import Offer
from tallyard.model.events import Subscribe
from tallyard.model.resources import Amounts
from tallyard.model.settings import Settings

IDS_KEPT = 100_000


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
        self.previous_time = 0
        self.unowned_ms = 0
        self.settings = Settings()

        self.nodes: dict[str, Node] = {}
        self.slots: list[Node | None] = []
        self.free_slots: list[int] = []
        self.totals: Amounts = {}
        """The capacity of all nodes that are up."""
        self.outside_firm = OutsideFirm()
        self.listed_devices: dict[str, int] = {}
        """How many nodes list each resource under `topology`."""
        self.reserved_roles: dict[str, int] = {}
        """How many nodes have a reservation for each role."""
        self.inventory = Inventory()
        self.firm_apart: Amounts = {}
        """Firm use that `outside_firm` leaves out: holds and structured devices."""

        self.claims: dict[str, ClaimState] = {}
        self.waiting: dict[str, ClaimState] = {}
        self.arrivals = 0
        self.gangs: dict[str, dict[str, ClaimState]] = {}
        self.borrowers: dict[int, dict[str, ClaimState]] = {}
        """Claims that could be revoked for another, by priority, each in the order of grant."""
        self.leaving: dict[str, ClaimState] = {}
        """Claims that are revoked and not yet released."""
        self.holding: dict[str, ClaimState] = {}
        self.set_aside: dict[str, ClaimState] = {}
        """By role, the starving claim that has nodes set aside."""
        self.nodes_set_aside = 0
        self.claim_sizes = ClaimSizes()

        self.tree = RoleTree()
        self.roles = self.tree.by_name
        self.frameworks: dict[str, Framework] = {}
        self.subscribers: dict[str, dict[str, Framework]] = {}
        self.offers: dict[str, Offer] = {}
        self.offered_firm: Amounts = {}
        self.offer_deadlines: dict[str, int] = {}

        self.seen_ids: set[str] = set()
        self.id_order: deque[str] = deque()
        self.timers = Timers()
        self.uptime_timers = Timers()
        self.policy_state: dict[str, bytes] = {}
        """What policies have learned, such as usage history, as last saved. Opaque here."""
        self.policy_savers: dict[str, Callable[[], bytes]] = {}
        self.changes = Changes()
        self.supposing = False
        """Whether changes are being made that will be undone."""

    @property
    def uptime(self) -> int:
        """A clock that stands still while no worker owns the pool."""
        return self.time - self.unowned_ms

    def save_policy_state(self) -> dict[str, bytes]:
        return self.policy_state | {name: save() for name, save in self.policy_savers.items()}

    def remember_id(self, event_id: str) -> None:
        self.seen_ids.add(event_id)
        self.id_order.append(event_id)
        if len(self.id_order) > IDS_KEPT:
            self.seen_ids.remove(self.id_order.popleft())

    def touch(self, node: Node) -> None:
        self.changes.rows[node.slot] = self.changes.touched[node] = node.future = None

    def gang_of(self, claim: ClaimState) -> list[ClaimState]:
        """The live members of its gang in order of arrival; with no gang, the claim itself."""
        gang = claim.spec.gang
        return [claim] if gang is None else list(self.gangs.get(gang.name, {}).values())
