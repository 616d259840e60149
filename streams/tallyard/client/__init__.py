"""The public client: produce events, consume commands. `docs/client.md` describes it."""

from tallyard.client.blocking import BlockingClient
from tallyard.client.client import Client
from tallyard.client.framework import Framework
from tallyard.client.life_cycle import Attempt, LifeCycle, StepFailed, Steps
from tallyard.client.stream import CommandStream
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection, KafkaUnavailable

__all__ = [
    "Attempt",
    "BlockingClient",
    "Client",
    "CommandStream",
    "Connection",
    "Framework",
    "KafkaUnavailable",
    "LifeCycle",
    "StepFailed",
    "Steps",
    "TallyardError",
]
