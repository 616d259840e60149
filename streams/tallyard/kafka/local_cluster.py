"""Several local Kafka nodes, each both a broker and a controller."""

import re
from pathlib import Path
from typing import Self

from tallyard.errors import TallyardError
from tallyard.kafka.local_broker import LocalBroker, free_port, new_cluster_id


class LocalCluster:
    """Node n keeps its data in `directory/node-n`; a single node, in `directory` itself."""

    def __init__(
        self, directory: Path, nodes: int, port: int = 0, settings: dict[str, str] | None = None
    ) -> None:
        cluster_id = _check_earlier_data(directory, nodes) or new_cluster_id()
        if port + nodes > 65536:
            raise TallyardError(f"--port: {nodes} nodes need {nodes} ports from {port} on")
        if nodes == 1:
            self.brokers = [LocalBroker(directory, port, settings)]
        else:
            self.brokers = [
                LocalBroker(directory / f"node-{n + 1}", port and port + n, cluster_id=cluster_id)
                for n in range(nodes)
            ]
            self._join(settings or {})
        self.address = ",".join(broker.address for broker in self.brokers)

    def _join(self, settings: dict[str, str]) -> None:
        controllers = {n: f"127.0.0.1:{free_port()}" for n in range(1, len(self.brokers) + 1)}
        replicas = min(3, len(self.brokers))
        shared = {
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "offsets.topic.replication.factor": str(replicas),
            "offsets.topic.num.partitions": "3",
            "transaction.state.log.replication.factor": str(replicas),
            "transaction.state.log.min.isr": str(replicas // 2 + 1),
            "transaction.state.log.num.partitions": "3",
            # A commit marker that is on its way to a broker when that freezes waits so long.
            "request.timeout.ms": "10000",
            # So does a request that a broker passes on to a frozen controller.
            "controller.socket.timeout.ms": "10000",
        }
        for (number, controller), broker in zip(controllers.items(), self.brokers, strict=True):
            listeners = f"CLIENT://{broker.address},CONTROLLER://{controller}"
            broker.settings = shared | {"node.id": str(number), "listeners": listeners} | settings

    def __enter__(self) -> Self:
        try:
            # None is ready until most controllers run.
            for broker in self.brokers:
                broker.launch()
            for broker in self.brokers:
                broker.wait_until_ready()
        except BaseException:
            self.stop(kill=True)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self, kill: bool = False) -> None:
        # The last of several would wait for a quorum that has gone. Kafka recovers from a kill.
        for broker in self.brokers:
            broker.stop(kill or len(self.brokers) > 1)


def _check_earlier_data(directory: Path, nodes: int) -> str | None:
    """Returns the id of the cluster that has used the directory, if one of several nodes has."""
    found = sorted(directory.glob("node-*/data/meta.properties"))
    earlier = len(found) or (directory / "data" / "meta.properties").exists()
    if earlier and earlier != nodes:
        raise TallyardError(
            f"{directory} holds the data of {earlier:d} nodes; give --nodes {earlier:d}, "
            "or another --dir"
        )
    named = re.search("^cluster.id=(.*)", found[0].read_text(), re.M) if found else None
    return named[1] if named else None
