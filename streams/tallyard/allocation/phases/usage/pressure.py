"""The built-in QoS controller: it throttles for CPU and revokes for memory."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tallyard.ledger.usage.reports import LEAST_CAP, STEP
from tallyard.model.oversubscription import limit_of
from tallyard.oversubscription import Cap, ClaimLoad, Evict, NodeLoad, Oversubscription

SPARE = 50
"""Caps aim this part of the limit below it, so that noise does not bring a new cap each report."""


class PressureController:
    def __init__(self, setting: Oversubscription) -> None:
        self._setting = setting

    def correct(self, load: NodeLoad) -> Iterator[Cap | Evict]:
        victims = self._memory_victims(load)
        yield from (Evict(claim.name) for claim in victims)
        claims = [claim for claim in load.claims if claim not in victims]
        caps = dict(self._caps(load, claims))
        for claim in claims:
            starved = claim.cap == LEAST_CAP and claim.starved_ms >= self._setting.starved_ms
            if claim.name in caps:
                yield Cap(claim.name, caps[claim.name])
            elif starved and claim.scavenged and not 0 < load.calm_ms < self._setting.calm_ms:
                yield Evict(claim.name)

    def _memory_victims(self, load: NodeLoad) -> list[ClaimLoad]:
        capacity = load.capacity.get("memory", 0)
        used = load.system.get("memory", 0) + _memory(load.claims)
        excess = used - limit_of(capacity, self._setting.memory_pressure)
        if not capacity or excess <= 0:
            return []
        together: dict[tuple[bool, str], list[ClaimLoad]] = {}
        for claim in reversed(load.claims):
            if claim.scavenged:
                together.setdefault((claim.gang is None, claim.gang or claim.name), []).append(
                    claim
                )
        chosen = _fewest([unit for unit in together.values() if _memory(unit)], excess)
        return [claim for unit in chosen for claim in unit]

    def _caps(self, load: NodeLoad, claims: list[ClaimLoad]) -> Iterable[tuple[str, int | None]]:
        capacity, system = load.capacity.get("cpu", 0), load.system.get("cpu", 0)
        if not capacity:
            return ()
        limit = limit_of(capacity, self._setting.cpu_pressure)
        excess = system + sum(map(_cpu, claims)) - limit
        if excess > 0:
            return _tighten(claims, excess, limit // SPARE)
        eased = _ease(claims, limit - system - sum(map(_allowed, claims)), limit)
        if load.calm_ms >= self._setting.calm_ms:
            return eased
        # Lifting at once is tried, until it has once proved too early.
        has_room = system + sum(claim.demand for claim in claims) <= limit
        return eased if has_room and not load.relapsed else ()


def _fewest(units: list[list[ClaimLoad]], excess: int) -> list[list[ClaimLoad]]:
    """Low priority first; there, the smallest that is enough, or else the largest."""
    chosen = []
    units.sort(key=lambda unit: (max(claim.priority for claim in unit), -_memory(unit)))
    for _, group in groupby(units, key=lambda unit: max(claim.priority for claim in unit)):
        peers = list(group)
        for position, unit in enumerate(peers):
            if excess <= 0:
                break
            if _memory(unit) >= excess:
                unit = min((u for u in peers[position:] if _memory(u) >= excess), key=_memory)
            chosen.append(unit)
            excess -= _memory(unit)
    needed = []
    for unit in reversed(chosen):
        if _memory(unit) <= -excess:
            excess += _memory(unit)
        else:
            needed.append(unit)
    return needed[::-1]


def _tighten(claims: list[ClaimLoad], excess: int, spare: int) -> Iterator[tuple[str, int]]:
    """Each class in turn gives up the excess, its members in proportion to their use."""
    for peers in _classes(claim for claim in claims if _cpu(claim) > LEAST_CAP):
        if excess <= 0:
            return
        can_give = sum(_cpu(claim) - LEAST_CAP for claim in peers)
        kept = max(0, can_give - excess - spare)
        if not kept and can_give > excess:
            kept = (can_give - excess) // 2
        for claim in peers:
            yield claim.name, LEAST_CAP + (_cpu(claim) - LEAST_CAP) * kept // can_give
        excess -= can_give - kept


def _ease(claims: list[ClaimLoad], room: int, limit: int) -> Iterator[tuple[str, int | None]]:
    """The reverse order: the last to be throttled is the first to get room back."""
    for peers in reversed(_classes(claim for claim in claims if claim.cap is not None)):
        wanted = sum(claim.demand - _allowed(claim) for claim in peers)
        if wanted <= room:
            room -= wanted
            yield from ((claim.name, None) for claim in peers)
            continue
        room -= limit // SPARE
        if room >= max(1, limit // STEP):
            for claim in peers:
                if more := (claim.demand - _allowed(claim)) * room // wanted:
                    yield claim.name, _allowed(claim) + more
        return


def _classes(claims: Iterable[ClaimLoad]) -> list[list[ClaimLoad]]:
    """Scavenged claims, then throttleable ones; among each, low priority first."""

    def rank(claim: ClaimLoad) -> tuple[bool, int]:
        return not claim.scavenged, claim.priority

    soft = sorted((claim for claim in claims if claim.scavenged or claim.throttleable), key=rank)
    return [list(peers) for _, peers in groupby(soft, key=rank)]


def _cpu(claim: ClaimLoad) -> int:
    """Use above a cap was measured before the cap took hold."""
    used = claim.used.get("cpu", 0)
    return used if claim.cap is None else min(used, claim.cap)


def _allowed(claim: ClaimLoad) -> int:
    return claim.demand if claim.cap is None else min(claim.demand, claim.cap)


def _memory(claims: Iterable[ClaimLoad]) -> int:
    return sum(claim.used.get("memory", 0) for claim in claims)
