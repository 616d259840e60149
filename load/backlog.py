"""The cost of a round with one release, in a full pool with a small and a large backlog."""

import argparse
import random
import time
from itertools import count

from load.engine_rig import engine_after
from load.results import at_most, report
from tallyard.formats.events import event_from
from tallyard.model.commands import Bind
from tallyard.model.settings import Settings
from tallyard.simulation.synthetic import PPU, SIZE_WEIGHTS, SIZES, ppu_claim, ppu_node

NODES, ROUNDS = 200, 400
SMALL, LARGE = (10, 1000), (1000, 100_000)
KINDS = ("firm", "guaranteed", "lent", "starving")
"""The last is `firm` once `starvation_ms` has passed, with half of the nodes set aside."""


class FullPool:
    """Untimed, victims release and each claim that ends is followed by a new one."""

    def __init__(self, kind, roles, waiting):
        self.kind, self.roles = kind, roles
        self.time = Settings().starvation_ms if kind == "starving" else 0
        self.chance, self.numbers = random.Random(0), count()
        guarantee = {PPU: NODES * 8 // roles} if kind == "guaranteed" else {}
        policy = [
            {"type": "role", "role": f"team-{n}", "weight": 1 + n % 3, "guarantee": guarantee}
            for n in range(roles)
        ]
        claims = [self.new_claim() for _ in range(waiting + NODES * 5)]
        self.engine = engine_after([*policy, *claims, *map(ppu_node, range(NODES))])
        self.bound = [name for name, claim in self.engine.ledger.claims.items() if claim.grant]
        self.microseconds()

    def new_claim(self):
        [size] = self.chance.choices(SIZES, SIZE_WEIGHTS)
        role = f"team-{self.chance.randrange(self.roles)}"
        claim = ppu_claim(f"claim-{next(self.numbers)}", size, role)
        return claim | {"tier": "lent"} if self.kind == "lent" else claim

    def microseconds(self):
        spent, rounds = 0, ROUNDS // 20 if self.kind == "starving" else ROUNDS
        for _ in range(rounds):
            while victims := list(self.engine.ledger.leaving):
                self.release(victims)
                self.play([self.new_claim() for _ in victims])
            spent += self.release([self.chance.choice(self.bound)])
            self.play([self.new_claim()])
        return spent / rounds * 1e6

    def release(self, names):
        for name in names:
            self.bound.remove(name)
        return self.play([{"type": "release", "claim": name} for name in names])

    def play(self, events):
        events = list(map(event_from, events))
        start = time.process_time()
        record = self.engine.round(self.time, events)
        spent = time.process_time() - start
        self.bound += [command.claim for command in record.commands if type(command) is Bind]
        return spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for kind in options.kinds:
        pools = FullPool(kind, *SMALL), FullPool(kind, *LARGE)
        names = [f"{kind}: microseconds, {r:,} roles, {w:,} waiting" for r, w in (SMALL, LARGE)]
        runs = []
        for _ in range(options.runs):
            costs = [pool.microseconds() for pool in pools]
            runs.append(dict(zip(names, costs, strict=True)))
            runs[-1][f"{kind}: large / small"] = costs[1] / costs[0]
        report(runs, {f"{kind}: large / small": at_most(3)})


if __name__ == "__main__":
    main()
