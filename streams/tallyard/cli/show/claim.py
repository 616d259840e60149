"""`describe claim`, `history` and `explain`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from tallyard.cli.output import human_duration, human_resources, human_time
from tallyard.cli.show.parts import brief, device_numbers, facts, grid, heading, line, section
from tallyard.history import views
from tallyard.model import commands, events, notes


def show_claim(view: views.ClaimView) -> None:
    heading(f"Claim {view.claim}", view)
    asked, gang = view.asked, view.asked.gang
    selector = (
        f"{key}={value if isinstance(value, str) else '|'.join(value)}"
        for key, value in (asked.selector or {}).items()
    )
    facts(
        [
            ("state", _state(view)),
            ("asks for", human_resources(asked.resources)),
            ("device claims", ", ".join(each.name for each in asked.device_claims)),
            ("role", asked.role),
            ("tier", view.grant.tier if view.grant else asked.tier),
            ("priority", asked.priority or None),
            ("arrived", human_time(view.arrived)),
            ("framework", view.framework),
            ("selector", ", ".join(selector)),
            ("tolerates", ", ".join(each.key or "everything" for each in asked.tolerations)),
            ("gang", gang and f"{gang.name}: {len(view.gang_members)} of {gang.size} members"),
            *(_grant_facts(view.grant) if view.grant else ()),
            ("last used", (view.used and human_resources(view.used)) or None),
            ("throttled to", brief(view.throttled_to)),
            ("failed attempts", view.failures or None),
            ("next try", view.retry_at and human_time(view.retry_at)),
            ("room is held on", view.held_on),
            ("nodes set aside", ", ".join(view.set_aside)),
        ]
    )


def _state(view: views.ClaimView) -> str:
    if view.revoke is not None:
        return f"revoked ({_revoke(view.revoke)})"
    since = view.grant.time if view.grant else view.arrived
    hint = "" if view.grant else "; `tallyard explain` says why"
    return f"{view.state} for {human_duration(view.now - since)}{hint}"


def _grant_facts(grant: commands.Grant) -> list[tuple[str, object]]:
    given = (d for allocation in grant.allocations for d in allocation.devices)
    in_order = (f"{name} {list(numbers)}" for name, numbers in (grant.devices or {}).items())
    return [
        ("node", grant.node + " (adopted)" * grant.adopted),
        (
            "devices",
            ", ".join([*in_order, *(f"{d.driver}/{d.device_pool}/{d.device}" for d in given)]),
        ),
        ("NICs", ", ".join(grant.nics)),
        ("rank", grant.rank),
        ("basis", grant.basis),
        ("reservation of", grant.reserved_for),
        ("scavenged", brief(grant.scavenged)),
        ("attempt", grant.attempt if grant.attempt > 1 else None),
    ]


def show_history(view: views.ClaimHistory) -> None:
    for number, (pool, steps) in enumerate(groupby(view.steps, lambda step: step.pool)):
        if number:
            line("")
        line(f"Claim {view.claim} in pool {pool}", "bold")
        rows, before = [], None
        for step, text in _without_resends(steps):
            gap = human_duration(step.time - before) if before not in (None, step.time) else ""
            rows.append([step.round, human_time(step.time), gap, step.what, text])
            before = step.time
        grid(["round", "time", "after", "what", "detail"], rows, right=("round", "after"))
    if view.trimmed:
        line("Earlier rounds were trimmed; --archive FILE adds them.", "dim")


def _without_resends(steps: Iterable[views.Step]) -> Iterator[tuple[views.Step, str]]:
    """A revoke is sent every `grace_ms` until it is obeyed: the first and the last are shown."""
    for is_revoke, alike in groupby(steps, lambda step: step.what == "revoke"):
        first, *rest = alike
        yield first, detail(first)
        if is_revoke and len(rest) > 1:
            yield rest[-1], f"{detail(rest[-1])} (sent {len(rest) + 1:,} times)"
        else:
            yield from ((step, detail(step)) for step in rest)


def detail(step: views.Step) -> str:
    message: Any = step.message
    if step.what == "gains":
        return f"{message.claim} is revoked for it on {message.node} ({message.reason})"
    match message:
        case events.Claim():
            tier = f", {message.tier}" if message.tier else ""
            return f"{brief(message.resources) or 'nothing'}; role {message.role}{tier}"
        case events.Accept():
            return f"by {message.framework}, out of {', '.join(message.offers)}"
        case events.Ack():
            outcome = (
                "succeeded" if message.ok else f"failed: {message.reason or 'no reason given'}"
            )
            return f"{message.step} of attempt {message.attempt} {outcome}"
        case commands.Grant():
            where = ", ".join(filter(None, [message.node, device_numbers(message.devices)]))
            how = "adopted" if message.adopted else f"by {message.basis}"
            again = f", attempt {message.attempt}" if message.attempt > 1 else ""
            return f"{where}; {message.tier}, {how}{again}"
        case commands.Unreserve():
            retry = f"; next try at {human_time(message.retry_at)}" if message.retry_at else ""
            return f"{message.node}: {message.reason} {message.detail}".strip() + retry
        case commands.Revoke():
            return f"{message.node}: {_revoke(message)}"
        case commands.Throttle():
            return f"capped at {brief(message.resources)}" if message.resources else "cap lifted"
        case commands.Pending():
            return f"{message.reason}: {message.detail}"
        case commands.Reject():
            return message.reason
        case notes.Hold():
            return f"what is freed on {message.node} is kept for it"
        case notes.SetAside():
            return ", ".join(message.nodes) or "ended"
    return ""


def _revoke(revoke: commands.Revoke) -> str:
    gainer = f", for {revoke.gainer}" if revoke.gainer else ""
    return f"{revoke.reason}{gainer}; deadline {human_time(revoke.deadline)}"


def show_explanation(view: views.Explanation) -> None:
    heading(f"Claim {view.claim}", view)
    line(f"  {view.summary}")
    if view.tests:
        section("Nodes", f"{view.nodes:,} in the pool; each is counted at the first test it fails")
        rows = []
        for test in view.tests:
            more = ", ..." if test.nodes > len(test.examples) else ""
            rows.append([test.nodes, test.says, ", ".join(test.examples) + more])
        grid(["nodes", "test", "such as"], rows, right=["nodes"])
    for title, sentences in (("Why", view.because), ("What would change it", view.remedies)):
        if sentences:
            section(title)
            for sentence in sentences:
                line(f"  - {sentence}")
