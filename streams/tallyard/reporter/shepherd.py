"""The parent of a claim's command. It outlives the agent, so no exit status is ever lost.

It runs as a script with no site packages, and imports as little as it can: it is started for
every run. Its plan comes on standard input. It appends each report, as a Python literal on one
line, to the run's report file, and then wakes the agent through standard output.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import errno
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Plan = dict[str, Any]

_WRITE = os.O_RDWR | os.O_CREAT | os.O_APPEND


def main() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    given = sys.stdin.buffer.read()
    if not os.path.exists(sys.argv[1]):
        return  # The agent died before it recorded this run, and the next one starts it.
    plan, reports = marshal.loads(given), os.open(sys.argv[2], _WRITE, 0o600)
    try:
        _become(plan["user"])
        outputs, files = _settle_in(plan)
        child = _start(plan, outputs)
    except OSError as error:
        _report(reports, {"error": f"{os.fsdecode(error.filename or '')}: {error.strerror}"})
    else:
        _report(reports, {"files": files})
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        asked = _signal.SIGTERM in _signal.sigpending()
        tails = [_tail(output, plan["tail_bytes"]) for output in outputs]
        _report(reports, {"status": status, "asked_to_stop": asked, "tails": tails})
    os.fsync(reports)


def _become(user: "tuple[int, int, list[int]] | None") -> None:
    if user is not None:
        uid, gid, groups = user
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


def _settle_in(plan: "Plan") -> tuple[list[int], list[bytes]]:
    """Enters the job's directory and opens its output, or else the agent's."""
    directory, sandbox, notice = plan["directory"], plan["sandbox"], ""
    if directory is not None:
        try:
            os.chdir(directory)
        except OSError as error:
            notice = f"{os.fsdecode(directory)}: {error.strerror}; running in the agent's directory"
            directory = None
    if directory is None:
        os.makedirs(sandbox, exist_ok=True)
        os.chdir(sandbox)
    plan["env"][b"PWD"] = directory or sandbox
    try:
        outputs, files = _open_output(plan["output"] or directory or sandbox, plan)
    except OSError as error:
        if plan["output"] or directory is None:
            raise
        notice = f"{os.fsdecode(directory)}: {error.strerror}; writing in the agent's directory"
        outputs, files = _open_output(sandbox, plan)
    if notice:
        os.write(outputs[1], os.fsencode(f"tallyard: {notice}\n"))
    return outputs, files


def _open_output(folder: bytes, plan: "Plan") -> tuple[list[int], list[bytes]]:
    os.makedirs(folder, exist_ok=True)
    files = [os.path.join(folder, name) for name in plan["file_names"]]
    flags = _WRITE if plan["append"] else _WRITE | os.O_TRUNC
    return [os.open(file, flags, 0o666) for file in files], files


def _start(plan: "Plan", outputs: list[int]) -> int:
    command, env = plan["command"], plan["env"]
    os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())
    nothing = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    streams = [(os.POSIX_SPAWN_DUP2, output, 1 + n) for n, output in enumerate(outputs)]
    options: Plan = {
        "file_actions": [nothing, *streams],
        "setpgroup": 0,
        "setsigmask": (),
        "setsigdef": (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT, _signal.SIGQUIT),
    }
    try:
        return os.posix_spawnp(command[0], command, env, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no `#!` line. The command arrives as arguments, and is never read as script.
    return os.posix_spawn("/bin/sh", [b"sh", b"-c", b'exec "$0" "$@"', *command], env, **options)


def _tail(output: int, most: int) -> bytes:
    try:
        return os.pread(output, most, max(0, os.fstat(output).st_size - most))
    except OSError:
        return b""


def _report(reports: int, facts: "Plan") -> None:
    for descriptor, text in ((reports, f"{facts!a}\n"), (1, ".")):
        try:  # noqa: SIM105 - `contextlib` is slow to import
            os.write(descriptor, text.encode())
        except OSError:
            pass  # With a full disk or no agent, the command is still waited for.


if __name__ == "__main__":
    main()
    os._exit(0)
