"""TLS, SASL and the ACLs of docs/security.md, against a broker that enforces them."""

import asyncio
import json
import os
import subprocess
from dataclasses import replace
from functools import partial

import pytest
from aiokafka.errors import TopicAuthorizationFailedError
from confluent_kafka.admin import AclBinding, AdminClient

from rigs.checkout import ROOT, TALLYARD
from rigs.node import Agent
from rigs.waiting import PATIENCE_SECONDS
from rigs.worker import Worker
from tallyard.client import Client, Connection, TallyardError
from tallyard.kafka.acls import OPERATIONS, Acl, add_acls, sender_acls, topic_acls
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.local_broker import LocalBroker, free_port
from tallyard.kafka.topics import admin_client, ensure_topics, partition_counts
from tallyard.ledger.snapshot import dump
from tallyard.operations.rights import check_rights, describe_topics
from tallyard.operations.senders import check_senders
from tests.kafka.helpers import (
    assert_sound,
    brief,
    claim,
    eventually,
    node,
    produce,
    release,
    running,
    take,
)
from tests.support.kafka import run_tallyard
from tests.support.needs import program
from tests.support.trespass import trespasses

pytestmark = pytest.mark.xdist_group("secure_broker")

DOCUMENTED = ("worker", "producer", "consumer", "auditor", "operator")
PASSWORDS = {user: f"secret-of-{user}" for user in (*DOCUMENTED, "alice", "bob", "carol", "dave")}
_MODULE = "org.apache.kafka.common.security.{} required {};"


