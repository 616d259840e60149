"""Finds the subcommand and runs it. Only that one is imported, so that start-up stays quick.

Each subcommand is a module of this package, named after it, with a typer `app`.
"""

import gc
import os
import sys
from importlib import import_module

from tallyard.errors import TallyardError

COMMANDS = {
    "Try it": {
        "demo": "Run a small cluster from end to end, and clean up.",
        "simulate": "Schedule a file of events, with no broker.",
        "import": "Convert other systems' files and traces to events.",
    },
    "Run it": {
        "broker": "Start Apache Kafka on loopback.",
        "worker": "Run the scheduler.",
        "node": "Report this machine to a pool, and run its claims.",
        "kubernetes": "Schedule a Kubernetes cluster's pods.",
        "console": "Serve the read-only web console.",
    },
    "Run jobs": {
        "run": "Submit a job.",
        "queue": "List the jobs that run and wait, or that have ended.",
        "logs": "Show a job's output.",
        "extend": "Change a job's time limit.",
        "cancel": "End a job.",
    },
    "Steer it": {
        "send": "Send the events of a file to Kafka.",
        "role": "Set or list roles.",
        "sender": "Add, list or remove senders: untrusted users and teams.",
        "apply": "Set roles and pool settings from YAML.",
        "drain": "Keep new claims off nodes, now or for a period.",
        "undrain": "Put drained nodes back to work.",
        "window": "List, add or remove bookings and maintenance windows.",
        "pool": "Remove an empty pool.",
        "archive": "Move old journal records to a file.",
    },
    "Look at it": {
        "watch": "Print committed commands.",
        "describe": "Show a node, a claim or a pool, now or in the past.",
        "explain": "Say why a claim waits, or why it was placed or revoked.",
        "history": "List everything that happened to a claim.",
        "report": "Sum up device-hours and waiting times.",
        "defrag": "Propose the fewest moves that would free a node.",
        "replay": "Run recorded history under another policy, and compare.",
    },
    "Check it": {
        "audit": "Verify the journal.",
        "export": "Write the journal to a file.",
        "doctor": "Check the broker, topics, rights and versions.",
        "load": "Send a synthetic workload to a deployment, and measure it.",
    },
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    try:
        _dispatch(name, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail("the output was closed before all of it was written", 141)
    except KeyboardInterrupt:
        sys.exit(130)
    except TallyardError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _dispatch(name: str, arguments: list[str]) -> None:
    names = [name for group in COMMANDS.values() for name in group]
    if name in ("--help", "-h", "help"):
        print(_usage())
    elif name == "--version":
        print("tallyard", import_module("importlib.metadata").version("tallyard"))
    elif name in names:
        gc.disable()  # Imports make no garbage; `running` switches it on again.
        import_module("tallyard.cli.running").run(name, arguments)
    else:
        near = import_module("difflib").get_close_matches(name, names, 1)
        hint = f"did you mean `{near[0]}`?" if near else "see `tallyard --help`"
        _fail(f"there is no command {name!r}; {hint}", 2)


def _usage() -> str:
    lines = ["Usage: tallyard COMMAND [OPTIONS]", "", str(import_module("tallyard").__doc__)]
    for title, group in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<12}{text}" for name, text in group.items())]
    return "\n".join([*lines, "", "`tallyard COMMAND --help` lists a command's options."])


def _fail(message: str, status: int) -> None:
    print(f"tallyard: {message}", file=sys.stderr)
    sys.exit(status)
