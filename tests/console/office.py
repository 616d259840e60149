"""A full pool with a backlog, a revocation and many ended claims."""

from tallyard.formats.journal_file import write_journal
from tests.support.journals import HOUR, MINUTE, rounds
from tests.support.rounds import GPU, claim, node, release

MIDNIGHT = 1_772_323_200_000
"""2026-03-01 00:00 UTC."""
ENDED, BACKLOG = 60, 130
OWNER_WAITS = 6
"""The round in which `owner` revokes `guest`. It is bound in the next."""

FANS = {"from": MIDNIGHT + 7 * HOUR, "until": MIDNIGHT + 10 * HOUR, "reason": "new fans"}
_OLD = [f"Old-étude-{number}" for number in range(ENDED)]
ROUNDS = [
    (
        0,
        node("a10", {GPU: 4, "cpu": 8}, labels={"model": "A10"}),
        node("a100", {GPU: 4, "cpu": 8}, labels={"model": "A100"}),
        node("plain", {"cpu": 8}, labels={"model": "T40"}),
        {"type": "pool", "fairness_half_life_ms": HOUR},
        {"type": "window", "window": "fans", "nodes": ["plain"], **FANS},
        {"type": "role", "role": "ml", "guarantee": {GPU: 8}},
        {"type": "role", "role": "web", "guarantee": {GPU: 0.5}},
        claim(
            "train",
            {GPU: 4},
            role="ml/vision",
            user="ana",
            selector={"model": "A10"},
            max_run_ms=6 * HOUR,
        ),
        *(claim(name, {"cpu": 0.1}) for name in _OLD),
    ),
    (MINUTE, *map(release, _OLD), claim("slow", {"cpu": 1}, prebind=True)),
    (70 * MINUTE, claim("guest", {GPU: 4}, role="ads", tier="lent", user="bo")),
    (
        3 * HOUR,
        *(
            claim(f"Wait-{n}", {GPU: 4}, role="ads", user="bo", tier="lent", max_run_ms=HOUR)
            for n in range(BACKLOG)
        ),
    ),
    (3 * HOUR, claim("cpu-only", {"cpu": 64}, role="ml", user="cy")),
    (4 * HOUR - 30_000, claim("owner", {GPU: 3}, role="ml", user="cy")),
    (4 * HOUR, release("guest")),
]


def write(folder):
    write_journal(folder / "journal.jsonl", rounds(*((MIDNIGHT + t, *rest) for t, *rest in ROUNDS)))
    return folder / "journal.jsonl"
