"""Demands as the words that kernels read."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from hashlib import blake2b

from tallyard.model.quantities import MAX_AMOUNT
from tallyard.placement.demand import Demand
from tallyard.placement.kernels import layout as at

POLICIES = {"fragmentation": at.FRAGMENTATION, "binpack": at.BINPACK, "spread": at.SPREAD}


@lru_cache(maxsize=4096)
def resource_id(name: str) -> int:
    """A hash, so that no table of names grows with names that come and go."""
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def encode(
    demand: Demand, policy: int = at.FRAGMENTATION, weights: Mapping[str, int | float] | None = None
) -> list[int]:
    needs = [(*item, 0) for item in demand.physical.items]
    needs += [(*item, 1) for item in demand.scavenged.items]
    # What is neither CPU nor memory is the likeliest to be missing, so it is checked first.
    needs.sort(key=lambda need: need[0] in ("cpu", "memory"))
    shares = [0] * len(needs)
    if policy in (at.BINPACK, at.SPREAD):
        exact = [Fraction(str((weights or {}).get(name, 1))) for name, _, _ in needs]
        total = sum(exact) or 1
        shares = [weight * (1 << at.WEIGHT_BITS) // total for weight in exact]
    amounts = demand.physical.amounts
    words = [len(needs), policy, int(demand.links == "best")]
    words += [min(amounts.get(name, 0), MAX_AMOUNT + 1) for name in ("cpu", "memory")]
    for (name, amount, scavenged), share in zip(needs, shares, strict=True):
        words += (resource_id(name), min(amount, MAX_AMOUNT + 1), scavenged, share)
    return words
