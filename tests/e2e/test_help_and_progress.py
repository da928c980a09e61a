"""What longhaul says of itself and of long work, and how a run reaches a tracker."""

import json
import os
import re
import subprocess
import sys

import pytest
from harness import ROOT, logged, longhaul, tiny_job

EAGER = dict(LONGHAUL_PROGRESS_SECONDS="1e-9")

# Notes what it is given, a line a call.
FAKE_WANDB = """
import contextlib, json, sys, types
Settings = dict
@contextlib.contextmanager
def init(**keys):
    note = lambda value, **_: print(json.dumps(value), file=sys.stderr)
    note(keys["id"])
    config = types.SimpleNamespace(update=note)
    yield types.SimpleNamespace(log=note, config=config, define_metric=lambda *_, **__: None)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The keys of a finished run, and what it said."""
    keys, _ = tiny_job(tmp_path_factory.mktemp("run"))
    keys |= dict(report_to="wandb", val_dataset=keys["dataset"], eval_steps=2, max_steps=4)
    return keys, longhaul("train", keys, **EAGER).stderr


def test_each_command_has_a_short_help_that_names_its_flags():
    overview = longhaul("--help", {}).stdout
    commands = re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE)
    sources, keys = ROOT / "src/app", (ROOT / "docs/keys.md").read_text()
    assert commands == re.findall(r'\{"([a-z]+)", \w+\}', (sources / "main.cpp").read_text())
    for command in commands:
        text = longhaul(f"{command} --help", {}).stdout
        assert text.startswith(f"Usage: longhaul {command} ") and len(text.splitlines()) < 30
        assert (ROOT / re.search(r"docs/\S+\.md", text)[0]).exists()
        code = "".join(file.read_text() for file in [sources / f"{command}.cpp", *sources.glob(f"{command}/*.cpp")])
        for flag in re.findall(r'(?:take\w*(?:<\w+>)?\((?:line, )?|flags\.extract\()"(\w+)"', code):
            assert f"--{flag}" in text or f"`{flag}`" in keys, (command, flag)
    assert "the default is 8" in longhaul("help lora_rank", {}).stdout
    assert "did you mean export?" in longhaul("exprot --help", {}, code=2).stderr


def test_long_work_tells_its_progress_in_plain_lines(run, tmp_path):
    keys, said = run
    said += longhaul(f"export {keys['output_dir']}/checkpoint-4", dict(to=tmp_path / "model"), **EAGER).stderr
    for work in ("data: tokenizing", "loading the weights", "checking the checkpoint", "exporting"):
        assert re.search(rf"^{work}: \d+% of .* in \d+s", said, re.MULTILINE), said
    assert "\x1b" not in said


def test_a_tracker_gets_each_line_once(run, tmp_path):
    keys, said = run
    folder = keys["output_dir"]
    assert "sync-tracker.py" in said and list((folder / "runs").iterdir())
    (tmp_path / "wandb.py").write_text(FAKE_WANDB)
    lines, whole = logged(folder), (folder / "logging.jsonl").read_text()

    def sync(log):
        (folder / "logging.jsonl").write_text(log)
        command = [sys.executable, ROOT / "jobs/sync-tracker.py", "wandb", folder]
        done = subprocess.run(command, env=os.environ | dict(PYTHONPATH=str(tmp_path)), capture_output=True, check=True)
        return [json.loads(line) for line in done.stderr.splitlines()]

    run_id, config, *first = sync(whole[: whole.index('"eval_loss"')])  # between a step and its evaluation
    same_id, _, *rest = sync(whole)
    assert same_id == run_id and config["max_steps"] == 4 and sync(whole) == []
    sent = [(line["train/global_step"], line.get("train/loss"), line.get("eval/loss")) for line in first + rest]
    assert sent[0] == (0, None, lines[0]["baseline_loss"])
    assert sent[1:] == [(line["global_step"], line.get("loss"), line.get("eval_loss")) for line in lines]
    assert sync(json.dumps(lines[0] | dict(time=1)) + "\n")[0] != run_id  # another run in the same directory
    by_dataset = dict(global_step=1, time=2, eval_dataset_loss={"a.jsonl": 0.5, "b.jsonl": None})
    assert sync(json.dumps(by_dataset) + "\n")[-1] == {"eval/dataset_loss/a.jsonl": 0.5, "train/global_step": 1}
