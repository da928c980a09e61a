"""Runs one part's commands within its time limit, and keeps what they said."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

KEPT_CHARACTERS = 30_000  # from each end of a command's output
ONE_MACHINE = dict(OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,vader", HF_HUB_OFFLINE="1")
AS_ROOT = dict(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")

Record = dict[str, Any]


class Failure(Exception):
    """Ends a part. The others still run."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def json_lines(text: str) -> list[Record]:
    """The whole lines that hold an object. A writer may be in the middle of the last."""
    return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith('{"')]


def missing_packages(*names: str) -> str:
    missing = [name for name in names if find_spec(name) is None]
    return f"this Python has no {' or '.join(missing)}" if missing else ""


def environment(on_gpu: bool) -> dict[str, str]:
    """One card of one machine, also inside a Slurm allocation."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "PMI"))}
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if on_gpu else ""
    return dict(NCCL_DEBUG="WARN") | variables | ONE_MACHINE | AS_ROOT | dict(CUDA_VISIBLE_DEVICES=card)


def end(process: subprocess.Popen[bytes]) -> None:
    """mpirun ends its ranks on TERM, which it cannot do when killed."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)


@dataclass
class Commands:
    folder: Path  # the commands' working directory
    on_gpu: bool
    deadline: float  # of time.monotonic()
    history: list[Record] = field(default_factory=list)
    figures: Record = field(default_factory=dict)

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    def run(
        self,
        words: Sequence[object],
        code: int = 0,
        until: Callable[[], bool] = lambda: False,
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Returns both streams. A command that is still running when `until` holds has done enough, and is ended."""
        line, started = [str(word) for word in words], time.monotonic()
        file = self.folder / f"command-{len(self.history)}.log"
        with file.open("wb") as output:
            process = subprocess.Popen(
                line,
                cwd=self.folder,
                env=environment(self.on_gpu) | dict(variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            while process.poll() is None and not until() and time.monotonic() < self.deadline:
                time.sleep(0.05)
            returned = process.poll()
        finally:
            end(process)
        said = file.read_text(errors="replace")
        is_long = len(said) > 2 * KEPT_CHARACTERS
        kept = f"{said[:KEPT_CHARACTERS]}\n[...]\n{said[-KEPT_CHARACTERS:]}" if is_long else said
        seconds = round(time.monotonic() - started, 1)
        self.history.append(
            dict(command=shlex.join(line), exit_code=returned, seconds=seconds, output=kept.split("\n"))
        )
        if returned is None:
            require(until(), "out of time")
        else:
            require(returned == code, f"exit code {returned}: {likely_cause(said)}")
        return said

    def on_ranks(self, ranks: int, words: Sequence[object], **options: Any) -> str:
        return self.run(["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks, *words], **options)

    def longhaul(self, command: str, ranks: int, keys: Record, **options: Any) -> str:
        """Several ranks share the card, over NCCL."""
        keys = dict(device=self.device) | keys
        if self.on_gpu and ranks > 1:
            keys |= dict(share_gpus=True, transport="nccl")
        return self.on_ranks(ranks, ["longhaul", command, *(f"--{k}={v}" for k, v in keys.items())], **options)

    def peer(self, *words: object) -> list[Record]:
        """Trains with transformers, and returns a record of each step."""
        loop = Path(__file__).with_name("peer_loop.py")
        return json_lines(self.run([sys.executable, loop, *words, "--device", self.device]))

    def logged(self, output_dir: str) -> list[Record]:
        file = self.folder / output_dir / "logging.jsonl"
        return json_lines(file.read_text()) if file.exists() else []


def likely_cause(said: str) -> str:
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    alarming = [line for line in lines if "FAIL" in line or "error:" in line.lower()]
    return alarming[0] if alarming else lines[-1] if lines else "it said nothing"
