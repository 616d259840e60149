"""Records work that already runs on a node, without any check of fit."""

from tallyard.allocation.fit import reservations
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.request import Spot
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Bank
from tallyard.model.quantities import UNIT
from tallyard.model.settings import DeviceScore
from tallyard.placement.devices import choose_devices


def adopted_spot(ledger: Ledger, fitter: Fitter, claim: ClaimState, node: Node) -> Spot:
    spec, request = claim.spec, fitter.request(claim)
    wanted = request.demand.physical
    devices = dict(spec.adopt.devices if spec.adopt else {})
    for name, bank in node.room.banks.items():
        if name in wanted.amounts and name not in devices:
            devices[name] = _guess_devices(bank, wanted.amounts[name], ledger.settings.device_score)
    devices = {name: given for name, given in sorted(devices.items()) if given}
    scavenged, inside = request.demand.scavenged, fitter.terms_on(request, node)[0].inside
    spot = Spot(node, spec.tier or "firm", spec.resources, scavenged, devices or None, inside)
    if drawn := reservations.draw(node, node.room, spec.role, wanted, "own"):
        spot.reserved_for, spot.reserved = drawn
        spot.inside_reservation = reservations.is_inside_reservation(node, drawn[0] or "", wanted)
    if spec.tier is None and ledger.settings.revocable_by_default and not spot.entitled:
        spot.tier = "lent"
    if spec.device_claims:
        spot.allocations = fitter.solver.adopted(spec.device_claims)
    return spot


def _guess_devices(bank: Bank, amount: int, score: DeviceScore) -> tuple[int, ...]:
    """The best free set or, on a node that is over, the least loaded devices."""
    least_loaded = sorted(range(bank.count), key=bank.load.__getitem__)
    fallback = tuple(sorted(least_loaded[: -(-amount // UNIT)]))
    return choose_devices(bank, amount, "prefer", score) or fallback
