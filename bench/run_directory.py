"""How the run directory's costs grow: with the ranks, the kept checkpoints, the log's length and a step's time.

    python bench/run_directory.py [ranks] [kept] [log] [announcement]

The model is tiny, so nearly all of each figure is the directory's. Calls are counted with strace.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import Json, flags, job, mpirun, shape

MODEL = shape(64, 16, 32, 1, 2, 2, True)
CALLS = "%file,%fstat,getdents64,read,pread64,write,pwrite64,fsync,fallocate,ftruncate"
STOPPED = 75


def tiny_job(folder: Path, rows: int, **keys: object) -> Json:
    shutil.rmtree(folder / "run", ignore_errors=True)
    return job(folder, MODEL, 4, rows, 2) | dict(save_only_model=False) | keys


def start(keys: Json, ranks: int = 0, traced: bool = False, held: Path | None = None) -> subprocess.Popen[str]:
    """With `held`, rank 0 creates that file in its second step, and waits until it is gone."""
    line = mpirun(ranks) if ranks else []
    if traced:
        traces = keys["output_dir"].with_name("traces")
        traces.mkdir()
        line += ["strace", "-ff", "-ttt", "-y", "-s0", "--seccomp-bpf", f"-etrace={CALLS}", f"-o{traces}/calls"]
    if held:
        library = Path(shutil.which("longhaul") or "").parents[1] / "lib/liblonghaul_faults.so"
        line += ["env", f"LD_PRELOAD={library}", f"LONGHAUL_FAULT=hold={held} path=logging.jsonl call=pwrite at=2"]
    line += ["longhaul", "train", *flags(keys)]
    environment = os.environ | dict(OMP_NUM_THREADS="1")
    return subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen[str]) -> tuple[float, float]:
    """Its CPU seconds and peak MiB."""
    assert process.stderr
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, STOPPED):
        sys.exit(said)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def call_times(run: Path) -> list[float]:
    """Of the traced launch's calls on the run directory, or on anything in it."""
    traces = run.with_name("traces")
    call = re.compile(f'^([\\d.]+) .*["<]{re.escape(str(run))}[/">]', re.MULTILINE)
    times = [float(moment) for file in traces.iterdir() for moment in call.findall(file.read_text(errors="replace"))]
    shutil.rmtree(traces)
    return times


def wait_for(file: Path, process: subprocess.Popen[str]) -> None:
    while not file.exists():
        if process.poll() is not None:
            sys.exit(process.communicate()[1])
        time.sleep(0.05)


def ranks(folder: Path) -> None:
    """A waiting rank looks for a roll call each 32nd of collective_timeout_s, so here twice in the wait."""
    timeout_s, wait_s, held = 96, 7.5, folder / "held"
    for count in (3, 4, 16, 32):
        keys = tiny_job(folder, count, max_steps=3, exit_interval=2, collective_timeout_s=timeout_s)
        process = start(keys, count, traced=True, held=held)
        wait_for(held, process)
        begin = time.time()
        time.sleep(wait_s)
        end = time.time()
        held.unlink()
        finish(process)
        times = call_times(keys["output_dir"])
        waiting = sum(begin < moment < end for moment in times)
        finish(start(keys, count, traced=True))
        print(
            f"{count} ranks: {len(times) - waiting} calls to start and save, {waiting} in a wait of {wait_s} s,",
            f"{len(call_times(keys['output_dir']))} to resume, save and export",
        )


def kept(folder: Path) -> None:
    """The last tenth of the saves also prune."""
    for count in (100, 1000):
        saving = dict(save_only_model=True, save_steps=1, save_total_limit=count, max_steps=count * 11 // 10)
        seconds, mib = finish(start(tiny_job(folder, 1, **saving)))
        finish(start(tiny_job(folder, 1, **saving), traced=True))
        print(f"{count} kept: {len(call_times(folder / 'run'))} calls, {seconds:.1f} CPU seconds, {mib:.0f} MiB")


def log(folder: Path) -> None:
    """The lines are copies of the first step's. TensorBoard's events are written for all of them."""
    for count in (1, 10**5, 10**6):
        keys = tiny_job(folder, 1, exit_interval=1)
        finish(start(keys))
        file = keys["output_dir"] / "logging.jsonl"
        line = file.read_text()
        assert json.loads(line)["global_step"] == 1
        with file.open("w") as lines:
            lines.writelines(line for _ in range(count))
        seconds, mib = finish(start(keys))
        print(f"{count} lines of {len(line)} bytes: resuming takes {seconds:.1f} CPU seconds, {mib:.0f} MiB")


def announcement(folder: Path) -> None:
    held = folder / "held"
    for step_s in (2, 20):
        process = start(tiny_job(folder, 1, save_steps=1, save_in_background=True), held=held)
        wait_for(held, process)
        release = subprocess.Popen(["sh", "-c", f'sleep {step_s}; rm "$0"', held])
        assert process.stderr
        next(line for line in process.stderr if "/checkpoint-1 " in line)
        delay = time.time() - (folder / "run/checkpoint-1").stat().st_ctime
        release.wait()
        finish(process)
        print(f"in a step of {step_s} s, `saved` follows the checkpoint by {delay:.2f} s")


PARTS = {part.__name__: part for part in (ranks, kept, log, announcement)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(scratch).resolve())
