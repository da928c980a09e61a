"""Runs jobs of peer/trl_runs.py in the peers' environment."""

import json
import os
from pathlib import Path

from common import Json, output_of
from peers import BENCH, peer_python


def run_trl(folder: Path, jobs: list[Json], threads: int | None = None) -> list[Json]:
    """The jobs share one process. Their files go to `folder`."""
    placed = [job | dict(arguments=job["arguments"] | dict(output_dir=folder / "trl")) for job in jobs]
    (folder / "jobs.json").write_text(json.dumps(placed, default=str))
    variables = ["HF_HUB_OFFLINE=1", "CUDA_VISIBLE_DEVICES=", f"HF_DATASETS_CACHE={folder / 'datasets'}"]
    command = ["env", *variables, peer_python(), BENCH / "peer/trl_runs.py", folder / "jobs.json"]
    lines = output_of(command, threads or len(os.sched_getaffinity(0))).splitlines()
    return [json.loads(line)["result"] for line in lines if line.startswith('{"result"')]
