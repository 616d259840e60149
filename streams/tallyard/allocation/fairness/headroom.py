"""How much each kind of node can give while guarantees are still met: a small maximum flow."""

from functools import lru_cache

UNBOUNDED = 1 << 128

Demand = tuple[int, tuple[int, ...]]
"""An amount that is owed, and the kinds that can meet it."""


@lru_cache(maxsize=256)
def headroom(supply: tuple[int, ...], demands: tuple[Demand, ...]) -> tuple[int, ...]:
    """By kind, the most that can be taken from it without leaving more of the demands unmet."""
    left, reach = list(supply), [kinds for _, kinds in demands]
    served: list[dict[int, int]] = [{} for _ in supply]
    for owner, (amount, _) in enumerate(demands):
        _serve(owner, amount, reach, left, served)
    wanted = {kind for kinds in reach for kind in kinds}
    return tuple(
        _serve(len(reach), UNBOUNDED, [*reach, (kind,)], left.copy(), [*map(dict, served)])
        if kind in wanted
        else UNBOUNDED
        for kind in range(len(supply))
    )


def _serve(
    owner: int,
    amount: int,
    reach: list[tuple[int, ...]],
    left: list[int],
    served: list[dict[int, int]],
) -> int:
    """Gives the owner as much of the amount as it can get, moving others to other kinds."""
    given = 0
    while given < amount:
        came: dict[int, tuple[int, int | None]] = dict.fromkeys(reach[owner], (owner, None))
        queue = list(came)
        for end in queue:
            if left[end] > 0:
                break
            for other in (other for other, part in served[end].items() if part):
                further = [kind for kind in reach[other] if kind not in came]
                came.update(dict.fromkeys(further, (other, end)))
                queue += further
        else:
            break
        path: list[tuple[int, int, int | None]] = [(end, *came[end])]
        while (source := path[-1][2]) is not None:
            path.append((source, *came[source]))
        movable = (served[source][who] for _, who, source in path if source is not None)
        step = min(amount - given, left[end], *movable)
        for kind, who, source in path:
            served[kind][who] = served[kind].get(who, 0) + step
            if source is not None:
                served[source][who] -= step
        left[end] -= step
        given += step
    return given
