"""Whether this installation has the estimators, QoS controllers and plug-ins of a journal."""

from tallyard.allocation.fit.plugins import missing_plugin
from tallyard.allocation.phases.usage.extensions import missing_extension
from tallyard.model.commands import Reject
from tallyard.model.events import SetPool
from tallyard.model.record import Record
from tallyard.model.settings import Settings

_MISSING = "not installed"


def missing_for(settings: Settings | SetPool) -> str | None:
    """Names what these settings need and no package supplies."""
    setting = settings.oversubscription
    return missing_plugin(settings.plugins or ()) or (
        missing_extension(setting) if setting else None
    )


def compare_installations(record: Record) -> tuple[str | None, bool]:
    """What the round's settings need that is missing here; and whether it refused settings for
    want of something that is here, so that deciding it again would accept them."""
    missing, refused_wrongly = None, False
    reasons = {c.event: c.reason for c in record.commands if type(c) is Reject}
    for position, event in enumerate(record.events):
        if type(event) is SetPool:
            if position not in reasons:
                missing = missing or missing_for(event)
            elif _MISSING in reasons[position] and (event.plugins or event.oversubscription):
                here = missing_for(event)
                refused_wrongly |= here is None or here not in reasons[position]
    return missing, refused_wrongly
