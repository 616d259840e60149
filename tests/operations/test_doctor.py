import asyncio
import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AdminClient, ConfigEntry, ConfigResource
from confluent_kafka.admin import AlterConfigOpType as Operation

from rigs.kafka import flags, new_connection
from rigs.waiting import wait_for
from tallyard.client import BlockingClient
from tallyard.kafka.local_broker import LocalBroker, free_port
from tallyard.kafka.topics import ensure_topics
from tests.support.registry import SmallRegistry


@pytest.fixture
def doctor(tallyard):
    """Gives the findings that have a status, as text; failures must show in the exit status."""

    def run(kafka, status, *arguments):
        ran = tallyard("doctor", "--json", *(flags(kafka) if kafka else ()), *arguments)
        report = json.loads(ran.out)
        assert (ran.status == 0) == report["healthy"]
        assert report["healthy"] == all(one["status"] != "failed" for one in report["findings"])
        found = [one for one in report["findings"] if one["status"] == status]
        assert all(("remedy" in one) == (status != "ok") for one in found)
        return [f"{one['check']}: {one['message']}; {one.get('remedy', '')}" for one in found]

    return run


def test_settings_and_versions_need_no_broker(doctor, monkeypatch, closed_address):
    Path("s.toml").write_text("[worker]\npartition = 3")
    monkeypatch.setenv("TALLYARD_PREFX", "x")
    installed = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda n: "0.15.0" if n == "aiokafka" else installed(n)
    )
    assert "settings: TALLYARD_PREFX is not a setting; did you mean `TALLYARD_PREFIX`?" in doctor(
        None, "warning"
    )
    key, version, broker = doctor(None, "failed", "--config=s.toml")
    assert key.endswith("worker.partition: there is no such setting; did you mean `partitions`?")
    assert version.endswith("only 0.14.0 works; run `pip install aiokafka==0.14.0`")
    assert broker.startswith(f"broker: cannot reach Kafka at {closed_address}; start one")


def test_a_deployment_from_nothing_to_an_unsafe_topic(doctor, kafka, start_worker, monkeypatch):
    before = "\n".join(doctor(kafka, "warning"))
    assert "there are no topics" in before and "workers: none is running" in before
    worker = start_worker()
    with BlockingClient(kafka) as client:
        client.send({"type": "node_up", "node": "n", "resources": {"cpu": 1}})
    wait_for(lambda: worker.metric("events_total"))
    with SmallRegistry() as registry:
        well = "\n".join(doctor(kafka, "ok", "--schema-registry", registry.url))
    for said in ("rights: enough", "as this one is", "workers: 1 running", "answers"):
        assert said in well
    assert not worker.metric("doubts_total")
    monkeypatch.setattr("tallyard.operations.checkup.ENGINE_VERSION", 99)
    assert any("run one version everywhere" in line for line in doctor(kafka, "warning"))

    week = ConfigEntry("retention.ms", "604800000", incremental_operation=Operation.SET)
    topic = ConfigResource("topic", kafka.topic("journal"), incremental_configs=[week])
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    admin.incremental_alter_configs([topic])[topic].result()
    (fault,) = wait_for(lambda: doctor(kafka, "failed"))
    assert "--add-config retention.ms=-1" in fault


def test_rights_and_a_wrong_advertised_address(doctor, broker, tmp_path, closed_address):
    port = free_port()
    settings = {
        "listeners": f"{{default}},ASTRAY://127.0.0.1:{port}",
        "advertised.listeners": f"{{default}},ASTRAY://{closed_address}",
        "listener.security.protocol.map": "{default},ASTRAY:PLAINTEXT",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with LocalBroker(tmp_path / "kafka", settings=settings) as local:
        kafka, fresh = new_connection(local.address), new_connection(local.address)
        (astray,) = doctor(replace(kafka, brokers=f"127.0.0.1:{port}"), "failed")
        assert closed_address in astray and "advertised.listeners" in astray
        asyncio.run(ensure_topics(kafka, partitions=1))
        assert not doctor(kafka, "failed")
        # A resource with any ACL allows only what its ACLs say.
        allowed = [
            ("TOPIC", kafka.topic("commands"), "READ"),
            ("GROUP", kafka.group, "DESCRIBE"),
            ("TRANSACTIONAL_ID", kafka.prefix, "ALTER_CONFIGS"),
            ("TOPIC", fresh.prefix, "DESCRIBE"),
            ("BROKER", "kafka-cluster", "CLUSTER_ACTION"),
        ]
        admin = AdminClient({"bootstrap.servers": local.address})
        for kind, name, operation in allowed:
            pattern = "LITERAL" if kind == "BROKER" else "PREFIXED"
            acl = AclBinding(kind, name, pattern, "User:ANONYMOUS", "*", operation, "ALLOW")
            admin.create_acls([acl])[acl].result()
        del admin
        (create,) = wait_for(lambda: doctor(fresh, "failed"))
        assert create.startswith(f"rights: no Create on topic {fresh.prefix}.*; run `kafka-acls.sh")
        lacks = doctor(kafka, "failed")
        assert [line.partition(";")[0] for line in lacks] == [
            f"rights: no Write, DescribeConfigs on topic {kafka.topic('commands')}",
            f"rights: no Read on group {kafka.group}",
            f"rights: no Write on transactional-id {kafka.prefix}.partition-*",
        ]
        assert not doctor(kafka, "failed", "--as=consumer")
