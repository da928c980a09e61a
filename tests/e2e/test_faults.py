"""Signals, deadlines, stalls, full disks and numbers that overflow, against whole launches."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time

import pytest
from fault_run import Job, Trial
from harness import command_line, logged, longhaul, save_samples, tiny_job
from launches import (
    PATIENCE_S,
    PP,
    STOP_SIGNALS,
    Launch,
    assert_same_run,
    assert_same_state,
    cpu_seconds,
    logged_lines,
    saved_steps,
    status,
    train,
)

HOST = socket.gethostname()
ENDLESS = dict(max_steps=10**6)


@pytest.fixture
def keys(tmp_path):
    return tiny_job(tmp_path)[0]


@pytest.fixture
def run(keys):
    return keys["output_dir"]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_mpirun_leaves_a_resumable_run(keys, run, number):
    keys |= ENDLESS | dict(save_steps=2)
    with Launch(keys, 2) as launch:
        launch.wait_until(lambda: saved_steps(run))
        launch.process.send_signal(number)
        launch.ends(*[75] * (number == signal.SIGUSR1))
    assert "resuming from" in train(keys | dict(exit_interval=1), code=75)


def test_a_signal_during_the_export_loses_nothing(keys, run):
    with Launch(keys, 2, f"signal={signal.SIGTERM} rank=0 path=.final") as launch:
        assert "fault:" in launch.ends(0, 75)
    train(keys)
    assert (run / "final/model.safetensors").exists() and logged_lines(run) == keys["max_steps"]


@pytest.fixture
def held(tmp_path):
    return tmp_path / "held"


def assert_stopped(run, reason):
    """Returns the step, which is saved and is the log's last."""
    step = status(run)["global_step"]
    assert (status(run)["state"], status(run)["reason"]) == ("stopped", reason)
    assert [line["global_step"] for line in logged(run)] == list(range(1, step + 1))
    assert saved_steps(run)[-1] == step
    return step


def test_each_signal_saves_and_stops_however_often_it_comes(keys, run):
    step = 0
    for number, rank in zip(STOP_SIGNALS, (1, 0, 1, 0), strict=True):
        with Launch(keys | ENDLESS, 2) as launch:
            launch.wait_until(lambda after=step: logged_lines(run) > after)
            while launch.process.poll() is None and launch.send(number, rank):
                time.sleep(0.002)
            launch.ends(75)
        step = assert_stopped(run, f"{number.name} on rank {rank}")


def test_a_signal_during_start_up_is_honoured(keys, run, held):
    with Launch(keys, 2, f"hold={held} path={keys['cache_dir']}") as launch:  # so start-up outlasts the sending
        launch.send(signal.SIGTERM, 1)
        if launch.reaches(held.exists):
            held.unlink()
        assert "stopped before training (SIGTERM on rank 1)" in launch.ends(75)
    assert (status(run)["state"], status(run)["global_step"], saved_steps(run)) == ("stopped", 0, [])


def test_slow_preparation_trips_no_watchdog_and_can_be_stopped(keys, run, held):
    with Launch(keys | dict(collective_timeout_s=3), 2, f"hold={held} path={keys['cache_dir']}") as launch:
        launch.wait_until(held.exists)
        launch.send(signal.SIGUSR1, 1)
        time.sleep(6)
        held.unlink()
        launch.ends(75)
    assert (status(run)["reason"], logged_lines(run)) == ("SIGUSR1 on rank 1", 0)


def test_signals_during_a_save_leave_it_whole(keys, run):
    train(keys | ENDLESS | dict(save_steps=2), 2, code=75, fault=f"signal={signal.SIGTERM} rank=1 path=.checkpoint-")
    longhaul(f"verify {run}/checkpoint-{assert_stopped(run, 'SIGTERM on rank 1')}", {})


