"""TLS, SASL and the ACLs of docs/security.md, against a broker that enforces them."""

import asyncio
import os
import subprocess
from dataclasses import replace

import pytest
from aiokafka.errors import TopicAuthorizationFailedError
from confluent_kafka.admin import AclBinding, AdminClient

from tallyard.client import Client, Connection, TallyardError
from tallyard.kafka.local_broker import LocalBroker, free_port
from tallyard.kafka.topics import ensure_topics, partition_counts
from tests.kafka.helpers import brief, claim, eventually, node, produce, running, take
from tests.support.kafka import Worker, run_tallyard
from tests.support.needs import ROOT, program

pytestmark = pytest.mark.xdist_group("secure_broker")

PASSWORDS = {user: f"secret-of-{user}" for user in ("worker", "producer", "consumer", "auditor")}
_MODULE = "org.apache.kafka.common.security.{} required {};"


def documented_rights():
    """The table's rows: user, kind of resource, names, operations."""
    for line in (ROOT / "docs" / "security.md").read_text().splitlines():
        cells = [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
        if len(cells) == 4 and cells[0] in PASSWORDS:
            user, resource, names, operations = cells
            for name in names.split(", "):
                for operation in operations.split(", "):
                    yield AclBinding(
                        resource.upper().replace(" ", "_"),
                        name.removesuffix("*"),
                        "PREFIXED" if name.endswith("*") else "LITERAL",
                        f"User:{user}",
                        "*",
                        operation.upper().replace("DESCRIBECONFIGS", "DESCRIBE_CONFIGS"),
                        "ALLOW",
                    )


@pytest.fixture(scope="module")
def secure(broker, tmp_path_factory):
    """Gives a user's connection. A third listener asks for a client certificate instead."""
    folder, port, mutual = tmp_path_factory.mktemp("secure"), free_port(), free_port()
    key, cert, both = (folder / name for name in ("key.pem", "cert.pem", "both.pem"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    both.write_text(key.read_text() + cert.read_text())
    listeners = f"{{default}},SECURE://127.0.0.1:{port},MUTUAL://127.0.0.1:{mutual}"
    scram = _MODULE.format("scram.ScramLoginModule", "")
    plain = _MODULE.format("plain.PlainLoginModule", f'user_producer="{PASSWORDS["producer"]}"')
    settings = {
        "listeners": listeners,
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "{default},SECURE:SASL_SSL,MUTUAL:SSL",
        "listener.name.mutual.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(both),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(cert),
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.secure.plain.sasl.jaas.config": plain,
        "listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=test",
    }
    mechanisms = {"producer": "PLAIN", "consumer": "SCRAM-SHA-256"}
    users = [
        f"--add-scram={mechanisms.get(user, 'SCRAM-SHA-512')}=[name={user},password={password}]"
        for user, password in PASSWORDS.items()
        if user != "producer"
    ]

    def connection(user):
        if user == "certificate":
            return Connection(f"127.0.0.1:{mutual}", ca_file=cert, cert_file=cert, key_file=key)
        return Connection(
            f"127.0.0.1:{port}",
            ca_file=cert,
            sasl_mechanism=mechanisms.get(user, "SCRAM-SHA-512"),
            sasl_user=user,
            sasl_password=PASSWORDS[user],
        )

    local = LocalBroker(folder / "kafka", settings=settings, format_arguments=users)
    local.start()
    try:
        admin = AdminClient({"bootstrap.servers": local.address})
        for created in admin.create_acls(list(documented_rights())).values():
            created.result()
        del admin
        asyncio.run(ensure_topics(connection("worker"), partitions=2))
        yield connection
    finally:
        local.stop(kill=True)


async def test_the_documented_rights_are_enough(secure, tmp_path, caplog):
    async with (
        running(secure("worker"), snapshot_every=1),
        Client(secure("producer")) as producer,
        Client(secure("consumer")) as consumer,
    ):
        commands = await consumer.commands().open()
        await producer.send(node(), claim("a"))
        assert brief(await take(commands, 1)) == [("bind", "a")]
    ours = [record for record in caplog.records if record.name.startswith("tallyard")]
    assert not [record for record in ours if "compiling" not in record.message]
    auditor, password = secure("auditor"), tmp_path / "password"
    password.write_bytes(b"\xef\xbb\xbf" + PASSWORDS["auditor"].encode() + b"\r\n")
    login = ["--ca-file", auditor.ca_file, "--sasl-user=auditor", "--sasl-password-file", password]
    run_tallyard(auditor, "audit", *login)


@pytest.mark.parametrize("kind", ["policy", "commands", "journal", "snapshots"])
async def test_a_producer_cannot_write(secure, kind):
    with pytest.raises(TopicAuthorizationFailedError):
        await produce(secure("producer"), kind, 0, b"forged")


async def test_a_lack_of_rights_is_explained(secure):
    async with Client(secure("producer")) as producer, Client(secure("auditor")) as auditor:
        with pytest.raises(TallyardError, match="hidden from this user"):
            await producer.send({"type": "role", "role": "mine"})
        with pytest.raises(TallyardError, match="denied access"):
            await auditor.send(claim("a"))


async def test_a_client_certificate_logs_in(secure):
    assert await eventually(lambda: partition_counts(secure("certificate")))


@pytest.mark.parametrize(
    ("user", "mistake", "said"),
    [
        ("worker", {"sasl_password": "wrong"}, "refused the login"),
        ("producer", {"sasl_password": "wrong"}, "refused the login"),
        ("worker", {"sasl_password": None}, "needs a password"),
        ("worker", {"ca_file": None, "tls": True}, "is not trusted"),
        ("worker", {"ca_file": None}, "TLS and SASL options"),
        ("worker", {"sasl_user": None}, "TLS and SASL options"),
        ("worker", {"ca_file": ROOT / "README.md"}, "give PEM files"),
        ("certificate", {"cert_file": None, "key_file": None}, "TLS and SASL options"),
    ],
)
async def test_a_wrong_setting_is_named(secure, user, mistake, said):
    with pytest.raises(TallyardError, match=said):
        await partition_counts(replace(secure(user), **mistake))


def test_a_verbose_worker_logs_no_password(secure, tmp_path):
    kafka = secure("worker")
    env = os.environ | {
        "TALLYARD_CA_FILE": str(kafka.ca_file),
        "TALLYARD_SASL_USER": "worker",
        "TALLYARD_SASL_PASSWORD": PASSWORDS["worker"],
    }
    worker = Worker(kafka, tmp_path / "log", "--verbose", env=env)
    try:
        worker.wait_ready()
        assert worker.stop() == 0
    finally:
        worker.kill()
    log = worker.log.read_text()
    assert "Authenticated" in log and PASSWORDS["worker"] not in log + repr(kafka)
