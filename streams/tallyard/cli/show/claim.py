"""`describe claim`, `history` and `explain`."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from tallyard.cli.show.parts import facts, grid, heading, line, section
from tallyard.formats.human import (
    brief,
    human_duration,
    human_resources,
    human_time,
)
from tallyard.history import views
from tallyard.history.steps import describe_revoke, detail
from tallyard.model import commands, events
from tallyard.model.jobs import Outcome

_TAILS_SHOWN = 8

_END_BASES = {
    "limit": "by its time limit",
    "history": "judging by claims that have ended",
    "revoked": "by the deadline of its revoke",
}


def show_claim(view: views.ClaimView) -> None:
    heading(f"Claim {view.claim}", view)
    asked, gang, end = view.asked, view.asked.gang, view.expected_end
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
            ("user", asked.user),
            ("tier", view.grant.tier if view.grant else asked.tier),
            ("priority", asked.priority or None),
            ("arrived", human_time(view.arrived)),
            ("job", asked.job and asked.job.name),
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
            ("room is planned on", ", ".join(view.set_aside)),
            ("time limit", view.max_run_ms and human_duration(view.max_run_ms)),
            ("expected end", end and f"{_ahead(end.time, view.now)}, {_END_BASES[end.basis]}"),
        ]
    )
    _show_estimate(view.estimate, view.now)


def _show_estimate(estimate: views.Estimate | None, now: int) -> None:
    if estimate is not None:
        section("When")
        place = f"{estimate.place:,} of {estimate.in_line:,} in its role"
        if estimate.roles_in_line > 1:
            roles = f"{estimate.role_place:,} of the {estimate.roles_in_line:,}"
            place += f"; its role is number {roles} that wait"
        start = "not known" if estimate.start is None else _ahead(estimate.start, now)
        facts([("place in line", place), ("estimated start", start)])
        line(f"  {estimate.rests_on}")


def _ahead(time: int, now: int) -> str:
    return f"{human_time(time)} ({f'in {human_duration(time - now)}' if time > now else 'now'})"


def _state(view: views.ClaimView) -> str:
    if view.revoke is not None:
        return f"revoked ({describe_revoke(view.revoke)})"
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
        rows, before, own = [], None, list(steps)
        for step, text in _without_resends(own):
            gap = human_duration(step.time - before) if before not in (None, step.time) else ""
            member = getattr(step.message, "claim", None) if step.what != "gains" else None
            member = "" if member in (None, view.claim) else member
            rows.append([step.round, human_time(step.time), gap, member, step.what, text])
            before = step.time
        grid(["round", "time", "after", "claim", "what", "detail"], rows, right=("round", "after"))
        _show_errors(own)
    if view.trimmed:
        line("Earlier rounds were trimmed; --archive FILE adds them.", "dim")


def _show_errors(steps: Iterable[views.Step]) -> None:
    releases = (step.message for step in steps if isinstance(step.message, events.Release))
    failed = [each for each in releases if each.outcome and _has_error(each.outcome)]
    failed.sort(key=lambda each: not (each.outcome and each.outcome.finished))  # Crashes first.
    for release in failed[:_TAILS_SHOWN]:
        assert release.outcome
        section(f"Standard error of {release.claim}", f"the end of attempt {release.attempt or 1}")
        for text in release.outcome.stderr.expandtabs().splitlines():
            line(f"  {text}")


def _has_error(outcome: Outcome) -> bool:
    return outcome.failed and bool(outcome.stderr)


def _without_resends(steps: Iterable[views.Step]) -> Iterator[tuple[views.Step, str]]:
    """A revoke is sent every `grace_ms` until it is obeyed: the first and the last are shown."""
    for is_revoke, alike in groupby(
        steps, lambda step: step.what == "revoke" and getattr(step.message, "claim", None)
    ):
        first, *rest = alike
        yield first, detail(first)
        if is_revoke and len(rest) > 1:
            yield rest[-1], f"{detail(rest[-1])} (sent {len(rest) + 1:,} times)"
        else:
            yield from ((step, detail(step)) for step in rest)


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
    _show_estimate(view.estimate, view.now)
