"""What ends or signals whole ranks, played by tests/cluster/cluster_driver.cpp."""

import os
import re
import socket
import subprocess

import pytest

HOST = socket.gethostname()


def drive(*arguments, ranks=0, **variables):
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks else []
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "OMP_NUM_THREADS"))}
    if not ranks:  # a lone rank needs no settings
        env = {name: value for name, value in env.items() if not name.startswith("OMPI_")}
    command = [*launcher, "cluster_driver", *map(str, arguments)]
    return subprocess.run(
        command, env=env | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=False
    )


def errors(done):
    return [line for line in done.stderr.splitlines() if line.startswith("error: ")]


def test_a_lone_rank_is_quiet_and_shares_nothing():
    alone = drive("describe")
    cores = int(re.fullmatch(r"1 rank of (\d+) threads?, \1 cores?\n", alone.stderr)[1])
    assert f"2 ranks of {max(1, cores // 2)} thread" in drive("describe", ranks=2).stderr
    assert "of 7 threads" in drive("describe", OMP_NUM_THREADS="7").stderr


def test_tasks_that_mpi_did_not_connect_are_refused_once():
    first, second = (drive("describe", SLURM_STEP_NUM_TASKS="2", SLURM_PROCID=task) for task in "01")
    assert (first.returncode, second.returncode, second.stderr) == (2, 2, "")
    assert "srun started 2 tasks" in first.stderr
    assert "--mpi=pmix" in first.stderr


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        pytest.param(0, {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, id="batch script"),
        pytest.param(0, {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1", "SLURM_TASK_PID": "1"}, id="srun --pty"),
        pytest.param(2, {"SLURM_STEP_NUM_TASKS": "4"}, id="mpirun's daemons"),
    ],
)
def test_a_task_count_that_belongs_to_something_else_is_ignored(ranks, variables):
    assert drive("describe", ranks=ranks, **variables).returncode == 0


def test_a_signal_on_one_rank_reaches_all():
    done = drive("signals", ranks=2)
    reasons = ["none"] + [f"SIG{name} on rank 1" for name in ("USR1", "USR2", "INT", "TERM")]
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, sorted(2 * reasons))


def test_a_signal_before_main_is_kept():
    assert drive("early_signal").stdout == "SIGUSR2 on rank 0\n"


def test_a_signal_on_an_idle_rank_stops_the_working_one():
    done = drive("patient_signal", ranks=2)
    assert (done.returncode, done.stderr.count("SIGUSR1 on rank 1")) == (75, 1)


def test_the_watchdog_names_the_ranks_that_never_arrived(tmp_path):
    stale = tmp_path / ".roll-call-0"
    stale.mkdir()
    (stale / "1").touch()
    done = drive("stall", tmp_path, ranks=4)
    stalled = f"error: rank 0 on {HOST}: the first barrier stalled for more than 4 s (collective_timeout_s)."
    assert (done.returncode, errors(done)) == (1, [f"{stalled} Never arrived: ranks 1-2 on {HOST}"])
    assert list(tmp_path.iterdir()) == [stale]


def test_the_watchdog_ends_the_job_without_a_meeting_place(tmp_path):
    (tmp_path / "file").touch()
    done = drive("stall", tmp_path / "file", ranks=2)
    assert done.returncode == 1
    assert "the first barrier stalled" in errors(done)[0]


def test_one_rank_can_end_the_job():
    done = drive("abort", ranks=2)
    assert (done.returncode, errors(done)) == (1, [f"error: rank 1 on {HOST}: the disk is gone"])


def test_an_mpi_error_names_the_operation():
    done = drive("mpi_error")
    assert done.returncode == 1
    assert errors(done)[0].startswith(f"error: rank 0 on {HOST}: sending to nobody failed: MPI_ERR_RANK")
