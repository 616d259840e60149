"""Builders of small Kubernetes objects that a real API server accepts."""

DRIVER = "ppu.example.com"
_DRA = "resource.k8s.io/v1"
_ATTRIBUTE_TYPES = {bool: "bool", int: "int", str: "string"}


def node(name, resources=None, labels=None, annotations=None, **spec):
    amounts = {"cpu": "8", "memory": "32Gi", "pods": "110"} | (resources or {})
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    status = {"capacity": amounts, "allocatable": amounts}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def container(name="main", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def pod(name, limits=None, claims=(), labels=None, annotations=None, namespace="default", **spec):
    """`claims` are names of ResourceClaims."""
    references = [{"name": f"c{n}", "resourceClaimName": each} for n, each in enumerate(claims)]
    metadata = {"name": name, "namespace": namespace}
    metadata |= {"labels": labels or {}, "annotations": annotations or {}}
    spec = {"containers": [container(limits=limits)], "resourceClaims": references} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name="ppu", *expressions):
    spec = {"selectors": selectors(expressions)}
    return {"apiVersion": _DRA, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def device(name, capacity=None, **attributes):
    """An attribute is a plain value, or already in the API's form, as a version must be."""
    typed = {
        key: value if isinstance(value, dict) else {_ATTRIBUTE_TYPES[type(value)]: value}
        for key, value in attributes.items()
    }
    amounts = {key: {"value": value} for key, value in (capacity or {}).items()}
    return {"name": name, "attributes": typed, "capacity": amounts}


def resource_slice(pool, devices, name=None, driver=DRIVER, generation=1, slices=1, **reach):
    """`devices` may be a count. Unless `reach` says otherwise, the pool is its node's name."""
    listed = [device(f"d{n}") for n in range(devices)] if isinstance(devices, int) else devices
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slices},
        "devices": listed or None,
        **(reach or {"nodeName": pool}),
    }
    metadata = {"name": name or f"{pool}-{driver}"}
    return {"apiVersion": _DRA, "kind": "ResourceSlice", "metadata": metadata, "spec": spec}


def option(count=1, *expressions, device_class="ppu", **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {
        "deviceClassName": device_class,
        "selectors": selectors(expressions),
        **amount,
        **fields,
    }


def exactly(count=1, *expressions, **fields):
    return {"exactly": option(count, *expressions, **fields)}


def first_available(*options):
    return {"firstAvailable": [{"name": f"o{n}", **each} for n, each in enumerate(options)]}


def resource_claim(name, *requests, constraints=(), namespace="default"):
    """Its requests are named r0, r1 and so on."""
    named = [{"name": f"r{n}", **request} for n, request in enumerate(requests)]
    return {
        "apiVersion": _DRA,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"devices": {"requests": named, "constraints": list(constraints)}},
    }


def only_on(node_name):
    """A node selector."""
    field = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}


def allocated(claim, pool, devices, driver=DRIVER):
    """The claim, holding these devices of the node that the pool is named after."""
    results = [{"request": "r0", "driver": driver, "pool": pool, "device": d} for d in devices]
    allocation = {"devices": {"results": results}, "nodeSelector": only_on(pool)}
    return claim | {"status": {"allocation": allocation}}


def plain(version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": metadata | fields.pop("metadata", {}),
        **fields,
    }


def taint_rule(name, minor_version, key="example.com/repair", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": "NoSchedule"}}
    version = _DRA if minor_version >= 37 else "resource.k8s.io/v1alpha3"
    return plain(version, "DeviceTaintRule", name, spec=spec)


def counters(name, key="name", **amounts):
    """A slice's counter set or, with the key `counterSet`, what a device draws on it."""
    return {key: name, "counters": {each: {"value": amount} for each, amount in amounts.items()}}


def labelled(key, *values):
    """A node selector."""
    return {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
        ]
    }


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return plain("storage.k8s.io/v1", "StorageClass", name, **fields)


def volume(name, storage_class, size="10Gi", reach=None, driver="disk.example.com", **spec):
    """`reach` is a node selector."""
    spec = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "csi": {"driver": driver, "volumeHandle": name},
        **({"nodeAffinity": {"required": reach}} if reach else {}),
    } | spec
    return plain("v1", "PersistentVolume", name, spec=spec)


def volume_claim(name, storage_class, size="5Gi", namespace="default", **spec):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    spec = {"storageClassName": storage_class} | wanted | spec
    return plain("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def mounts(*claims):
    return [
        {"name": f"v{n}", "persistentVolumeClaim": {"claimName": c}} for n, c in enumerate(claims)
    ]


def definition(group, version, kind="PodGroup", **version_fields):
    """A CRD whose objects may have any field."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {"name": version, "served": True, "storage": True, "schema": schema, **version_fields}
        ],
    }
    return plain(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )


def csi_node(name, driver, limit):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return plain("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def required(kind, key, **labels):
    """A pod's `affinity`. `kind` is `podAffinity` or `podAntiAffinity`."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
