"""Gives each request its count of devices, none twice: bipartite matching on masks."""

from collections.abc import Sequence

from tallyard.allocation.fit.structured.puzzle import Steps


def match(counts: Sequence[int], masks: Sequence[int], steps: Steps) -> list[int] | None:
    """The devices of each request, the lowest numbers first, or None if there is no way."""
    steps.spend(len(counts))
    if any(mask.bit_count() < count for count, mask in zip(counts, masks, strict=True)):
        return None
    given = fill(counts, masks, steps)
    return given if sum(map(int.bit_count, given)) == sum(counts) else None


def fill(counts: Sequence[int], masks: Sequence[int], steps: Steps) -> list[int]:
    """As many devices as can be given."""
    given = [0] * len(counts)
    used = 0

    def grow(request: int, seen: set[int]) -> bool:
        """One more device: a free one, or that of a request that can find another."""
        nonlocal used
        steps.spend()
        if free := masks[request] & ~used:
            given[request] |= free & -free
            used |= free & -free
            return True
        seen.add(request)
        for other in range(len(given)):
            if other not in seen and given[other] & masks[request] and grow(other, seen):
                wanted = given[other] & masks[request]
                given[other] ^= wanted & -wanted
                given[request] |= wanted & -wanted
                return True
        return False

    for request, count in enumerate(counts):
        for _ in range(count):
            if not grow(request, set()):
                break
    return given
