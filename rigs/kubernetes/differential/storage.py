"""Cases of volume claims that wait for their first pod."""

from rigs.kubernetes import objects as k

_STORAGE = "storage.k8s.io/v1"
_SIZES = ("1Gi", "5Gi", "10Gi")


def unbound_volumes(case):
    """Adds a class, volumes and claims, and returns the pod's `volumes`."""
    rng, chance, name = case.rng, case.chance, case.name
    case.features.add("unbound volumes")
    fields = {"volumeBindingMode": "Immediate"} if chance(0.05) else {}
    if has_provisioner := chance(0.5):
        fields["provisioner"] = f"{name}.example.com"
        if chance(0.5):
            zones = [{"key": "zone", "values": rng.sample("abc", rng.randint(1, 2))}]
            fields["allowedTopologies"] = [{"matchLabelExpressions": zones}]
    case.objects.append(k.storage_class(name, **fields))
    if has_capacity := has_provisioner and chance(0.5):
        _capacities(case)
    for n in range(rng.randint(0, 2) if has_provisioner else rng.randint(2, 8)):
        case.objects.append(_volume(case, f"{name}-{n}"))
    names = [f"data{n}" for n in range(rng.choice((1, 1, 2, 3)))]
    for claim_name in names:
        spec = {"selector": {"matchLabels": {"speed": "fast"}}} if chance(0.12) else {}
        spec |= {"accessModes": ["ReadWriteMany"]} if chance(0.1) else {}
        claim = k.volume_claim(claim_name, name, rng.choice(_SIZES[:2]), name, **spec)
        if not has_capacity and chance(0.1):
            selected = {"volume.kubernetes.io/selected-node": rng.choice(case.nodes)}
            claim["metadata"]["annotations"] = selected
        case.objects.append(claim)
    return k.mounts(*names)


def _volume(case, name):
    rng, chance = case.rng, case.chance
    on_node = k.labelled("kubernetes.io/hostname", rng.choice(case.nodes))
    reach = rng.choice((on_node, on_node, k.labelled("zone", rng.choice("abc")), None))
    spec = {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]} if chance(0.4) else {}
    spec |= {"volumeMode": "Block"} if chance(0.07) else {}
    if chance(0.07):
        spec["claimRef"] = {"namespace": case.name, "name": "another"}
    volume = k.volume(name, case.name, rng.choice(_SIZES), reach, **spec)
    volume["metadata"]["labels"] = {"speed": rng.choice(("fast", "slow"))}
    return volume | {"status": {"phase": "Available" if chance(0.93) else "Released"}}


def _capacities(case):
    name = case.name
    case.objects.append(
        k.plain(_STORAGE, "CSIDriver", f"{name}.example.com", spec={"storageCapacity": True})
    )
    for zone in case.rng.sample("abc", 2):
        fields = {
            "capacity": case.rng.choice(_SIZES),
            "nodeTopology": {"matchLabels": {"zone": zone}},
        }
        fields |= {"maximumVolumeSize": "2Gi"} if case.chance(0.2) else {}
        case.objects.append(
            k.plain(_STORAGE, "CSIStorageCapacity", zone, name, storageClassName=name, **fields)
        )


def limited_volumes(case):
    """Adds limits and running pods with volumes, and returns the pod's `volumes`."""
    rng, name, driver = case.rng, case.name, f"{case.name}.example.com"
    case.features.add("volume limits")
    case.objects.append(k.storage_class(name, driver))
    claims = [f"data{n}" for n in range(5)]
    for claim_name in claims:
        claim = k.volume_claim(claim_name, name, namespace=name)
        if case.chance(0.7):
            claim["spec"]["volumeName"] = f"{name}-{claim_name}"
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            owner = {"namespace": name, "name": claim_name}
            case.objects.append(
                k.volume(f"{name}-{claim_name}", name, driver=driver, claimRef=owner)
            )
        case.objects.append(claim)
    for node in case.nodes:
        if case.chance(0.85):
            case.objects.append(k.csi_node(node, driver, rng.randint(1, 3)))
        mounted = k.mounts(*rng.sample(claims, rng.randint(0, 3)))
        case.objects.append(k.pod(f"on-{node}", namespace=name, nodeName=node, volumes=mounted))
    return k.mounts(*rng.sample(claims, rng.randint(1, 2)))
