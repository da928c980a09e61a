"""Two hosts on one machine: network namespaces with their own host names, which reach only each other, over TCP."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "ip"
ADDRESSES = dict(alpha="192.0.2.1", beta="192.0.2.2")  # of a range that is set aside for examples
VARIABLES = dict(OMPI_MCA_btl="self,vader,tcp", OMPI_MCA_mpi_yield_when_idle="1", OMP_NUM_THREADS="1")


class NoNamespaces(RuntimeError):
    pass


def ip(*words: str) -> str:
    return subprocess.run([IP, *words], check=True, capture_output=True, text=True).stdout


class TwoHosts:
    def __init__(self, folder: Path) -> None:
        self.spaces = {name: f"longhaul-{os.getpid()}-{name}" for name in ADDRESSES}
        self.agent = folder / "agent"  # in place of ssh
        cases = "".join(f"{ADDRESSES[name]}) name={name} space={space};; " for name, space in self.spaces.items())
        run = f'{IP} netns exec $space unshare --uts sh -c "hostname $name; $*"'
        self.agent.write_text(f"#!/bin/sh\ncase $1 in {cases}*) exit 255;; esac\nshift\n{run}\n")
        self.agent.chmod(0o755)

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, space in self.spaces.items():
                try:
                    ip("netns", "add", space)
                except (FileNotFoundError, subprocess.CalledProcessError) as error:
                    raise NoNamespaces("needs iproute2, and the right to make network namespaces") from error
                stack.callback(ip, "netns", "delete", space)
                stack.callback(self.power_off, name)
            first, second = self.spaces.values()
            ip("link", "add", "wire", "netns", first, "type", "veth", "peer", "name", "wire", "netns", second)
            for name, space in self.spaces.items():
                ip("-n", space, "address", "add", f"{ADDRESSES[name]}/24", "dev", "wire")
                for device in ("lo", "wire"):
                    ip("-n", space, "link", "set", device, "up")
            yield

    def command(self, mpirun: Sequence[object], ranks: Sequence[int] = (2, 2)) -> list[str]:
        """That line of mpirun, started on alpha, with so many ranks on each host. Run it with VARIABLES."""
        slots = ",".join(f"{address}:{count}" for address, count in zip(ADDRESSES.values(), ranks, strict=True))
        line = [mpirun[0], "--mca", "plm_rsh_agent", self.agent, "--host", slots, *mpirun[1:]]
        return list(map(str, [self.agent, ADDRESSES["alpha"], "exec", *line]))

    def bytes_between(self) -> int:
        """So far, both ways, with the packets' headers."""
        counters = json.loads(ip("-n", self.spaces["alpha"], "-s", "-j", "link", "show", "wire"))[0]["stats64"]
        return int(counters["rx"]["bytes"] + counters["tx"]["bytes"])

    def pids(self, name: str) -> list[int]:
        return [int(pid) for pid in ip("netns", "pids", self.spaces[name]).split()]

    def power_off(self, name: str) -> None:
        for pid in self.pids(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
