"""`plan`, the planned examples, and the key reference."""

import json

import pytest
from harness import ROOT, logged, longhaul, tiny_job


def plan(keys, ranks, config=""):
    return json.loads(longhaul(f"plan {config} --ranks {ranks} --json", keys).stdout)


@pytest.mark.parametrize(("name", "ranks"), [("8b-128k", 8), ("8b-1m", 32), ("70b-32k", 64)])
def test_the_examples_fit_their_gpus_and_not_one(monkeypatch, name, ranks):
    monkeypatch.chdir(ROOT)
    planned = plan({}, ranks, f"inputs/{name}.yaml")
    assert planned["fits"] and planned["suggestion"]["total_bytes"] < 80e9
    assert plan(planned["suggestion"]["keys"], ranks, f"inputs/{name}.yaml")["fits"]
    alone = dict(sequence_parallel_size=1, pipeline_model_parallel_size=1, tensor_model_parallel_size=1)
    assert "DOES NOT FIT" in longhaul(f"plan inputs/{name}.yaml --ranks 1", alone).stdout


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


def test_plan_needs_ranks():
    assert "--ranks" in longhaul("plan", {}, code=2).stderr


def test_the_key_reference_is_current():
    table = longhaul("--help", {}).stdout
    assert (ROOT / "docs/keys.md").read_text().endswith(table[table.index("## Model") :])
