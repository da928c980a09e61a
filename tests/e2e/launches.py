"""Launches that a test can signal and watch, and comparisons of the runs that they leave."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import ROOT, command_line, logged, weights

PATIENCE_S = 180
SP, TP, PP = "sequence_parallel_size", "tensor_model_parallel_size", "pipeline_model_parallel_size"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


def process_file(pid, name):
    """Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def cpu_seconds(pid):
    user, system = process_file(pid, "stat").rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def catches_stop_signals(pid):
    fields = dict(re.findall(r"(\w+):\t(.*)", process_file(pid, "status")))
    return fields.get("Name") == "longhaul" and all(int(fields["SigCgt"], 16) >> (n - 1) & 1 for n in STOP_SIGNALS)


def fault_variables(fault):
    if not fault:
        return {}
    library = Path(shutil.which("longhaul")).parents[1] / "lib/liblonghaul_faults.so"
    assert library.exists(), "build the target longhaul_faults"
    return {"LD_PRELOAD": str(library), "LONGHAUL_FAULT": fault}


class Launch:
    """`longhaul train` in the background. tests/checkpoint/faults.hpp describes `fault`. Leaving the block ends it."""

    def __init__(self, keys, ranks=0, fault=""):
        env = os.environ | {"OMP_NUM_THREADS": "1"} | fault_variables(fault)
        self.ranks, self.pids, self.errors = ranks, {}, tempfile.NamedTemporaryFile()
        streams = dict(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=self.errors)
        self.process = subprocess.Popen(command_line("train", keys, ranks), env=env, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()
        self.errors.close()

    def said(self):
        return Path(self.errors.name).read_text(errors="replace")

    def reaches(self, condition, pause=0.002):
        """Waits until the condition holds. False if the launch ends first."""
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if self.process.poll() is not None:
                return False
            assert time.monotonic() < deadline, f"the launch hangs: {self.said()}"
            time.sleep(pause)
        return True

    def wait_until(self, condition):
        assert self.reaches(condition), self.said()

    def _has_found(self, rank):
        candidates = [self.process.pid]
        if self.ranks:
            tasks = Path(f"/proc/{self.process.pid}/task").glob("*")
            lists = [process_file(self.process.pid, f"task/{task.name}/children") for task in tasks]
            candidates = [int(pid) for pids in lists for pid in pids.split()]
        for pid in filter(catches_stop_signals, candidates):
            number = re.search(r"OMPI_COMM_WORLD_RANK=(\d+)", process_file(pid, "environ"))
            self.pids[int(number[1]) if number else 0] = pid
        return rank in self.pids

    def pid(self, rank):
        """Waits until the rank has its handlers."""
        self.wait_until(lambda: rank in self.pids or self._has_found(rank))
        return self.pids[rank]

    def send(self, number, rank):
        """False if the rank has ended."""
        pid = self.pid(rank)
        if not catches_stop_signals(pid):
            return False
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        return True

    def ends(self, *codes):
        """Waits for one of the exit codes, or for any if none is given. Returns standard error."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_S)
        assert self.process.returncode is not None, f"the launch hangs: {self.said()}"
        assert not codes or self.process.returncode in codes, self.said()
        return self.said()


def train(keys, ranks=0, code=0, fault=""):
    with Launch(keys, ranks, fault) as launch:
        return launch.ends(code)


def status(run):
    return json.loads((run / "status.json").read_text())


def saved_steps(run):
    return sorted(int(folder.name.partition("-")[2]) for folder in run.glob("checkpoint-*"))


def logged_lines(run):
    """Safe to call while the launch writes."""
    file = run / "logging.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


def stored_state(checkpoint):
    """Weights and moments, read as the manual says."""
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.DOTALL)[1], names)
    tensors = json.loads((checkpoint / "manifest.json").read_text())["tensors"]
    return {
        (tensor["name"], slot): names["read_tensor"](checkpoint, tensor["name"], slot)
        for tensor in tensors
        for slot in ("weight", "first_moment", "second_moment")
    }


def assert_same_state(checkpoint, wanted_checkpoint, exact=True):
    """Another layout adds in another order. Weights move little, so they are held to less error than moments.

    An adapter's B starts at zero. It is all update, and so has the error of the moments.
    """
    got, wanted = stored_state(checkpoint), stored_state(wanted_checkpoint)
    assert got.keys() == wanted.keys()
    for key, values in wanted.items():
        tolerance = 0 if exact else 1e-4 if key[1] != "weight" else 1e-5 if "lora_B" in key[0] else 1e-6
        assert np.linalg.norm(got[key] - values) <= tolerance * np.linalg.norm(values), key


def assert_same_log(run, whole, exact=True):
    fields = ("global_step", "epoch", "tokens", "learning_rate", "loss", "grad_norm")
    got, wanted = ([[line[field] for field in fields] for line in logged(folder)] for folder in (run, whole))
    np.testing.assert_allclose(got, wanted, rtol=0 if exact else 1e-4)


def assert_same_run(run, whole, exact=True):
    """The logs, the last checkpoints and the exported models agree."""
    assert_same_log(run, whole, exact)
    last = f"checkpoint-{saved_steps(whole)[-1]}"
    assert_same_state(run / last, whole / last, exact)
    assert_same_model(run / "final", whole / "final", exact)


def assert_same_model(model, wanted_model, exact=True):
    assert weights(wanted_model)
    torch.testing.assert_close(weights(model), weights(wanted_model), rtol=0, atol=0 if exact else 1e-5)
