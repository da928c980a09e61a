"""The defaults take enough steps, and a run keeps the lengths and the batch that it began with."""

import json
import random
from pathlib import Path

import pytest
from harness import edit_config, logged, longhaul, save_samples, tiny_job
from launches import assert_same_run, train
from test_released_runs import CASES, go_on, stored  # noqa: F401


@pytest.fixture
def keys(tmp_path):
    """Short samples and one long one, and no key for lengths or the batch."""
    keys, _ = tiny_job(tmp_path, [*random.Random(0).choices(range(5, 30), k=319), 200])
    return {key: value for key, value in keys.items() if key not in ("packing", "global_batch_size")}


def arguments(keys):
    return json.loads((keys["output_dir"] / "args.json").read_text())


def test_short_rows_give_enough_steps_and_are_joined_without_changing_the_result(keys, tmp_path):
    keys |= dict(tuner_type="lora", lora_dropout=0.2, val_dataset=f"{keys['dataset']}#30", eval_steps=0)
    plan = json.loads(longhaul("plan --ranks 1 --json", keys | dict(max_steps=-1, num_train_epochs=1)).stdout)
    assert (plan["steps"], plan["row_tokens"]) == (20, 200)

    train(keys | dict(micro_batch_size=1, output_dir=tmp_path / "singly"))
    assert "tokenizing" not in train(keys | dict(exit_interval=2), 2, code=75)
    began = arguments(keys)
    assert began["packing_length"] < 30 and began["max_length"] == 256
    assert "packing_length: was" in train(keys | dict(packing_length=100), code=2)
    assert "tokenizing" not in longhaul("prepare", keys).stderr + train(keys)
    assert arguments(keys)["packing_length"] == began["packing_length"]
    for joined, singly in zip(logged(keys["output_dir"]), logged(tmp_path / "singly"), strict=True):
        for field in {"loss", "grad_norm", "eval_loss"} & singly.keys():
            assert joined[field] == pytest.approx(singly[field], rel=1e-4)
    assert not list(keys["cache_dir"].glob(".claim-*"))


def test_concatenated_text_keeps_its_smaller_batch_when_the_data_grows(keys):
    keys |= dict(packing_strategy="concat", max_length=64)
    train(keys | dict(output_dir=keys["output_dir"].with_name("whole")))
    train(keys | dict(exit_interval=2), code=75)
    train(keys)
    assert_same_run(keys["output_dir"], keys["output_dir"].with_name("whole"))
    batch = arguments(keys)["global_batch_size"]
    assert batch < 16

    save_samples(keys["dataset"], [3000] * 10)
    train(keys | dict(max_steps=6, resume_allow_changes="dataset"))
    assert (arguments(keys)["global_batch_size"], arguments(keys)["packing_length"]) == (batch, 64)


def test_a_new_run_is_asked_which_tuner_it_means_and_about_its_losses(keys):
    keys |= dict(attn_impl="sdpa", max_length=20)
    assert "tuner_type: lora, or tuner_type: full" in train(keys, code=2)
    said = train(keys | dict(tuner_type="full"), 2, code=2)
    assert said.count("max_dropped_share (0.01)") == 1 and not keys["output_dir"].exists()
    train(keys | dict(tuner_type="full", truncation_strategy="delete", exit_interval=2), code=75)
    longhaul("prepare", keys)
    train(keys)


def test_only_a_run_that_has_begun_may_undo_its_models_rope_scaling(keys, tmp_path):
    keys |= dict(rope_scaling=dict(rope_type="yarn", factor=4), max_steps=2)
    train(keys | dict(exit_interval=1), code=75)
    own = dict(rope_type="llama3", factor=8, low_freq_factor=1, high_freq_factor=4, rope_theta=1e4)
    own |= dict(original_max_position_embeddings=256)
    edit_config(keys["model"], rope_parameters=own, max_position_embeddings=4096)  # which the key replaces
    for command in ("prepare", "plan --ranks 1", "train"):
        said = longhaul(command, keys | dict(output_dir=tmp_path / "new"), code=2).stderr
        assert "set rope_scaling: {rope_type: llama3, factor: 32}" in said
        longhaul(command, keys)


@pytest.mark.parametrize("release", ["9de713f"])
def test_a_released_run_is_not_taken_for_a_new_one(stored, release):  # noqa: F811
    case = CASES[release, "full-device-batch"]
    launch = Path(case["keys"]["output_dir"], "launch.json")
    launch.write_text(json.dumps(json.loads(launch.read_text()) | dict(resume_from_checkpoint="never")))
    keys = case["keys"] | dict(resume_from_checkpoint="never")
    assert json.loads(longhaul("plan --ranks 2 --json", keys).stdout)["row_tokens"] > 500
    assert go_on(keys) == [pytest.approx(line, rel=2e-5) for line in case["lines"]]
