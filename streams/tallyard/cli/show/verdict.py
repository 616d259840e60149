"""`audit`."""

from rich.text import Text

from tallyard.audit.verdict import Fault, Verdict
from tallyard.cli.output import console
from tallyard.cli.show.parts import line
from tallyard.formats.human import counted, plain

_STYLES = {"passed": "green", "partial": "yellow", "failed": "bold red"}
_GAPS_SHOWN = 20


def show_verdict(verdict: Verdict) -> None:
    """A line for each check, the head, and the verdict last."""
    for check in verdict.checks:
        outcome = (f"{check.outcome:<9}", _STYLES.get(check.outcome, "dim"))
        text = Text.assemble(f"{check.name:<12}", outcome, plain(check.detail))
        text.rstrip()
        console.print(text, soft_wrap=True)
        shown, more = check.gaps[:_GAPS_SHOWN], len(check.gaps[_GAPS_SHOWN:])
        for gap in (*shown, *[f"and {more:,} more; --json has them all"] * bool(more)):
            console.print(Text(f"{'':<21}{plain(gap)}"), soft_wrap=True)
    line("")
    if verdict.fault is not None:
        line(f"NOT SOUND: {fault_text(verdict.fault)}", "bold red")
    elif not verdict.pools:
        line("Sound, but empty: the journal has no rounds.", "yellow")
    else:
        line(f"Head: {verdict.head}")
        extent = f"{counted(verdict.rounds, 'round')} of {counted(len(verdict.pools), 'pool')}"
        if gaps := incomplete(verdict):
            line(f"Sound as far as checked: {extent}; incomplete: {', '.join(gaps)}.", "yellow")
        else:
            line(f"Sound: {extent}.", "bold green")


def incomplete(verdict: Verdict) -> list[str]:
    """The checks that apply to this journal, but could not cover all of it."""
    return [
        check.name
        for check in verdict.checks
        if check.outcome == "partial" or (check.name, check.outcome) == ("decisions", "skipped")
    ]


def fault_text(fault: Fault) -> str:
    which = "a round" if fault.round is None else f"round {fault.round}"
    whose = "" if fault.pool is None else f" of pool {fault.pool}"
    return f"{which}{whose}: {fault.reason}" + (f" (at {fault.place})" if fault.place else "")
