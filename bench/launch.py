"""A trainer's processes, which are paused between their steps so that several trainers can take turns."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from common import Json

POLL_SECONDS = 0.01


def logged_steps(file: Path) -> list[Json]:
    lines = file.read_text(errors="replace").split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines if line.startswith('{"') and '"step_seconds"' in line]


def descendants(pid: int) -> list[int]:
    """mpirun gives each rank a process group of its own, so no one signal reaches them all."""
    children: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listing.read_text().split())
    return children + [further for child in children for further in descendants(child)]


def send(pids: Sequence[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Launch:
    """Its steps are lines of `log`, or else of standard output. Each has loss, step_seconds and the two peaks."""

    def __init__(
        self, command: Sequence[object], variables: dict[str, str], folder: Path, on_gpu: bool, log: Path | None = None
    ) -> None:
        words = list(map(str, command))
        self.command = shlex.join([f"{name}={value}" for name, value in variables.items()] + words)
        self.errors, self.log, self.on_gpu = folder / "stderr", log or folder / "stdout", on_gpu
        self.steps: list[Json] = []
        self.launch_seconds = 0.0  # until the first step began
        with (folder / "stdout").open("w") as stdout, self.errors.open("w") as stderr:
            # In a group of its own, or the system would hang it up while it is paused, if this one's parent has gone.
            self.process = subprocess.Popen(
                words,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )

    @property
    def peak_bytes(self) -> int:
        """Of the fullest rank: resident on a CPU, of tensors on a GPU."""
        return int(self.steps[-1]["peak_device_bytes" if self.on_gpu else "peak_host_bytes"])

    def step(self, limit: float = float("inf")) -> float | None:
        """Runs to the end of the next step. Returns its seconds, or None if it took more than `limit`.

        They are timed from here, since a trainer's own clock also runs while it is paused.
        """
        start, done = time.perf_counter(), len(self.steps)
        self.send(signal.SIGCONT)
        while True:
            has_ended = self.process.poll() is not None
            self.steps, seconds = logged_steps(self.log), time.perf_counter() - start
            if len(self.steps) > done or seconds > limit:
                break
            if has_ended:
                raise self.failure()
            time.sleep(POLL_SECONDS)
        self.send(signal.SIGSTOP)
        if len(self.steps) == done:
            return None
        if done == 0:
            self.launch_seconds = seconds - sum(step["step_seconds"] for step in self.steps)
        return seconds / (len(self.steps) - done)

    def finish(self) -> None:
        """Runs from its start to its end."""
        self.step()
        self.send(signal.SIGCONT)
        if self.process.wait() != 0:
            raise self.failure()
        self.steps = logged_steps(self.log)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()

    def send(self, number: signal.Signals) -> None:
        if self.process.poll() is None:
            send([self.process.pid, *descendants(self.process.pid)], number)

    def failure(self) -> RuntimeError:
        tail = self.errors.read_text(errors="replace")[-4000:]
        return RuntimeError(f"{self.command}\nended with exit code {self.process.returncode}:\n{tail}")
