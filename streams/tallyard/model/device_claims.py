"""Checks on device claims that need CEL, and so are not made each time a journal is read."""

from tallyard.model import cel
from tallyard.model.structured import DeviceClaim
from tallyard.model.values import excerpt

MAX_REQUESTS = 64

Claims = tuple[DeviceClaim, ...]


def problem(claims: Claims) -> str | None:
    """Why these device claims can never be served."""
    if len({claim.name for claim in claims}) < len(claims):
        return "device_claims: a name is used twice"
    requests = sum(len(claim.requests) for claim in claims)
    if max(requests, sum(len(claim.constraints) for claim in claims)) > MAX_REQUESTS:
        return f"device_claims: at most {MAX_REQUESTS} requests, and as many constraints, in all"
    for claim in claims:
        for request in claim.requests:
            for name, option in request.options():
                for number, selector in enumerate(option.selectors):
                    if found := cel.problem(selector):
                        return f"device_claims: {place(claim, name)}, selector {number}: {found}"
    return None


def place(claim: DeviceClaim, request: str) -> str:
    return f"request {excerpt(request)} of {excerpt(claim.name)}"
