"""`import sacct --compare` and `import swf --compare`."""

from msgspec.structs import astuple

from tallyard.cli.show.parts import grid, line, section
from tallyard.formats.human import human_duration
from tallyard.history.journal import name_some
from tallyard.simulation.logged_waits import Group, WaitComparison

_COLUMNS = ["jobs", "mean", "median", "p90", "longest"]


def show_waits(found: WaitComparison) -> None:
    line("Waits, recorded -> under Tallyard", "bold")
    if found.total:
        for title, groups in (("account", found.by_account), ("size", found.by_size)):
            section(f"By {title}")
            grid([title, *_COLUMNS], map(_cells, [*groups, found.total]), right=_COLUMNS)
    if names := found.never_started:
        left_out = f"Left out of both sides: {len(names):,} job(s) that never started here"
        line(f"{left_out}, for want of large enough nodes or under the policy: {name_some(names)}")
    if names := found.no_recorded_wait:
        left_out = f"Left out of both sides: {len(names):,} job(s) whose wait the log does not give"
        line(f"{left_out}, though they took their turn in the simulation: {name_some(names)}")
    if found.revoked:
        line(f"{found.revoked:,} job(s) were revoked for others, and not run again.")


def _cells(group: Group) -> list[object]:
    pairs = zip(astuple(group.recorded), astuple(group.simulated), strict=True)
    return [group.name, group.jobs, *(" -> ".join(map(human_duration, pair)) for pair in pairs)]
