"""Debian's Slurm as one controller and one node, with files and a munge key of their own."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from rigs.waiting import wait_for

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "srun", "sinfo", "munged", "unshare", "ip")
TUNED = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1"

_CONFIG = """
ClusterName=peer
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SlurmctldDebug=error
SlurmdDebug=error
MaxArraySize=10001
MaxJobCount=50000
{tuning}
NodeName={host} NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def slurm(folder, slots, tuned):
    """Yields the environment in which Slurm's commands reach it."""
    folder.mkdir()
    for name in ("state", "spool"):
        (folder / name).mkdir()
    host, config, key = socket.gethostname().split(".")[0], folder / "slurm.conf", folder / "key"
    config.write_text(_CONFIG.format(host=host, folder=folder, slots=slots, tuning=TUNED * tuned))
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    env = os.environ | {"SLURM_CONF": str(config)}
    munged = ["munged", "--foreground", "--force", f"--key-file={key}"]
    munged += [f"--{name}-file={folder}/munge.{name}" for name in ("pid", "seed")]
    with ExitStack() as stack, (folder / "log").open("w") as log:

        def start(*command):
            process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        def is_idle():
            said = subprocess.run(["sinfo", "-h", "-o", "%T"], env=env, capture_output=True)
            return said.stdout.strip() == b"idle"

        start(*munged, f"--socket={folder}/munge.socket")
        wait_for((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        try:
            wait_for(is_idle, "Slurm's node", 60)
        except AssertionError:
            print((folder / "log").read_text())
            raise
        yield env