def documented_rights():
    """The table's rows: user, kind of resource, names, operations."""
    for line in (ROOT / "docs" / "security.md").read_text().splitlines():
        cells = [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
        if len(cells) == 4 and cells[0] in DOCUMENTED:
            user, resource, names, operations = cells
            for name in names.split(", "):
                for operation in operations.split(", "):
                    yield AclBinding(
                        resource.upper().replace(" ", "_").replace("CLUSTER", "BROKER"),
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


async def test_an_operator_can_drain_and_doctor_checks_the_rights_for_it(secure):
    async with running(secure("worker")), Client(secure("producer")) as producer:
        await producer.send(node("worn", pool="drains"))
        await eventually(lambda: current_ledgers(secure("auditor"), "drains"))
        await run_as(secure("operator"), "drain", "worn", "--pool=drains")

    async def findings(login):
        async with admin_client(kafka := secure(login)) as admin:
            topics = await describe_topics(kafka, admin)
            return {one.message for one in await check_rights(kafka, admin, "operator", topics)}

    assert await findings("operator") == {"enough for the operator"}
    lacks = {f"no Write on topic tallyard.{kind}" for kind in ("nodes", "policy")}
    assert await findings("auditor") == lacks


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


def login_of(kafka):
    fields = ("ca_file", "cert_file", "key_file", "sasl_user", "sasl_password")
    given = {name: value for name in fields if (value := getattr(kafka, name))}
    return os.environ | {f"TALLYARD_{name.upper()}": str(value) for name, value in given.items()}


async def run_as(kafka, *arguments, **options):
    return await asyncio.to_thread(run_tallyard, kafka, *arguments, env=login_of(kafka), **options)


async def test_two_senders_each_run_and_cancel_their_own_job(secure, tmp_path, monkeypatch):
    async def tallyard(user, command, *arguments, **options):
        """A job's command comes last, so the connection is in the environment alone."""
        kafka = secure(user)
        env = login_of(kafka) | {"TALLYARD_BROKERS": kafka.brokers}
        words = [*TALLYARD, *command.split(), "--pool=jobs", *arguments]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS} | options
        done = await asyncio.to_thread(subprocess.run, words, env=env, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    async def has_written(name):
        return (await tallyard(name, "logs", f"{name}-job")).stdout == f"{name}\n"

    monkeypatch.chdir(tmp_path)
    trusted = secure("certificate")
    agent = Agent(trusted, tmp_path, "n1", '{"cpu": 4}', "--pool=jobs", env=login_of(trusted))
    try:
        async with running(secure("worker")):
            for name in ("carol", "dave"):
                await tallyard("operator", "sender add", name, f"--role={name}", check=True)
                job = [f"--role={name}", f"--name={name}-job", "sh", "-c"]
                await tallyard(name, "run", *job, f"echo {name}; exec sleep 300", check=True)
            for name in ("carol", "dave"):
                await eventually(partial(has_written, name))
            refused = await tallyard("dave", "cancel", "carol-job")
            assert refused.returncode == 1 and "does not belong to" in refused.stderr
            refused = await tallyard("dave", "run", "--role=carol", "true")
            assert refused.returncode == 1 and "may not use role" in refused.stderr
            jobs = map(json.loads, (await tallyard("dave", "queue", "--json")).stdout.splitlines())
            assert sorted((job["user"], job["state"]) for job in jobs) == [
                ("carol", "running"),
                ("dave", "running"),
            ]
            for name in ("carol", "dave"):
                await tallyard(name, "cancel", f"{name}-job", check=True)
                assert "was cancelled" in (await tallyard(name, "logs", "-f", f"{name}-job")).stderr
            assert not (await current_ledgers(secure("auditor"), "jobs"))["jobs"].claims
    finally:
        agent.close()


async def test_two_senders_share_a_pool_and_cannot_touch_each_other(secure):
    pool, operator = {"pool": "shared"}, secure("operator")

    async def facts():
        saved = json.loads(dump((await current_ledgers(secure("bob"), "shared"))["shared"]))
        return saved | dict.fromkeys(("time", "round_seq", "command_seq", "hash"))

    async with (
        running(secure("worker")),
        Client(secure("producer")) as producer,
        Client(secure("alice")) as alice,
        Client(secure("bob")) as bob,
    ):
        for name in ("alice", "bob"):
            added = await run_as(operator, "sender", "add", name, "--role", name, "--pool=shared")
            assert "kafka-acls.sh" not in added.stdout
        commands = await bob.commands("shared").open()
        await producer.send(node(**pool))
        hers = claim("hers", role="alice", prebind=True, **pool)
        member = claim("member", role="alice", gang={"name": "g", "size": 2}, **pool)
        await alice.send(
            hers, member, {"type": "subscribe", "framework": "f", "roles": ["alice"], **pool}
        )
        [offer] = await take((one async for one in commands if hasattr(one, "offer")), 1)

        before = await facts()
        attempts = [one | pool for one in trespasses("hers", "g", "f", offer.offer, "alice", "bob")]
        attempts += [one | {"sender": "alice"} for one in attempts]
        await produce(secure("bob"), "from.bob", 0, *attempts)
        await produce(secure("bob"), "from.bob", 1, *attempts)
        answers = await take(commands, 2 * len(attempts))
        assert {kind for kind, _ in brief(answers)} == {"reject"} and await facts() == before
        for kind in ("from.alice", "claims", "policy", "commands", "journal"):
            with pytest.raises(TopicAuthorizationFailedError):
                await produce(secure("bob"), kind, 0, release("hers", **pool))

        await alice.send(release("hers", **pool))
        assert ("unreserve", "hers") in brief(await take(commands, 1))
        await assert_sound(secure("auditor"))

        assert (
            "ok       senders   this login may write"
            in (await run_as(secure("bob"), "doctor", "--as=sender")).stdout
        )
        assert [one.status for one in await check_senders(operator, False)] == ["ok"]
        async with admin_client(operator) as admin:
            await add_acls(admin, [Acl("User:bob", OPERATIONS["Write"], "tallyard.claims")])
        for kafka, is_sender in ((operator, False), (secure("bob"), True)):

            async def warned(kafka=kafka, is_sender=is_sender):
                return "can also write tallyard.claims" in str(
                    await check_senders(kafka, is_sender)
                )

            await eventually(warned)

        await run_as(operator, "sender", "remove", "alice")
        with pytest.raises(TallyardError, match="denied access"):
            await alice.send(release("member", **pool))


async def test_a_senders_logins_are_kept_when_it_is_changed_and_all_go_with_it(secure):
    operator, topic = secure("operator"), "tallyard.from.team"

    async def has_writers(*logins):
        async with admin_client(operator) as admin:
            acls = await topic_acls(admin)
        return {acl.principal for acl in acls if acl.topic == topic} == set(logins)

    async def is_warned():
        return f"tallyard.from.erin, can also write {topic}" in str(
            await check_senders(operator, False)
        )

    async def sender(*arguments):
        await run_as(operator, "sender", *arguments, "--pool=logins")

    async with running(secure("worker")):
        await sender("add", "erin", "--role=x")
        await sender("add", "team", "--role=x", "--principal=User:erin")
        await eventually(is_warned)
        await sender("add", "team", "--role=y")
        assert await has_writers("User:erin")
        await sender("remove", "team")
        await eventually(has_writers)
    async with admin_client(operator) as admin:
        assert set(sender_acls(operator, "erin", "User:erin")) <= set(await topic_acls(admin))


def test_a_sender_is_given_the_documented_rights():
    [write, *reads] = sender_acls(Connection(), "NAME", "User:NAME")
    page = (ROOT / "docs/security.md").read_text()
    assert f"| sender | topic | `{write.topic}` | Write |" in page
    assert f"| sender | topic | {', '.join(f'`{acl.topic}`' for acl in reads)} | Read |" in page