def test_a_long_step_is_abandoned_without_a_trace(keys, tmp_path):
    save_samples(keys["dataset"], [2] * 200 + [1500] * 200)
    keys |= dict(max_length=1500, global_batch_size=200, warmup_steps=0)
    train(keys | dict(exit_interval=1), code=75)
    for name, layout in dict(pipeline={PP: 2}, zero3=dict(zero_stage=3)).items():
        run = tmp_path / name
        with Launch(keys | layout | dict(output_dir=run), 2) as launch:
            pid = launch.pid(1)
            launch.wait_until(lambda run=run: logged_lines(run) == 1)
            in_step_two = cpu_seconds(pid) + 0.05
            launch.wait_until(lambda pid=pid, then=in_step_two: cpu_seconds(pid) > then)
            launch.send(signal.SIGUSR2, 1)
            launch.ends(75)
        assert assert_stopped(run, "SIGUSR2 on rank 1") == 1
        assert_same_state(run / "checkpoint-1", keys["output_dir"] / "checkpoint-1", exact=False)


def test_a_live_run_refuses_a_second_job_and_obeys_stop(keys, run, held):
    with Launch(keys | ENDLESS, 2, f"hold={held} path=logging.jsonl call=pwrite at=3") as launch:
        launch.wait_until(held.exists)
        assert f"in use by process {launch.pid(0)} on {HOST}" in train(keys | ENDLESS, code=2)
        longhaul(f"stop {run}", {})
        held.unlink()
        launch.ends(75)
    step = assert_stopped(run, "longhaul stop")
    train(keys | ENDLESS | dict(exit_interval=step + 2), code=75)
    assert assert_stopped(run, "exit_interval") == step + 2


def test_a_stop_during_the_closing_save_is_the_reason(keys, run, held):
    with Launch(keys | dict(exit_interval=1), fault=f"hold={held} path=.checkpoint-") as launch:
        launch.wait_until(held.exists)
        longhaul(f"stop {run}", {})
        time.sleep(0.3)  # the time between two looks for the request
        held.unlink()
        launch.ends(75)
    assert assert_stopped(run, "longhaul stop") == 1


def test_exit_duration_stops_the_run(keys, run):
    for minutes in (0.04, 0.2, 1):  # a busy machine may spend the first on starting
        train(keys | ENDLESS | dict(exit_duration_in_mins=minutes), code=75)
        if logged_lines(run):
            break
    assert_stopped(run, "exit_duration_in_mins")


def test_a_full_disk_on_one_rank_is_reported_and_costs_no_checkpoint(keys, run):
    keys |= dict(save_steps=1, save_total_limit=1, exit_interval=4)
    train(keys | dict(exit_interval=1), code=75)
    said = train(keys, 2, code=1, fault="full rank=1 path=.checkpoint-")
    assert len(re.findall(f"could not save .*rank 1 on {HOST}: .*No space", said)) == 3
    assert (status(run)["state"], saved_steps(run), list(run.glob(".*"))) == ("failed", [1], [])


def test_the_watchdog_names_a_frozen_rank(keys, run):
    with Launch(keys | ENDLESS | dict(collective_timeout_s=3), 3) as launch:
        launch.wait_until(lambda: logged_lines(run) > 0)
        launch.send(signal.SIGSTOP, 1)
        said = launch.ends(1)
    assert re.search(f"error: rank [02] on {HOST}: .+ stalled .* Never arrived: rank 1 on {HOST}", said), said


