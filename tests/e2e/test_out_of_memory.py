"""A launch that runs out of memory makes the next plan with less. test_slurm.py has Slurm's own kill."""

import json
import subprocess

import pytest
from harness import command_line, longhaul, roomy_job, tiny_job
from launches import assert_same_model, train

LESS = "The next launch plans with less"
KILL = "kill path=logging.jsonl call=pwrite at={}"


def train_within(keys, limit):
    line = ["prlimit", f"--data={limit}", "env", "OMP_NUM_THREADS=1", *command_line("train", keys)]
    return subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=False)


def status(keys):
    return json.loads(longhaul(f"status {keys['output_dir']} --json", {}).stdout)


def planned(keys, flags="--ranks 1"):
    return json.loads(longhaul(f"plan {flags} --json", keys).stdout)["memory"]["total"]


def count_a_kernel_kill(keys):
    """A test cannot make the kernel kill for memory, so the count that the launch began with is lowered."""
    file = keys["output_dir"] / "memory.json"
    record = json.loads(file.read_text())
    ((boot, count),) = record["latest"]["oom_kills"].items()
    record["latest"]["oom_kills"][boot] = count - 1
    file.write_text(json.dumps(record))


def test_failed_allocations_lead_to_smaller_plans_until_one_does(tmp_path):
    keys = roomy_job(tmp_path, 12288) | dict(max_steps=2)
    whole = keys | dict(output_dir=tmp_path / "whole")
    longhaul("train", whole)
    assert not (whole["output_dir"] / "memory.json").exists()
    limit = planned(keys) * 8 // 10

    longhaul("train", keys | dict(exit_interval=1), code=75)
    while (done := train_within(keys, limit)).returncode != 0:
        assert done.returncode == 1 and LESS in done.stderr, done.stderr
    _, *launches = status(keys)["allocations"]
    assert len(launches) >= 2 and {launch["start_step"] for launch in launches} == {1}
    for failed, after in zip(launches, launches[1:], strict=False):
        assert "memory" in failed["reason"] and "ran out of host memory" in after["layout_reason"]
        assert after["estimated_bytes"] <= 0.85 * failed["estimated_bytes"]
    assert_same_model(keys["output_dir"] / "final", whole["output_dir"] / "final")

    assert planned(keys) == launches[-1]["estimated_bytes"]
    assert planned(keys, "--ranks 1 --host_memory 100TB") == launches[0]["estimated_bytes"]


def test_given_keys_that_leave_no_smaller_plan_end_the_run_once(tmp_path):
    keys = roomy_job(tmp_path, 12288) | dict(gradient_checkpointing=False, max_steps=1)
    assert LESS in train_within(keys, planned(keys) * 8 // 10).stderr
    said = longhaul("train", keys, code=2).stderr
    assert "the given keys allow none that needs less" in said and "left at auto it would take data 1" in said
    assert "ran out of host memory" in status(keys)["reason"]
    longhaul("train", keys)


@pytest.mark.parametrize("for_memory", [True, False])
def test_only_a_kill_that_the_kernel_counted_makes_the_plan_smaller(tmp_path, for_memory):
    keys = roomy_job(tmp_path) | dict(save_steps=1, save_in_background=False, max_steps=2)
    train(keys, code=-9, fault=KILL.format(2))
    if for_memory:
        count_a_kernel_kill(keys)
    assert ("killed for lack of host memory" in train(keys)) == for_memory
    killed, after = status(keys)["allocations"]
    assert after["start_step"] == 1
    assert (after["estimated_bytes"] < killed["estimated_bytes"]) == for_memory


def test_postmortem_records_a_kill_and_a_run_with_nothing_smaller_ends(tmp_path):
    keys, _ = tiny_job(tmp_path)
    train(keys, code=-9, fault=KILL.format(1))
    assert "no sign" in longhaul("postmortem", keys).stderr
    count_a_kernel_kill(keys)
    assert "no sign" in longhaul("postmortem", keys, SLURM_JOB_ID="7").stderr  # whose launch that was not
    assert LESS in longhaul("postmortem", keys).stderr
    assert status(keys)["allocations"][0]["reason"].startswith("killed for lack of host memory")
    assert "no layout needs less on 1 CPU rank. Give the job more memory" in train(keys, code=2)


def test_a_run_that_saves_between_its_failures_goes_on(tmp_path):
    keys = tiny_job(tmp_path)[0] | dict(save_steps=1, save_in_background=False)
    train(keys, code=-9, fault=KILL.format(2))
    assert LESS in longhaul("postmortem --out_of_memory true", keys).stderr
    assert "it had saved, so this one goes on" in train(keys)
