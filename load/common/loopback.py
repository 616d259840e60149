"""Keeps peers that listen on every address off the network."""

import os
import subprocess
import sys

_INSIDE = "BENCH_HAS_NAMESPACE"


def confine_to_loopback():
    """Starts this program again in a network namespace of its own. It needs root and iproute2."""
    if _INSIDE not in os.environ:
        os.environ[_INSIDE] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.orig_argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With no address but 127.0.0.1, getaddrinfo's AI_ADDRCONFIG takes IPv4 for absent.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
