"""A small journal in which every view has something to show, and every name holds markup."""

from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.simulation.pools import Pools
from tests.support.rounds import GPU, claim, grouped_links, node, release

START = 1_772_352_000_000
"""2026-03-01 08:00 UTC."""
MINUTE = 60_000

NODE = '<b class="injected">n/../1</b>&amp;#?'
LABEL = '<i class="injected">rack</i>', '"><script class="injected">alert(1)</script>'
PARENT = "<u>eng"
ROLE = f"{PARENT}/<img\\src=x\\onerror=alert(1)>"
FIRM = '<img class="injected" src=x onerror=alert(1)> 训练 100%'
LENT = '</a><svg class="injected" onload=alert(1)>'
ENDED = '<s class="injected">ended</s>'
WAITING = '<iframe class="injected">'
PICKY = "__proto__"
BIG_POOL = '<em class="injected">big'
BIG_NODES = 300

ROUNDS = [
    [
        node(
            NODE, {GPU: 4, "cpu": 16}, labels=dict([LABEL]), topology=grouped_links([0, 2], [1, 3])
        ),
        node("gpu-2", {GPU: 2, "cpu": 16}),
        node("cpu-10", {"cpu": 8, "constructor": 1}),
        node("cpu-9", {"cpu": 8}),
        {"type": "role", "role": ROLE, "guarantee": {GPU: 4}, "limit": {GPU: 5}},
    ],
    [claim(ENDED, {GPU: 4}, role=ROLE)],
    [release(ENDED)],
    [
        {"type": "device_health", "node": "gpu-2", "resource": GPU, "device": 1, "healthy": False},
        claim(FIRM, {GPU: 2, "cpu": 4}, role=ROLE),
        claim(LENT, {GPU: 2}, role="ads", tier="lent"),
    ],
    [
        {"type": "node_drain", "node": "cpu-9"},
        {"type": "usage", "node": NODE, "claims": {FIRM: {"cpu": 3}}},
    ],
    [claim(WAITING, {GPU: 4}, role="web")],
    [claim(PICKY, {"cpu": 1}, role="ads", selector={LABEL[0]: "other"})],
]
"""Of pool `default`, a minute apart; round 1 is at START."""


def records():
    pools = Pools()
    for number, events in enumerate(ROUNDS):
        yield pools.engine("default").round(START + number * MINUTE, list(map(event_from, events)))
    nodes = [node(f"n{number}", {GPU: 4}) for number in range(BIG_NODES)]
    for number, events in enumerate([nodes, [claim("whole", {GPU: 4}, role=ROLE)]], 2):
        events = [event_from(event | {"pool": BIG_POOL}) for event in events]
        yield pools.engine(BIG_POOL).round(START + number * MINUTE, events)


def write(folder):
    write_journal(folder / "journal.jsonl", records())
    return folder / "journal.jsonl"
