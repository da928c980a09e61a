"""`plan`, the planned examples, and the key reference."""

import html
import json
import math
import re
import statistics

import pytest
from harness import ROOT, edit_config, logged, longhaul, tiny_job

EIGHT_B = dict(model=ROOT / "inputs/shapes/llama-8b", max_length=131072, global_batch_size=4, max_steps=1000)


def plan(keys, ranks, config=""):
    return plan_with(f"{config} --ranks {ranks}", keys)


def plan_with(flags, keys=EIGHT_B):
    return json.loads(longhaul(f"plan {flags} --json", keys).stdout)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("8b-128k", 8), ("8b-1m", 32), ("27b-256k", 16), ("70b-32k", 64), ("30b-a3b", 8), ("235b-a22b", 64)],
)
def test_the_examples_fit_their_gpus_with_no_layout_key(monkeypatch, name, ranks):
    monkeypatch.chdir(ROOT)
    planned = plan({}, ranks, f"inputs/{name}.yaml")
    assert planned["fits"] and planned["suggestion"]["total_bytes"] == planned["memory"]["total"] < 80e9
    assert not any(key in (ROOT / f"inputs/{name}.yaml").read_text() for key in planned["keys"])
    given = plan(planned["suggestion"]["keys"], ranks, f"inputs/{name}.yaml")
    assert (given["fits"], given["description"]) == (True, planned["description"])


