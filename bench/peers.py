"""The environment of the programs that the benchmarks compare longhaul with."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from common import Json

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


def compare_short_rows(folder: Path, model: Json, tokens: int, steps: int, rounds: int) -> None:
    """Prints the row `short` of compare.py for a shape with random weights."""
    (folder / "config.json").write_text(json.dumps(model))
    options = dict(model=folder, tokens=tokens, steps=steps, rounds=rounds, json=folder / "figures")
    command = [sys.executable, BENCH / "compare.py", "short", *(f"--{key}={value}" for key, value in options.items())]
    subprocess.run(list(map(str, command)), check=True)
