"""Confluent's framing, against `confluent-kafka`'s own serializers."""

import json
from random import Random
from typing import get_args

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tallyard.errors import TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.confluent import AUTH_VARIABLE, Registry, RegistryUnavailable
from tallyard.formats.events import event_from, read_event
from tallyard.model.commands import AnyCommand
from tallyard.model.events import Decline, InputEvent, Release
from tests.support.avro import datum_of, record
from tests.support.messages import sample

CONTEXT = SerializationContext("topic", MessageField.VALUE)
NAMING = {"subject.name.strategy": topic_record_subject_name_strategy}


def serialize(server, schema, fields, references=()):
    client = SchemaRegistryClient({"url": server.url})
    text = Schema(json.dumps(schema), "AVRO", list(references))
    return AvroSerializer(client, text, conf=NAMING)(fields, CONTEXT)


def test_their_serializer_writes_every_event(server):
    registry, random = Registry(server.url), Random(1)
    client = SchemaRegistryClient({"url": server.url})
    for kind in get_args(InputEvent):
        schema = json.dumps(schemas.standalone(kind.__struct_config__.tag))
        event = sample(kind, random)
        value = AvroSerializer(client, schema, conf=NAMING)(datum_of(event), CONTEXT)
        assert read_event(value, registry) == event


def test_their_deserializer_reads_every_command(server):
    registry, random = Registry(server.url), Random(1)
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": server.url}), conf=NAMING)
    for kind in get_args(AnyCommand):
        command = sample(kind, random)
        value = registry.reframe(wire.encode(command), "topic")
        assert deserialize(value, CONTEXT) == datum_of(
            command, wire.layout_of(wire.encode(command))[0].schema
        )
        assert wire.decode_command(value, Registry(server.url)) == command
        assert f"topic-tallyard.{kind.__name__}" in server.subjects


def test_a_producers_own_schema_is_matched_by_name(server):
    tier = {"type": "enum", "name": "Tier", "symbols": ["firm", "lent"]}
    amounts = {"type": "map", "values": "float"}
    schema = record("Claim", resources=amounts, role=["string", "null"], tier=tier, claim="string")
    fields = {"resources": {"cpu": 1.5}, "role": None, "tier": "lent", "claim": "a"}
    found = read_event(serialize(server, schema, fields), Registry(server.url))
    assert found == event_from({"type": "claim", **fields})
    assert found.tier == "lent"


def test_a_producers_own_default_is_not_taken_for_ours(server):
    schema = record("Decline", framework="string", offers={"type": "array", "items": "string"})
    schema["fields"].append({"name": "refuse_ms", "type": "long", "default": 0})
    value = serialize(server, schema, {"framework": "f", "offers": []})
    assert read_event(value, Registry(server.url)) == Decline(framework="f", offers=(), refuse_ms=0)


def test_references_are_followed(server):
    gang = Schema(json.dumps(record("Team", name="string", size="int")), "AVRO")
    SchemaRegistryClient({"url": server.url}).register_schema("team/1", gang)
    schema = record("Claim", claim="string", resources="string", gang="com.example.Team")
    fields = {"claim": "a", "resources": "cpus:1", "gang": {"name": "g", "size": 2}}
    value = serialize(server, schema, fields, [SchemaReference("com.example.Team", "team/1", 1)])
    assert read_event(value, Registry(server.url)).gang.size == 2


@pytest.mark.parametrize(
    ("schema", "fields", "reason"),
    [
        (record("Release", claim="string", colour="int"), {"claim": "a", "colour": 1}, "colour"),
        (record("Release", claim="bytes"), {"claim": b"a"}, "claim: give a string"),
        (record("Other", claim="string"), {"claim": "a"}, "type: missing"),
        (record("Release", claim=["null", "Release"]), {"claim": None}, "claim: missing"),
    ],
)
def test_a_schema_that_does_not_fit_gives_a_reason(server, schema, fields, reason):
    assert reason in read_event(serialize(server, schema, fields), Registry(server.url)).reason


def test_the_registry_is_asked_once_for_each_schema(server):
    registry = Registry(server.url)
    for name in "abc":
        value = registry.reframe(wire.encode(Release(claim=name)), "topic")
        assert read_event(value, registry) == Release(claim=name)
    assert len(server.requests) == 2


def test_an_unknown_id_is_invalid_but_a_failing_registry_is_not(server):
    value = Registry(server.url).reframe(wire.encode(Release(claim="a")), "topic")
    assert "--schema-registry" in read_event(value).reason
    assert "has no /schemas/ids/9" in read_event(b"\0\0\0\0\x09", Registry(server.url)).reason
    with pytest.raises(RegistryUnavailable, match="404"):
        read_event(value, Registry(server.url + "/wrong"))

    registry, server.failures = Registry(server.url), 1000
    with pytest.raises(RegistryUnavailable, match="500 Error in the backend"):
        read_event(value, registry)
    server.failures = 1
    assert read_event(value, registry) == Release(claim="a")


def test_the_login_is_sent_and_never_shown(server, monkeypatch):
    server.authorization, value = "Basic bWU6cEBzcw==", wire.encode(Release(claim="a"))
    with pytest.raises(RegistryUnavailable, match="refused the login") as refusal:
        Registry(server.url.replace("//", "//me:hunter2@")).reframe(value, "topic")
    assert "hunter2" not in str(refusal.value)
    framed = Registry(server.url.replace("//", "//me:p%40ss@")).reframe(value, "topic")
    monkeypatch.setenv(AUTH_VARIABLE, "me:p@ss")
    assert read_event(framed, Registry(server.url)) == Release(claim="a")


@pytest.mark.parametrize("url", ["registry:8081", "file:///tmp", "http://", "http://[", ""])
def test_a_bad_address_is_refused(url):
    with pytest.raises(TallyardError, match="like http://host:8081"):
        Registry(url)
