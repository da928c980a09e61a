"""A real Slurm of four nodes on this machine, with its own config, munge key and loopback ports."""

import contextlib
import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE_S = 240
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"
HOST = socket.gethostname().split(".")[0]
GPUS = {HOST: 4, "spare": 2, "third": 2, "fourth": 1}  # of each node, in the order that Slurm prefers; they are files

CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
# Open MPI names its shared memory after the job, so two clusters on one machine must not use the same ids.
FirstJobId={ports[0]}000
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits for its credential to expire, by default for two minutes, and its old step for KillWait.
AuthInfo=socket={home}/munge.socket,cred_expire=12
KillWait=10
# At a ping, a node would cancel the whole of a job that is over its memory.
SlurmdTimeout=0
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
TmpFS={home}/spool-%n
# It watches the memory only of jobs that have --acctg-freq.
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=3600
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=DEFAULT CPUs=16 RealMemory=65536
{nodes}
PartitionName=main Nodes={host} Default=YES
PartitionName=urgent Nodes={host} PriorityTier=2
PartitionName=all Nodes=ALL
"""


def obstacle():
    """Why this machine can't run one, if it can't."""
    missing = [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=SEARCH_PATH)]
    if missing:
        return f"needs {', '.join(missing)} (Debian: slurm-wlm munge libpmix-dev)"
    with contextlib.suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(HOST)).is_loopback:
            return None
    return "Slurm listens on the address of the host's name, which here is not a loopback address"


def wait_until(condition, explain):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


def free_ports(address, count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


def write_config(home):
    address = socket.gethostbyname(HOST)
    ports = free_ports(address, 1 + len(GPUS))
    nodes, devices = [], []
    for number, (node, gpus) in enumerate(GPUS.items(), 1):
        nodes.append(f"NodeName={node} NodeAddr={address} Port={ports[number]} Weight={number} Gres=gpu:{gpus}")
        for gpu in range(gpus):
            (home / f"gpu{gpu}").touch()
            devices.append(f"NodeName={node} Name=gpu File={home}/gpu{gpu}\n")
    facts = dict(host=HOST, address=address, ports=ports, user=getpass.getuser(), home=home, nodes="\n".join(nodes))
    (home / "slurm.conf").write_text(CONFIG.format(**facts))
    (home / "gres.conf").write_text("".join(devices))


class Slurm:
    def __init__(self, home):
        self.home = home
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM", "SBATCH", "SQUEUE", "SINFO"))
        }
        self.env = inherited | {"SLURM_CONF": str(home / "slurm.conf"), "PATH": SEARCH_PATH, "OMP_NUM_THREADS": "1"}

    def run(self, *command, cwd=None):
        done = subprocess.run(
            [*map(str, command)], env=self.env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_S, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, directory, *arguments):
        return Job(self, self.run("sbatch", "--parsable", *arguments, cwd=directory))

    @contextlib.contextmanager
    def daemon(self, *command):
        with (self.home / "daemons.log").open("a") as log:
            process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()

    def wait_until(self, condition):
        wait_until(condition, (self.home / "daemons.log").read_text)


class Job:
    def __init__(self, slurm, number):
        self.slurm, self.number = slurm, number

    def facts(self):
        words = self.slurm.run("scontrol", "--oneliner", "show", "job", self.number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def log(self):
        facts = self.facts()
        path = Path(facts["StdOut"].replace("%x", facts["JobName"]).replace("%j", self.number))
        return path.read_text() if path.exists() else ""

    def wait_until(self, condition):
        """Fails at once if the job ends first."""
        wait_until(lambda: condition() or self.has_ended(), self.log)
        assert condition(), self.log()

    def preempt(self, grace_s):
        """By a job that takes the whole node for a moment."""
        self.slurm.run("scontrol", "update", "PartitionName=main", f"GraceTime={grace_s}")
        self.slurm.submit(self.slurm.home, "--partition=urgent", "--ntasks=16", "--output=/dev/null", "--wrap=true")

    def has_ended(self):
        return self.facts()["JobState"] not in ("PENDING", "RUNNING", "COMPLETING")

    def ending(self):
        """Its last state, and how often it was requeued."""
        wait_until(self.has_ended, self.log)
        facts = self.facts()
        return facts["JobState"], int(facts["Restarts"])


@contextlib.contextmanager
def private_slurm():
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))  # a socket's path must be short
        home.chmod(0o755)
        for folder in ("state", *(f"spool-{node}" for node in GPUS)):
            (home / folder).mkdir()
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        write_config(home)

        slurm = Slurm(home)
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.enter_context(slurm.daemon("munged", "--foreground", f"--socket={home}/munge.socket", *files))
        slurm.wait_until((home / "munge.socket").exists)
        stack.enter_context(slurm.daemon("slurmctld", "-D"))
        for node in GPUS:
            stack.enter_context(slurm.daemon("slurmd", "-D", "-N", node))
        slurm.wait_until(lambda: slurm.run("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield slurm
        finally:
            for partition in ("main", "urgent", "all"):
                slurm.run("scancel", f"--partition={partition}")
            slurm.wait_until(lambda: not slurm.run("squeue", "--noheader"))
