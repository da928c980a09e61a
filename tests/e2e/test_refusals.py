"""Launches that end before they train: whose fault it is, and what `status` then says."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest
from harness import command_line, longhaul, tiny_job
from launches import fault_variables, train

HOST = socket.gethostname()


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A folder with a run at step 2 of 5, and its keys, whose paths are relative to it."""
    folder = tmp_path_factory.mktemp("stopped")
    keys, _ = tiny_job(folder)
    keys = {key: value.name if hasattr(value, "name") else value for key, value in keys.items()}
    (folder / "run.yaml").write_text(json.dumps(keys))
    line = command_line("train run.yaml", dict(exit_interval=2))
    assert subprocess.run(line, cwd=folder, capture_output=True, timeout=180, check=False).returncode == 75
    return folder, keys


@pytest.fixture
def keys(stopped, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stopped[0], tmp_path / "here"))
    return stopped[1]


def shown(run="run"):
    status = json.loads(longhaul(f"status {run}", dict(json=True)).stdout)
    return status["state"], status["reason"]


def test_status_shows_a_refusal_until_the_next_launch(keys, tmp_path):
    longhaul("train run.yaml", dict(lerning_rate=1), code=2)
    state, reason = shown()
    assert (state, f"on {HOST} was refused" in reason, "unknown key lerning_rate" in reason) == ("failed", True, True)
    train(keys | dict(max_steps=9, save_steps=1), code=-9, fault="kill path=.checkpoint-3")
    assert "killed" in shown()[1]

    train(keys)
    train(keys | dict(max_steps=9, learning_rate=0.5), code=2)
    state, reason = shown()
    assert (state, "learning_rate: was" in reason) == ("finished", True)
    assert "nothing to do" in train(keys)
    assert shown() == ("finished", "")
    assert not (tmp_path / "here/run/refusal.json").exists()


def test_a_refused_job_leaves_its_reason_and_no_run(keys, tmp_path):
    keys = keys | dict(output_dir=tmp_path / "new/run")
    said = longhaul("train", keys | dict(model="missing/", hub_token="hf_secret"), code=2, SLURM_JOB_ID="17").stderr
    assert shown(keys["output_dir"])[1].startswith(f"job 17 on {HOST} was refused: model: ")
    assert "secret" not in said + (keys["output_dir"] / "refusal.json").read_text()
    longhaul(f"report {keys['output_dir']}", {})
    assert "resuming" not in train(keys)


def test_another_programs_file_of_that_name_stays(keys, tmp_path):
    theirs = tmp_path / "here/run/refusal.json"
    theirs.write_text('{"reason": "mine"}')
    train(keys | dict(learning_rate=0.5), code=2)
    train(keys)
    assert theirs.read_text() == '{"reason": "mine"}'


@pytest.mark.parametrize(
    ("lacking", "rank"), [("run.yaml", 1), ("data.jsonl", 0), ("run", 1), ("model", 0), ("tutor", 0)]
)
def test_a_path_that_only_some_ranks_see_is_a_nodes_fault(keys, tmp_path, lacking, rank):
    """A working directory that links to all but one entry stands for a node without that mount."""
    here, other = tmp_path / "here", tmp_path / "other"
    other.mkdir()
    (here / "tutor").symlink_to("model")
    for entry in here.iterdir():
        if entry.name != lacking:
            (other / entry.name).symlink_to(entry)
    more = dict(model=["--output_dir=new"], tutor=["--output_dir=new", "--rlhf_type=gkd", "--teacher_model=tutor"])
    program = ["longhaul", "train", "run.yaml", *more.get(lacking, [])]
    first, second = (["-n", "1", "--wdir", other if number == rank else here, *program] for number in (0, 1))
    line = ["mpirun", "--oversubscribe", "--bind-to", "none", *first, ":", *second]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        line, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180, check=False
    )
    assert done.returncode == 1, done.stderr
    assert f"error: rank {rank} on {HOST} does not see {lacking}, though rank {1 - rank}" in done.stderr


def test_a_folder_that_an_earlier_launch_saw_may_be_a_missing_mount(keys, tmp_path):
    mount = tmp_path / "mount"
    mount.mkdir()
    keys = keys | dict(dataset=shutil.copy("data.jsonl", mount))
    train(keys | dict(exit_interval=3), code=75)
    (mount / "data.jsonl").unlink()
    train(keys, code=2)
    mount.rmdir()
    assert f"rank 0 on {HOST} does not see {mount}/data.jsonl, though an earlier" in train(keys, code=1)
    assert "could not start" in shown()[1]
    train(keys | dict(dataset=mount / "misspelt.jsonl"), code=2)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unreadable path=run.yaml", "Input/output error"),
        ("unreadable path=config.json", "Input/output error"),
        ("full path=/new call=mkdir", "No space"),
        ("quota path=/fresh-cache", "quota exceeded"),
    ],
)
def test_a_file_systems_trouble_is_a_failure_that_names_the_host(keys, tmp_path, fault, cause):
    paths = dict(output_dir=tmp_path / "new", cache_dir=tmp_path / "fresh-cache")
    said = longhaul("train run.yaml", paths, code=1, **fault_variables(fault)).stderr
    assert re.search(f"error: rank 0 on {HOST}.*{cause}", said), said
