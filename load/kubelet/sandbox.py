"""Namespaces of its own for a kubelet, which would otherwise change this machine's settings."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

_INSIDE = "TALLYARD_LOAD_IN_NAMESPACES"
_TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
"""What a kubelet sets. It is shown files that have these values already."""


def _run(*command):
    subprocess.run(command, check=True)


@contextmanager
def private_machine():
    """Runs this program again with only a loopback network. Its processes end with it."""
    if os.geteuid():
        raise SystemExit("a kubelet needs root")
    if _INSIDE not in os.environ:
        spaces = ["--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup"]
        command = ["unshare", *spaces, "--fork", "--kill-child", "--mount-proc", *sys.orig_argv]
        raise SystemExit(subprocess.call(command, env=os.environ | {_INSIDE: "1"}))
    _run("ip", "link", "set", "lo", "up")
    _run("hostname", "localhost")
    for folder in ("/run", "/var/lib", "/var/log"):
        _run("mount", "-t", "tmpfs", "none", folder)
    for number, (name, value) in enumerate(_TUNABLES.items()):
        Path(f"/run/tunable-{number}").write_text(f"{value}\n")
        if Path("/proc/sys", name).exists():
            _run("mount", "--bind", f"/run/tunable-{number}", f"/proc/sys/{name}")
    # Mounted anew, each hierarchy starts at our own cgroup, whose limits then hold for the pods.
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    cgroups = [
        (folder, kind, options) for _, folder, kind, options, *_ in mounts if "cgroup" in kind
    ]
    for folder, kind, options in cgroups:
        _run("umount", folder)
        _run("mount", "-t", kind, "-o", options, "cgroup", folder)
    try:
        yield
    finally:
        for folder, _, _ in cgroups:
            with suppress(OSError):
                Path(folder, "k8s.io").rmdir()
