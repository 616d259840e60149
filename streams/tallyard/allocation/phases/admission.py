"""Checks of an event that need the ledger. Those that do not are in the model."""

from collections.abc import Sized

from msgspec.structs import asdict

from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.plugins import missing_plugin
from tallyard.allocation.fit.sizes import Sizes
from tallyard.allocation.phases.job_admission import beyond_limit, job_problem
from tallyard.allocation.phases.usage.extensions import setting_problem
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.windows import start_of
from tallyard.model.events import (
    Claim,
    Extend,
    Gang,
    SetPool,
    Window,
    describe_counts,
    is_device_amount,
)
from tallyard.model.quantities import UNIT, as_number, parse_amount
from tallyard.model.resources import Resources, is_device_name
from tallyard.model.settings import Settings
from tallyard.model.values import MAX_DEVICES, excerpt

MAX_WINDOWS = 4096
_VERDICTS_KEPT = 4096


class Admission:
    """Each method gives the reason to reject, or None."""

    def __init__(self, ledger: Ledger, fitter: Fitter, sizes: Sizes) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._sizes = sizes
        self._sound: set[Resources] = set()
        self._sound_under: tuple[Settings, frozenset[str]] | None = None

    def claim_problem(self, spec: Claim) -> str | None:
        ledger = self._ledger
        if (live := ledger.claims.get(spec.claim)) is not None:
            return self._change_problem(live.spec, spec)
        if (task := ledger.task_of.get(spec.claim)) is not None:
            return self._change_problem(task.ended[spec.claim].spec, spec)
        if (ledger.tree.timed or ledger.settings.declared_roles_only) and (
            problem := self._role_problem(spec)
        ):
            return problem
        if spec.adopt is not None:
            if spec.adopt.node not in ledger.nodes and not spec.adopt.wait:
                return (
                    f"adopt: node {excerpt(spec.adopt.node)} is not known; "
                    "send its node_up first, or set adopt.wait"
                )
        elif problem := self._device_problem(spec.resources):
            return problem
        if (spec.job or spec.gang) and (problem := job_problem(ledger, spec)):
            return problem
        if spec.job and spec.job.name not in ledger.jobs and (never := self._why_never(spec)):
            return f"resources: {never}"
        if spec.gang is not None and (problem := self._gang_problem(spec, spec.gang)):
            return problem
        return self._fitter.solver.problem(spec.device_claims) if spec.device_claims else None

    def _why_never(self, spec: Claim) -> str | None:
        """For a job's first claim. A pool with no nodes may be only starting up."""
        if not self._ledger.nodes:
            return None
        demand, count = self._fitter.demand(spec), spec.gang.size if spec.gang else 1
        return self._sizes.why_never(spec, {demand: count}) or beyond_limit(
            self._ledger, spec.role, demand.physical, count
        )

    def pool_problem(self, event: SetPool) -> str | None:
        if event.gone and (left := _what_is_left(self._ledger)):
            return f"gone: the pool still has {left}; only an empty one can be removed"
        if missing := missing_plugin(event.plugins or ()):
            return f"plugins: {missing}"
        return setting_problem(event.oversubscription) if event.oversubscription else None

    def extend_problem(self, event: Extend) -> str | None:
        if event.claim not in self._ledger.claims:
            return f"claim: {excerpt(event.claim)} is not live; name one that waits or runs"
        if self._ledger.claims[event.claim].revoked:
            return f"claim: {excerpt(event.claim)} is revoked already; a revoke is never taken back"
        return None

    def window_problem(self, event: Window) -> str | None:
        ledger = self._ledger
        if event.gone:
            return None
        if len(ledger.windows) >= MAX_WINDOWS and event.window not in ledger.windows:
            return f"window: a pool has at most {MAX_WINDOWS} windows; remove one first"
        for node in event.nodes if event.role else ():
            for other in map(ledger.windows.__getitem__, sorted(ledger.node_windows.get(node, ()))):
                is_rival = other.role not in (None, event.role) and other.window != event.window
                if is_rival and _overlap(event, other):
                    return (
                        f"nodes: window {excerpt(other.window)} books {excerpt(node)} for role "
                        f"{excerpt(other.role)} in that period; choose other nodes or times"
                    )
        return None

    def _role_problem(self, spec: Claim) -> str | None:
        ledger, role = self._ledger, excerpt(spec.role)
        # Work that is to be counted even before its node is known cannot wait for its role.
        is_exempt = spec.adopt is not None and spec.adopt.wait
        is_strict = ledger.settings.declared_roles_only and not is_exempt
        if is_strict and not ledger.tree.is_declared(spec.role):
            return (
                f"role: {role} is not declared; use a role that a `role` event has set, or a child"
            )
        most = ledger.tree.time_limit(spec.role)
        if most is not None and (spec.max_run_ms or 0) > most:
            return f"max_run_ms: role {role} allows at most {most}"
        return None

    def _change_problem(self, live: Claim, spec: Claim) -> str | None:
        before, after = self._meaning(live), self._meaning(spec)
        changed = [name for name in before if before[name] != after[name]]
        if not changed:
            return None
        if live.job is not None:
            return f"job: {excerpt(live.job.name)} is live; wait for its end, or use a new name"
        return (
            f"claim: {excerpt(spec.claim)} is live with other {', '.join(changed)}; "
            "release it first, or use a new name"
        )

    def _meaning(self, spec: Claim) -> dict[str, object]:
        tolerations = {
            (each.key, each.operator or "Equal", each.value, each.effect)
            for each in spec.tolerations
        }
        devices = spec.adopt and {name: set(held) for name, held in spec.adopt.devices.items()}
        return asdict(spec) | {
            "id": None,
            "groups": None,  # `regroup` may have changed them
            "time": None,
            "tier": self._ledger.settings.sure_tier(spec.tier),
            "selector": spec.constraints().selector,
            "tolerations": tolerations,
            "adopt": spec.adopt and (spec.adopt.node, devices),
        }

    def _device_problem(self, resources: Resources) -> str | None:
        settings, listed = self._ledger.settings, self._ledger.listed_devices
        under = self._sound_under
        if under is None or under[0] is not settings or listed.keys() != under[1]:
            self._sound, self._sound_under = set(), (settings, frozenset(listed))
        if resources in self._sound:
            return None
        for name, amount in resources.items:
            counts = settings.device_counts.get(name)
            start = f"resources: {as_number(amount)} of {excerpt(name)} cannot be given"
            if counts is not None and amount not in map(parse_amount, counts):
                return f"{start}; valid counts are {describe_counts(counts)}"
            is_device = is_device_name(name) or name in listed
            if is_device and (not is_device_amount(amount) or amount > MAX_DEVICES * UNIT):
                return f"{start}; ask for up to {MAX_DEVICES} whole devices or a fraction below 1"
        if len(self._sound) >= _VERDICTS_KEPT:
            self._sound.clear()
        self._sound.add(resources)
        return None

    def _gang_problem(self, spec: Claim, gang: Gang) -> str | None:
        if gang.name not in self._ledger.gangs:
            return None
        members = self._ledger.gangs[gang.name].members
        first = next(iter(members.values())).spec
        theirs, mine = self._gang_terms(first), self._gang_terms(spec)
        if differing := [name for name in mine if mine[name] != theirs[name]]:
            name = differing[0]
            return f"gang: the members of {excerpt(gang.name)} have {name} {excerpt(theirs[name])}"
        if gang.max is not None and len(members) >= gang.max:
            return f"gang: {excerpt(gang.name)} already has its max of {gang.max} members"
        if gang.max is None and len(members) >= gang.size:
            return f"gang: {excerpt(gang.name)} already has its size of {gang.size} members"
        return None

    def _gang_terms(self, spec: Claim) -> dict[str, object]:
        tier = self._ledger.settings.sure_tier(spec.tier)
        terms = {"role": spec.role, "tier": tier, "prebind": spec.prebind}
        return (asdict(spec.gang) if spec.gang else {}) | terms


def _overlap(first: Window, second: Window) -> bool:
    ends = (window.until for window in (first, second) if window.until is not None)
    return all(max(start_of(first), start_of(second)) < end for end in ends)


def _what_is_left(ledger: Ledger) -> str:
    parts: dict[str, Sized] = {
        "node": ledger.nodes,
        "claim": ledger.claims,
        "job": ledger.jobs,
        "framework": ledger.frameworks,
    }
    return ", ".join(f"{len(p)} {noun}{'s' * (len(p) > 1)}" for noun, p in parts.items() if p)