@pytest.mark.parametrize("command", ["train", "eval"])
def test_the_watchdog_names_a_rank_that_hangs_on_the_model(keys, tmp_path, command):
    for rank in "01":
        shutil.copytree(keys["model"], tmp_path / rank / "model")
    (tmp_path / "1/model/model.safetensors").unlink()
    os.mkfifo(tmp_path / "1/model/model.safetensors")  # as on a stale mount, opening it never returns
    line = command_line(command, keys | dict(model="model", val_dataset=keys["dataset"], collective_timeout_s=3))
    ranks = [word for rank in "01" for word in (":", "-n", "1", "env", "-C", tmp_path / rank, *line)]
    done = subprocess.run(["mpirun", "--oversubscribe", *ranks[1:]], capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1 and re.search("reading the model stalled .* Never arrived: rank 1", done.stderr), (
        done.stderr
    )


def test_a_rank_that_fails_ends_the_job(keys, run, held):
    save_samples(keys["dataset"], [9] * 4 + [400_000] * 2)
    with Launch(keys | dict(max_length=400_000), 2, f"hold={held} path=logging.jsonl call=pwrite") as launch:
        launch.wait_until(held.exists)
        resource.prlimit(launch.pid(1), resource.RLIMIT_DATA, (1, 1))  # no more memory for step 2's long rows
        held.unlink()
        assert re.search(f"error: rank 1 on {HOST}: after step 1: out of (host )?memory", launch.ends(1))
    assert status(run)["state"] == "failed"
    assert status(run)["reason"].startswith(f"rank 1 on {HOST}: after step 1: ")


def test_a_lagging_rank_is_named(keys, run):
    save_samples(keys["dataset"], [200] * 4)
    warning = f"warning: rank 1 on {HOST} takes"

    def whole_lines():
        return map(json.loads, (run / "logging.jsonl").read_text().split("\n")[:-1])

    def names_rank_one(line):
        return line["global_step"] > 1 and line.get("slowest_rank") == 1

    def lags():
        launch.send(signal.SIGSTOP, 1)
        time.sleep(0.1)
        launch.send(signal.SIGCONT, 1)
        return warning in launch.said() and any(map(names_rank_one, whole_lines()))

    with Launch(keys | ENDLESS | dict(logging_steps=8), 2) as launch:
        launch.wait_until(lambda: logged_lines(run) > 0)
        launch.wait_until(lags)
        launch.send(signal.SIGUSR1, 0)
        launch.ends(75)
    line = next(filter(names_rank_one, logged(run)))
    assert line["slowest_host"] == HOST
    assert all(line["timers"][phase] > 0 for phase in ("data", "forward", "backward", "reduce", "optimizer", "vote"))


def test_a_step_that_overflows_is_skipped_and_several_fail_the_run(tmp_path):
    keys, good = tiny_job(tmp_path, lengths=[20] * 4)
    keys |= dict(global_batch_size=2, lr_scheduler_type="constant", warmup_steps=0, num_train_epochs=1, save_steps=1)
    del keys["max_steps"]
    overflowing = [good[0], dict(input_ids=[1, 2, 3], loss_scale=[1e30] * 3)]

    def trained(name, samples, code):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, samples)))
        own = dict(dataset=tmp_path / f"{name}.jsonl", output_dir=tmp_path / name, max_skipped_steps=2)
        return train(keys | own, 2 if len(samples) > 2 else 0, code)

    trained("good", good, 0)
    said = trained("bad", good[:2] + overflowing + good[2:] + overflowing * 3, 1)
    assert "step 2 is skipped" in said
    assert "not finite in 2 steps in a row, up to step 5" in said
    assert ["skipped" in line for line in logged(tmp_path / "bad")] == [False, True, False, True, True]
    assert status(tmp_path / "bad")["state"] == "failed"
    assert_same_state(tmp_path / "bad/checkpoint-4", tmp_path / "good/checkpoint-2")

    trained("nothing", overflowing, 1)
    assert not (tmp_path / "nothing/final").exists()


def test_votes_within_a_pipelined_step_change_no_bit(keys, run, tmp_path):
    """A launch's first step has votes every 32 micro-batches here, and its later ones have none."""
    save_samples(keys["dataset"], [5, 9, 3] * 25)
    keys |= {PP: 2, "global_batch_size": 75, "max_steps": 2, "warmup_steps": 0}
    train(keys | dict(exit_interval=1), 2, code=75)
    train(keys, 2)
    train(keys | dict(output_dir=tmp_path / "whole"), 2)
    assert_same_run(run, tmp_path / "whole")


def test_random_faults_lose_nothing(tmp_path):
    assert Trial(Job(tmp_path, steps=30), seed=2).carry_out().total() >= 16