def test_time_and_cost_follow_from_the_step():
    planned = plan_with("--nodes 2 --gpus_per_node 4 --gpu h200 --time 1:05:00")
    step = planned["step_seconds"]
    assert (planned["ranks"], planned["nodes"], planned["speed"], planned["host_memory"]) == (8, 2, "estimated", None)
    assert 140e9 < planned["device_memory"] < 151e9
    assert planned["seconds_left"] == pytest.approx(1000 * step)
    assert planned["gpu_hours"] == pytest.approx(8 * 1000 * step / 3600)
    assert planned["allocations"] == math.ceil(1000 / (3600 // step))
    assert planned["alternatives"] and all(other["layout"] != planned["layout"] for other in planned["alternatives"])
    assert plan_with("--nodes 2 --gpus_per_node 4 --gpu a100")["step_seconds"] > 2 * step
    slow = plan_with("--nodes 2 --gpus_per_node 4 --gpu h200 --network 1Gb/s --time 0:30")
    assert slow["step_seconds"] > step and slow["allocations"] is None
    assert plan_with("--nodes 2 --gpus_per_node 4 --gpu h200 --network 125MB/s --time 0:30") == slow


@pytest.mark.parametrize(("time", "seconds"), [("90", 5400), ("2:30", 150), ("1-2", 93600), ("1-2:03:04", 93784)])
def test_time_is_read_as_sbatch_reads_it(time, seconds):
    assert plan_with(f"--ranks 8 --time {time}")["time_limit_seconds"] == seconds


def test_a_range_of_nodes_gives_a_table():
    keys = EIGHT_B | dict(sequence_parallel_size=8)
    planned = plan_with("--nodes 1-4 --gpus_per_node 4", keys)
    assert [(row["nodes"], "refusal" in row) for row in planned["table"]] == [
        (1, True),
        (2, False),
        (3, True),
        (4, False),
    ]
    assert planned["table"][1].items() < planned.items()
    assert planned["table"][3].items() < plan_with("--nodes 4 --gpus_per_node 4", keys).items()
    text = longhaul("plan --nodes 1-4 --gpus_per_node 4", keys).stdout
    assert re.search(r"GPU-hours.*\n  1 +impossible: .*\n  2 +Ulysses 8.* ~[\d.]+ s +~", text), text
    assert [row["nodes"] for row in plan_with("--nodes 5-25")["table"]] == [5, 6, 8, 12, 16, 24, 25]


def test_what_does_not_fit_shows_its_margin_and_what_would():
    keys = EIGHT_B | dict(sequence_parallel_size=8, zero_stage=1, gradient_checkpointing=False, offload_optimizer=False)
    keys |= dict(offload_activations=False)
    text = longhaul("plan --nodes 1", keys).stdout
    assert re.search(r"DOES NOT FIT, [\d.]+ GiB above the 68.5 GiB that can be used \(92% of 74.5 GiB\)", text)
    assert "Suggestion      without the layout and memory keys" in text

    # Within the memory, but not within its usable share.
    total = plan_with("--nodes 1", keys)["memory"]["total"]
    tight = plan_with(f"--nodes 1 --gpu_memory {total + 1}", keys)
    assert not tight["fits"] and tight["spare_bytes"] == pytest.approx(-0.08 * total)


def test_host_memory_is_taken_to_suffice_unless_it_is_given():
    roomy = plan_with("--nodes 1 --gpus_per_node 2")
    assert roomy["fits"] and roomy["host_bytes_per_node"] > 2 * roomy["memory"]["offloaded"] > 0
    done = longhaul("plan --nodes 1 --gpus_per_node 2 --host_memory 16G --json", EIGHT_B)
    short = json.loads(done.stdout)
    assert (short["fits"], short["suggestion"], short["host_memory"]) == (False, None, 16 << 30)
    assert "The smallest allocation that would do is" in done.stderr


def test_an_impossible_layout_comes_with_a_suggestion():
    said = longhaul("plan --nodes 1", EIGHT_B | dict(tensor_model_parallel_size=3), code=2).stderr
    assert f"Suggestion: remove the layout keys, and 8 GPUs take {plan_with('--nodes 1')['description']}" in said


def test_plan_warns_as_train_does(tmp_path):
    keys, _ = tiny_job(tmp_path, [300, 20])
    edit_config(keys["model"], num_hidden_layers=2)
    keys |= dict(max_length=400, eval_steps=1, max_steps=1)
    planned, trained = (
        {line for line in longhaul(command, keys).stderr.splitlines() if line.startswith(("warning: ", "note: "))}
        for command in ("plan --ranks 1", "train")
    )
    assert planned == trained and len(trained) >= 4
    assert any("past the model's limit" in line for line in planned)
    endless = EIGHT_B | dict(output_dir=tmp_path / "not/yet", max_steps=10**9, save_steps=1, save_total_limit=10**9)
    assert "the checkpoints and the model will need" in longhaul("plan --nodes 1", endless).stderr


def test_a_run_records_its_choice_and_plan_takes_its_speed(tmp_path):
    keys = tiny_job(tmp_path)[0] | dict(max_steps=10, gradient_accumulation_steps=2)
    del keys["global_batch_size"]
    before = plan(keys, 2)
    said = longhaul("train", keys | dict(exit_interval=4), 2, code=75).stderr
    run = keys["output_dir"]
    (launch,) = json.loads(longhaul(f"status {run} --json", {}).stdout)["allocations"]
    assert (launch["layout"], launch["layout_reason"]) == (before["description"], before["reason"])
    assert launch["estimated_step_seconds"] == pytest.approx(before["step_seconds"])
    assert before["reason"] in said and before["reason"] in longhaul(f"status {run}", {}).stdout
    longhaul(f"report {run}", {})
    assert before["reason"] in html.unescape((run / "report.html").read_text())

    step = statistics.mean(line["step_seconds"] for line in logged(run)[1:])
    same, other = plan(keys, 2), plan(keys, 3)
    assert (before["speed"], same["speed"], other["speed"]) == ("estimated", "measured", "scaled")
    assert (same["step_seconds"], same["seconds_left"]) == pytest.approx((step, 6 * step))
    estimate = sum(other["estimated_seconds"].values())
    assert other["step_seconds"] == pytest.approx(estimate * step / before["step_seconds"])
    assert other["global_batch_size"] == before["global_batch_size"] == 4
    assert plan_with("--ranks 2 --gpu h100", keys)["speed"] == "estimated"
    assert plan(keys | dict(resume_from_checkpoint="never"), 2)["speed"] == "estimated"


def test_data_that_packs_into_less_than_a_batch_draws_a_warning(tmp_path):
    keys, _ = tiny_job(tmp_path)
    for command in ("plan --ranks 1", "train"):
        assert "2 rows, fewer than a batch of 4" in longhaul(command, keys | dict(packing=True, max_steps=1)).stderr
    assert "fewer than" not in longhaul("plan --ranks 1", keys).stderr


def test_plan_foresees_the_steps_the_tensors_and_the_checkpoint(tmp_path):
    keys, samples = tiny_job(tmp_path, [1024] * 3, hidden_size=192, intermediate_size=640, head_dim=32)
    # A plan is for rows that are all labelled. Other tokens skip the last MLP.
    keys["dataset"].write_text("\n".join(json.dumps(dict(input_ids=sample["input_ids"])) for sample in samples))
    keys |= dict(max_steps=-1, num_train_epochs=1, global_batch_size=2, max_length=4096, zero_stage=2)
    planned = plan(keys, 2)
    said = longhaul("train", keys | dict(device_memory="1MB", gradient_checkpointing=False), 2).stderr
    assert "will probably run out of memory" in said and "gradient_checkpointing: auto" in said

    last = logged(keys["output_dir"])[-1]
    assert planned["steps"] == last["global_step"] == 2
    tensors = planned["memory"]["total"] - planned["memory"]["runtime"]
    assert tensors == pytest.approx(last["peak_device_bytes"], rel=0.15)
    stored = sum(file.stat().st_size for file in keys["output_dir"].glob("checkpoint-2/*.h5"))
    assert planned["checkpoint_bytes"] == pytest.approx(stored, rel=0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--ranks N"),
        ("--nodes 8-2", "--nodes must be"),
        ("--nodes 1-9999999", "the limit is"),
        ("--nodes 2 --ranks 7", "--ranks 7 is not 2 nodes"),
        ("--nodes 1 --gpu t4", "a100, h100, h200, b200"),
        ("--nodes 1 --network 400", "such as 400Gb/s"),
        ("--nodes 1 --time 4h", "--time must be"),
    ],
)
def test_bad_flags_are_named(flags, message):
    assert message in longhaul(f"plan {flags}", EIGHT_B, code=2).stderr


def test_the_key_reference_is_current():
    table = longhaul("help keys", {}).stdout
    assert (ROOT / "docs/keys.md").read_text().endswith(table[table.index("## Model") :])
