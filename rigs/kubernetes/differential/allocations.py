"""Judges the devices that Tallyard chose, from the Kubernetes objects alone."""

import json
from collections import Counter

import msgspec

from rigs.kubernetes.differential.answers import claim_name, of_kind
from tallyard.model import cel
from tallyard.model.device_values import parse_quantity
from tallyard.model.structured import Device


def allocation_faults(case, bind):
    """What is wrong with a bind's devices, judged from the Kubernetes objects alone."""
    claims = {claim_name(claim): claim for claim in of_kind(case, "ResourceClaim")}
    given = {each["name"]: each.get("devices", []) for each in bind.get("allocations", ())}
    wanted = {
        each.get("resourceClaimName") for each in case["pod"]["spec"].get("resourceClaims", ())
    }
    if {name.partition("/")[2] for name in given if name in claims} != wanted:
        yield f"allocations for {sorted(given)}, not {sorted(wanted)}"
    uses, reachable = [], _reachable(case, bind["node"])
    for name in claims | given:
        claim = claims.get(name, {})
        held = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
        picks = [((d["driver"], d["device_pool"], d["device"]), d) for d in given.get(name, ())]
        if held is not None:
            before = [(d["driver"], d["pool"], d["device"]) for d in held]
            uses += [
                (id_, d.get("consumedCapacity", {})) for id_, d in zip(before, held, strict=True)
            ]
            if name in given and [id_ for id_, _ in picks] != before:
                yield f"{name} was given other devices than it has"
        elif name in given:
            uses += [
                (id_, {each["name"]: each["amount"] for each in pick.get("consumed", ())})
                for id_, pick in picks
                if not pick.get("admin_access")
            ]
            if not dict(picks).keys() <= reachable.keys():
                yield f"{name} has a device that the node does not reach"
            elif claim:
                yield from _claim_faults(case, claim["spec"]["devices"], picks, reachable)
    yield from _overuse(case, uses, reachable)


def _overuse(case, uses, reachable):
    left = Counter()
    for spec in (found["spec"] for found in of_kind(case, "ResourceSlice")):
        for each in spec.get("sharedCounters", ()):
            for name, counter in each["counters"].items():
                left[spec["pool"]["name"], each["name"], name] += parse_quantity(counter["value"])
    for id_, count in Counter(id_ for id_, _ in uses).items():
        device = reachable.get(id_)
        if device and count > 1 and not device.get("allowMultipleAllocations"):
            yield f"{id_} is given twice"
        for each in device.get("consumesCounters", ()) if device else ():
            for name, counter in each["counters"].items():
                left[id_[1], each["counterSet"], name] -= parse_quantity(counter["value"])
        for name, whole in device.get("capacity", {}).items() if device else ():
            taken = (amounts.get(name, "0") for other, amounts in uses if other == id_)
            left[*id_, name] = parse_quantity(whole["value"]) - sum(map(parse_quantity, taken))
    yield from (f"{limit} is overdrawn" for limit, amount in left.items() if amount < 0)


def _reachable(case, node):
    labels = next(n for n in of_kind(case, "Node") if n["metadata"]["name"] == node)["metadata"]

    def reaches(where):
        return where.get("nodeName", node) == node and all(
            _holds(part, labels.get("labels", {}).get(part["key"]))
            for term in where.get("nodeSelector", {}).get("nodeSelectorTerms", ())
            for part in term.get("matchExpressions", ())
        )

    specs = list(filter(reaches, (found["spec"] for found in of_kind(case, "ResourceSlice"))))
    newest = {}
    for spec in sorted(specs, key=lambda spec: spec["pool"]["generation"]):
        newest[spec["driver"], spec["pool"]["name"]] = spec["pool"]["generation"]
    return {
        (spec["driver"], spec["pool"]["name"], device["name"]): device
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["driver"], spec["pool"]["name"]]
        for device in filter(reaches, spec.get("devices") or ())
    }


def _holds(part, label):
    operator, values = part["operator"], part.get("values", [])
    if operator in ("Gt", "Lt"):
        sign = 1 if operator == "Gt" else -1
        return (label or "").isdigit() and sign * (int(label) - int(values[0])) > 0
    found = label in values if values else label is not None
    return found == (operator in ("In", "Exists"))


def _claim_faults(case, wanted, picks, reachable):
    classes = {found["metadata"]["name"]: found["spec"] for found in of_kind(case, "DeviceClass")}
    for request in wanted["requests"]:
        name = request["name"]
        options = {f"{name}/{each['name']}": each for each in request.get("firstAvailable", ())}
        options = options or {name: request["exactly"]}
        served = {pick["request"] for _, pick in picks} & options.keys()
        if len(served) != 1:
            yield f"request {name} is served by {sorted(served)}"
            continue
        option = options[name := served.pop()]
        selectors = classes[option["deviceClassName"]].get("selectors", [])
        selectors = selectors + option.get("selectors", [])
        fitting = {id_ for id_, device in reachable.items() if _selected(id_[0], device, selectors)}
        got = {id_ for id_, pick in picks if pick["request"] == name}
        count = len(fitting) if option.get("allocationMode") == "All" else option.get("count", 1)
        for id_ in got:
            for taint in reachable[id_].get("taints", ()):
                if not any(_tolerates(each, taint) for each in option.get("tolerations", ())):
                    yield f"request {name} does not tolerate {id_}"
        if len(got) != count or not got <= fitting:
            yield f"request {name} needs {count} of {sorted(fitting)}, and has {sorted(got)}"
    for constraint in wanted.get("constraints", ()):
        attribute = constraint.get("matchAttribute") or constraint["distinctAttribute"]
        names = set(constraint.get("requests", ()))
        values = [
            json.dumps(listed.get(attribute) or listed.get(attribute.removeprefix(id_[0] + "/")))
            for id_, pick in picks
            if not names or names & {pick["request"], pick["request"].partition("/")[0]}
            for listed in [reachable[id_].get("attributes", {})]
        ]
        most = 1 if "matchAttribute" in constraint else len(values)
        if (values and len(set(values)) != most) or "null" in values:
            yield f"{attribute} has the values {sorted(values)}"


def _selected(driver, device, selectors):
    capacity = {name: str(each["value"]) for name, each in device.get("capacity", {}).items()}
    seen = {
        "name": device["name"],
        "attributes": device.get("attributes", {}),
        "capacity": capacity,
    }
    facts = cel.facts(driver, msgspec.convert(seen, Device))
    return all(cel.verdict(each["cel"]["expression"], facts) is True for each in selectors)


def _tolerates(toleration, taint):
    is_about = all(toleration.get(key, taint[key]) == taint[key] for key in ("key", "effect"))
    return is_about and toleration.get("value", taint["value"]) == taint["value"]
