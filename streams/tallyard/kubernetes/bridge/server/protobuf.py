"""Edits a ResourceClaim in protobuf, which carries every other field through byte for byte.

The API server compares opaque driver data as bytes, and JSON does not keep their spelling.
Only the fields that are read or changed here are declared.
"""

from functools import cache
from typing import Any

from tallyard.kubernetes.cluster import Object

_MAGIC = b"k8s\0"
_MESSAGES = {
    "Envelope": {"raw": (2, "Claim")},
    "Claim": {"metadata": (1, "Metadata"), "status": (3, "Status")},
    "Metadata": {"resourceVersion": (6, "string"), "finalizers": (14, "repeated string")},
    "Status": {"reservedFor": (2, "repeated Consumer")},
    "Consumer": {
        "apiGroup": (1, "string"),
        "resource": (3, "string"),
        "name": (4, "string"),
        "uid": (5, "string"),
    },
}


def with_lists_of(stored: bytes, claim: Object) -> bytes:
    """The stored claim, with the version, the finalizers and `reservedFor` of the given one."""
    envelope = _envelope_class().FromString(stored.removeprefix(_MAGIC))
    metadata, status = envelope.raw.metadata, envelope.raw.status
    metadata.resourceVersion = claim["metadata"]["resourceVersion"]
    metadata.finalizers[:] = claim["metadata"].get("finalizers") or ()
    del status.reservedFor[:]
    for user in claim.get("status", {}).get("reservedFor") or ():
        status.reservedFor.add(**{key: user[key] for key in _MESSAGES["Consumer"] if key in user})
    return _MAGIC + bytes(envelope.SerializeToString())


@cache
def _envelope_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="resource_claim.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            repeated, _, kind = declared.rpartition(" ")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind == "string":
                field.type = field.TYPE_STRING
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))
