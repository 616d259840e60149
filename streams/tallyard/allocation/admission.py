"""Checks of an event that need the ledger. Those that do not are in the model."""

from msgspec.structs import asdict

from tallyard.allocation.fitter import Fitter
from tallyard.allocation.plugins import missing_plugin
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, Gang, SetPool, describe_counts, is_device_amount
from tallyard.model.quantities import UNIT, as_number, parse_amount
from tallyard.model.resources import Resources, is_device_name
from tallyard.model.settings import Settings
from tallyard.model.values import MAX_DEVICES, excerpt

_VERDICTS_KEPT = 4096


class Admission:
    """Each method gives the reason to reject, or None."""

    def __init__(self, ledger: Ledger, fitter: Fitter) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._sound: set[Resources] = set()
        self._sound_under: tuple[Settings, frozenset[str]] | None = None

    def claim_problem(self, spec: Claim) -> str | None:
        ledger = self._ledger
        if (live := ledger.claims.get(spec.claim)) is not None:
            return self._change_problem(live, spec)
        if spec.adopt is not None:
            if spec.adopt.node not in ledger.nodes and not spec.adopt.wait:
                return (
                    f"adopt: node {excerpt(spec.adopt.node)} is not known; "
                    "send its node_up first, or set adopt.wait"
                )
        elif problem := self._device_problem(spec.resources):
            return problem
        if spec.gang is not None and (problem := self._gang_problem(spec, spec.gang)):
            return problem
        return self._fitter.solver.problem(spec.device_claims) if spec.device_claims else None

    def pool_problem(self, event: SetPool) -> str | None:
        missing = missing_plugin(event.plugins or ())
        return missing and f"plugins: {missing}"

    def _change_problem(self, live: ClaimState, spec: Claim) -> str | None:
        before, after = self._meaning(live.spec), self._meaning(spec)
        changed = [name for name in before if before[name] != after[name]]
        if not changed:
            return None
        return (
            f"claim: {excerpt(spec.claim)} is live with other {', '.join(changed)}; "
            "release it first, or use a new name"
        )

    def _meaning(self, spec: Claim) -> dict[str, object]:
        default_tier = None if self._ledger.settings.revocable_by_default else "firm"
        tolerations = {
            (each.key, each.operator or "Equal", each.value, each.effect)
            for each in spec.tolerations
        }
        devices = spec.adopt and {name: set(held) for name, held in spec.adopt.devices.items()}
        return asdict(spec) | {
            "id": None,
            "time": None,
            "tier": spec.tier or default_tier,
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
        members = self._ledger.gangs.get(gang.name)
        if not members:
            return None
        first = next(iter(members.values())).spec
        theirs, mine = self._gang_terms(first), self._gang_terms(spec)
        if differing := [name for name in mine if mine[name] != theirs[name]]:
            name = differing[0]
            return f"gang: the members of {excerpt(gang.name)} have {name} {excerpt(theirs[name])}"
        if len(members) >= gang.size:
            return f"gang: {excerpt(gang.name)} already has its size of {gang.size} members"
        return None

    def _gang_terms(self, spec: Claim) -> dict[str, object]:
        default_tier = None if self._ledger.settings.revocable_by_default else "firm"
        terms = {"role": spec.role, "tier": spec.tier or default_tier, "prebind": spec.prebind}
        return (asdict(spec.gang) if spec.gang else {}) | terms
