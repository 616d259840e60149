"""The options that every command with a Kafka connection shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from tallyard.kafka.connection import DEFAULT_BROKERS, DEFAULT_PREFIX, Connection

_OPTIONS: dict[str, tuple[Any, Any, str]] = {
    "brokers": (str, DEFAULT_BROKERS, "Kafka's HOST:PORT, or several separated by commas."),
    "prefix": (str, DEFAULT_PREFIX, "The prefix of the topics' names, as in PREFIX.nodes."),
    "tls": (bool, False, "Connect with TLS; --ca-file and --cert-file imply it."),
    "ca_file": (Path | None, None, "Trust these certificates (PEM), not the system's."),
    "cert_file": (Path | None, None, "The client's certificate (PEM)."),
    "key_file": (Path | None, None, "Its private key, unless --cert-file holds it."),
    "sasl_user": (str | None, None, "The SASL user; put the password in TALLYARD_SASL_PASSWORD."),
    "sasl_password_file": (Path | None, None, "Read the password from this file instead."),
    "sasl_mechanism": (str, Connection.sasl_mechanism, "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."),
    "sender": (str | None, None, "Send as this sender. A sender's own login implies it."),
    "schema_registry": (str | None, None, "Use Confluent framing, with the registry at this URL."),
}


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `kafka: Connection` with the options that make one."""

    @wraps(command)
    def run(**given: Any) -> None:
        settings = {name: given.pop(name) for name in _OPTIONS}
        command(kafka=Connection.from_environment(**settings), **given)

    hints = get_type_hints(command, include_extras=True)
    parameters = [
        parameter.replace(annotation=hints[name])
        for name, parameter in inspect.signature(command).parameters.items()
        if name != "kafka"
    ]
    parameters += [_parameter(name, *option) for name, option in _OPTIONS.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str, kind: Any, default: Any, text: str) -> inspect.Parameter:
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=text,
        rich_help_panel="Kafka",
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
