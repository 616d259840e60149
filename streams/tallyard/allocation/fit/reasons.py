"""Why a claim waits, in words: the first reason that holds."""

from collections import Counter

from tallyard.allocation.fairness.quota import Quota, over_limit
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import Seater
from tallyard.allocation.fit.placer import Placer
from tallyard.allocation.fit.request import NO_ROOM, Blocked
from tallyard.allocation.fit.sizes import NEVER, Sizes
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.job import JobState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.windows import start_of
from tallyard.model.commands import PendingReason
from tallyard.model.quantities import as_number
from tallyard.model.values import excerpt
from tallyard.placement.index import NodeIndex

Verdict = tuple[PendingReason, str]
_NODES_LOOKED_AT = 16


class Reasons:
    def __init__(
        self,
        ledger: Ledger,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        seater: Seater,
        index: NodeIndex,
    ) -> None:
        self._ledger = ledger
        self._quota = quota
        self._fitter = fitter
        self._placer = placer
        self._seater = seater
        self._index = index
        self.sizes = Sizes(ledger, index)

    def why_waiting(self, members: list[ClaimState]) -> Verdict:
        """Of a claim, or of the members of a gang that wait together."""
        ledger, head = self._ledger, members[0]
        spec = head.spec
        if spec.adopt is not None:
            return "constraints", f"its node {spec.adopt.node} is not up"
        if spec.gang is not None and not (gang := ledger.gangs[spec.gang.name]).is_complete:
            return (
                "gang",
                f"{gang.present} of the {spec.gang.size} members of {spec.gang.name} are here",
            )
        if head.task is not None and head.task.held:
            return "job", _why_held(head.task.job)
        if obstacle := next(filter(None, map(self._obstacle, members)), None):
            return "constraints", obstacle
        if head.hold is not None:
            return "revoking", "it will be bound when revoked claims have been released"
        demands = [self._fitter.demand(member.spec) for member in members]
        charge = sum((demand.physical for demand in demands[1:]), demands[0].physical)
        never = self.sizes.why_never(spec, Counter(demands))
        if over := over_limit(ledger.roles[spec.role], charge):
            level, name = over
            if charge.amounts[name] > level.limit[name]:
                most = f"{as_number(level.limit[name])} {name}"
                never = f"{NEVER}: role {level.name} has a limit of {most}"
            return "limit", never or self._in_words(head, Blocked("limit", level.name, name))[1]
        if head.retry_at is not None:
            return (
                "capacity",
                f"its last attempt failed; it is tried again {self._in(head.retry_at)}",
            )
        if never:
            return "capacity", never
        found = self._seater.seat(members)
        blocked = found if isinstance(found, Blocked) else NO_ROOM
        if blocked.cause == "guarantee" or (blocked is NO_ROOM and ledger.reserved_roles):
            fits = not isinstance(self._seater.seat(members, rules=False), Blocked)
            blocked = blocked._replace(cause="guarantee") if fits else NO_ROOM
        return self._in_words(head, blocked)

    def _obstacle(self, claim: ClaimState) -> str | None:
        request = self._fitter.request_without_rules(claim)
        if obstacle := self._placer.obstacle(request):
            return obstacle
        if self._index.any_admitted(request.demand.constraints):
            return None
        if not self._ledger.nodes:
            return "the pool has no nodes"
        return f"no node matches the selector and tolerations of {claim.name}"

    def _in_words(self, claim: ClaimState, blocked: Blocked) -> Verdict:
        ledger, (cause, subject, name, _) = self._ledger, blocked
        if cause == "limit":
            role = ledger.roles[subject]
            used, most = as_number(role.used.get(name, 0)), as_number(role.limit[name])
            return "limit", f"role {subject} uses {used} of its limit of {most} {name}"
        if cause == "guarantee":
            return "guarantee", self._promise(claim, blocked)
        if cause == "plan" and name:
            return (
                "limit",
                f"the {name} left under its limit is planned for {subject}, which starves",
            )
        if cause == "plan":
            plan = ledger.claims[subject].plan
            when = f" and is to start {self._in(plan.start)}" if plan and plan.start else ""
            return (
                "capacity",
                f"the room that it fits in is planned for {subject}, which starves{when}",
            )
        if cause == "peers":
            return "capacity", f"no node with room will do, as it must be {subject}"
        if cause == "volumes":
            return "capacity", f"the nodes with room are at their limit of volumes of {subject}"
        if cause == "window":
            start = start_of(ledger.windows[subject])
            return "capacity", f"it would not end before window {subject} begins, {self._in(start)}"
        return "capacity", self._lack(claim, cause == "plugin")

    def _in(self, time: int) -> str:
        seconds = -(-max(time - self._ledger.time, 0) // 1000)
        if seconds < 120:
            return f"in {seconds} s"
        return f"in {seconds // 60} min" if seconds < 7200 else f"in {seconds // 3600} h"

    def _promise(self, claim: ClaimState, blocked: Blocked) -> str:
        ledger, name = self._ledger, blocked.resource
        if name and blocked.subject:
            return (
                f"the {name} left under the limit of {blocked.subject} is guaranteed to other roles"
            )
        if name and not ledger.reserved_roles:
            return f"the free {name} is guaranteed to other roles; it could be lent"
        window = self._window_now(claim, bookings=True)
        booking = f" ({window})" if window else ""
        if name:
            return (
                f"the free {name} is guaranteed to other roles, or reserved for them{booking}; "
                "it could be lent"
            )
        if claim.spec.tier == "firm" and ledger.settings.revocable_by_default:
            return "in this pool only a guarantee or a reservation gives firm"
        return f"the free resources are reserved for other roles{booking}"

    def _lack(self, claim: ClaimState, by_plugin: bool) -> str:
        spec = claim.spec
        if spec.gang is not None and self._ledger.gangs[spec.gang.name].running < spec.gang.size:
            lack = f"no set of nodes has room for all of gang {spec.gang.name}"
        else:
            what = "a set of devices as good as an empty node's" if spec.links == "best" else "room"
            lack = f"no node that matches has {what} for it"
        if spec.device_claims and (cause := self._withheld_device(claim)):
            lack += f", and {cause}"
        if window := self._window_now(claim, bookings=False):
            lack += f", and some are closed by {window}"
        return lack + ", or a plug-in refuses it" * by_plugin

    def _withheld_device(self, claim: ClaimState) -> str | None:
        """On one of the first few nodes that have its other resources free."""
        roomy = self._index.copies(self._fitter.demand(claim.spec)).nonzero()[0]
        nodes = filter(None, map(self._ledger.slots.__getitem__, roomy[:_NODES_LOOKED_AT].tolist()))
        causes = (self._fitter.solver.withheld(claim.spec.device_claims, node) for node in nodes)
        return next(filter(None, causes), None)

    def _window_now(self, claim: ClaimState, bookings: bool) -> str | None:
        ledger = self._ledger
        for name, window in sorted(ledger.windows.items()):
            if start_of(window) <= ledger.time and (window.role is not None) == bookings:
                admitted = self._index.admitted(claim.spec.constraints())
                if any(admitted[ledger.nodes[n].slot] for n in window.nodes if n in ledger.nodes):
                    return f"window {name}"
        return None


def _why_held(job: JobState) -> str:
    if job.awaited:
        return f"it comes after {', '.join(map(excerpt, job.awaited))}"
    return f"its array runs {job.spec.max_running} at a time"
