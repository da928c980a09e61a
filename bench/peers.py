"""The environment of the programs that the benchmarks compare longhaul with."""

import functools
import os
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent
PEER_LOOP = BENCH.parent / "acceptance/peer_loop.py"


@functools.cache
def peer_python(device: str = "cpu") -> Path:
    """A Python with the packages of env/peers.txt. The first use installs them, and needs the network."""
    environment = os.environ | dict(LONGHAUL_BUILD=device)
    done = subprocess.run([BENCH / "install-peers"], env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit("the peers could not be installed")
    return Path(done.stdout.strip()) / "bin/python"
