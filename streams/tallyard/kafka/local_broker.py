"""One node of Apache Kafka on loopback, from the official jars."""

import base64
import fcntl
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from tallyard.errors import TallyardError

KAFKA_VERSION = "4.1.1"
LEAST_JAVA = 17
_START_SECONDS = 180
_STOP_SECONDS = 30
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tallyard</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
_JVM_OPTIONS = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)
_ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "broker.heartbeat.interval.ms": "500",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "log.index.size.max.bytes": str(1 << 20),
    "num.network.threads": "2",
    "num.io.threads": "4",
}


class BrokerMissing(TallyardError):
    """This machine cannot run Kafka; the message says what to install."""


def free_port(in_a_row: int = 1) -> int:
    """Below the ephemeral range, where any new connection could take it before its server does."""
    for port in random.sample(range(10_000, 20_000), 100):
        with suppress(OSError):
            for each in range(port, port + in_a_row):
                _reserve(each)
            return port
    raise TallyardError("found no free port on 127.0.0.1 between 10000 and 20000")


def _reserve(port: int) -> None:
    """Leaves it in TIME_WAIT: for a minute a server can bind it, but `free_port` passes it over."""
    with socket.socket() as server:
        server.bind(address := ("127.0.0.1", port))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.listen()
        with socket.create_connection(address):
            server.accept()[0].close()


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if not java:
        raise BrokerMissing(
            f"Kafka needs Java {LEAST_JAVA} or later, and `java` is not on the PATH"
        )
    told = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace")
    version = re.search(r'version "(?:1\.)?(\d+)', told.stderr)
    if version is None or int(version[1]) < LEAST_JAVA:
        found = f"is version {version[1]}" if version else "does not run"
        raise BrokerMissing(f"Kafka needs Java {LEAST_JAVA} or later, but {java} {found}")
    return java


def find_jars() -> Path:
    """`$KAFKA_HOME/libs`, or else the cache, which Maven fills the first time."""
    if home := os.environ.get("KAFKA_HOME"):
        if not any(Path(home, "libs").glob("kafka_*.jar")):
            raise BrokerMissing(f"KAFKA_HOME is {home}, which has no libs/kafka_*.jar")
        return Path(home, "libs")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tallyard"
    jars = cache / f"kafka-{KAFKA_VERSION}"
    if not jars.is_dir():
        _fetch_jars(jars)
    return jars


def _fetch_jars(jars: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise BrokerMissing(
            "Kafka's jars are fetched with Maven, and `mvn` is not on the PATH; "
            "install Maven, or set KAFKA_HOME to an unpacked Kafka 4"
        )
    print(f"Fetching Apache Kafka {KAFKA_VERSION} with Maven (once, 45 MB)", file=sys.stderr)
    jars.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jars.parent) as work:
        Path(work, "pom.xml").write_text(_POM)
        command = [maven, "--batch-mode", "--quiet", _COPY_JARS, "-DoutputDirectory=libs"]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise BrokerMissing(
                f"Maven could not fetch Kafka ({_first_error(done.stdout + done.stderr)}); "
                "check the network and Maven's settings, or set KAFKA_HOME"
            )
        try:
            Path(work, "libs").rename(jars)
        except OSError:
            if not jars.is_dir():  # else another process got there first
                raise


def _first_error(output: str) -> str:
    lines = output.strip().splitlines() or ["no output"]
    return next((line for line in lines if re.search("ERROR|Exception", line)), lines[-1])[:300]


class LocalBroker:
    """Keeps its data in `directory`, and can be stopped and started again over it."""

    def __init__(
        self,
        directory: Path,
        port: int = 0,
        settings: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        cluster_id: str | None = None,
    ) -> None:
        self.directory = directory.resolve()
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = self.directory / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.settings = settings or {}
        self._cluster_id = cluster_id or new_cluster_id()
        self._format_arguments = format_arguments

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once the broker takes connections."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        heap = os.environ.get("KAFKA_HEAP_OPTS", "-Xms128m -Xmx512m").split()
        java = [find_java(), *heap, *_JVM_OPTIONS, "-cp", f"{find_jars()}/*"]
        try:
            socket.create_server(("127.0.0.1", self.port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise TallyardError(f"cannot listen on {self.address}: {cause}; try --port") from None
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._lock(log)
            properties = self._write_properties()
            if not (self.directory / "data" / "meta.properties").exists():
                self._format(java, properties)
            self.process = subprocess.Popen(
                [*_dying_with_parent(), *java, "kafka.Kafka", properties],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        assert self.process is not None
        try:
            self._wait_until_ready(self.process)
        except BaseException:
            self.stop(kill=True)
            raise

    def stop(self, kill: bool = False) -> None:
        if self.process is None:
            return
        try:
            if not kill:
                self.process.terminate()
                self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.process.kill()
            self.process.wait()
            self.process = None

    def last_error(self) -> str:
        return _first_error(self.log.read_text(errors="replace"))

    def _lock(self, log: IO[bytes]) -> None:
        """The JVM inherits the log, and with it the lock."""
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TallyardError(f"another broker is using {self.directory}") from None
        log.truncate(0)

    def _write_properties(self) -> str:
        if "," in str(self.directory):
            raise TallyardError(f"Kafka cannot use {self.directory}: its name has a comma")
        controller = f"127.0.0.1:{free_port()}"
        settings = _ONE_NODE | {
            "listeners": f"CLIENT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"CLIENT://{self.address}",
            "inter.broker.listener.name": "CLIENT",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": str(self.directory / "data"),
        }
        for name, value in self.settings.items():
            settings[name] = value.replace("{default}", settings.get(name, ""))
        path = self.directory / "server.properties"
        path.write_text("".join(f"{name}={_escaped(value)}\n" for name, value in settings.items()))
        return str(path)

    def _format(self, java: list[str], properties: str) -> None:
        command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}"]
        command += ["--config", properties, *self._format_arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = _first_error(done.stdout + done.stderr)
            raise TallyardError(f"Kafka could not prepare {self.directory}: {cause}")

    def _wait_until_ready(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            if process.poll() is not None:
                raise TallyardError(f"Kafka stopped while starting: {self.last_error()}")
            try:
                # Kafka opens this port last, once it can serve requests.
                socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
                return
            except OSError:
                time.sleep(0.1)
        raise TallyardError(f"Kafka did not start in {_START_SECONDS} s: {self.last_error()}")


def _dying_with_parent() -> list[str]:
    """Where util-linux is installed, the JVM does not outlive a parent that was killed."""
    setpriv = shutil.which("setpriv")
    return [setpriv, "--pdeathsig", "TERM"] if setpriv else []


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with UTF-16 escapes."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(u) if 32 <= u < 127 and u != ord("\\") else f"\\u{u:04x}" for u in units)
