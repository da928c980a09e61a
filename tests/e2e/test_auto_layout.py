"""A launch with no layout key chooses one, and trains the same model on it."""

import json
import re

import pytest
from harness import logged, longhaul, save_samples, tiny_job
from launches import SP, TP, assert_same_run, train


@pytest.fixture
def keys(tmp_path):
    return tiny_job(tmp_path)[0] | {TP: "auto", "global_batch_size": 2}


def layouts(keys):
    return [
        one["layout"] for one in json.loads(longhaul(f"status {keys['output_dir']} --json", {}).stdout)["allocations"]
    ]


def test_each_count_of_ranks_gets_a_layout_and_the_same_model(keys, tmp_path):
    train(keys | dict(output_dir=tmp_path / "whole"))
    said = train(keys | dict(exit_interval=2), 4, code=75)
    assert "idle" not in said and "data parallelism alone would leave ranks without a row" in said
    said = train(keys | {SP: 2, "exit_interval": 4}, 3, code=75)
    assert "sequence_parallel_size 2 does not divide 3 ranks, so this launch chooses its own layout" in said
    train(keys | {SP: 2}, 2)
    assert layouts(keys)[2] == "Ulysses 2, ZeRO 1"
    assert_same_run(keys["output_dir"], tmp_path / "whole", exact=False)


def test_the_choice_leaves_a_derived_batch_alone(keys):
    del keys["global_batch_size"]
    save_samples(keys["dataset"], [2000, 3])  # so uneven that the ranks do better to share them
    train(keys | dict(gradient_accumulation_steps=1, max_length=2000, max_steps=1), 2)
    assert not layouts(keys)[0].startswith("data")
    assert logged(keys["output_dir"])[0]["tokens"] == 2003


@pytest.mark.parametrize("limit", ["key", "slurm"])
def test_where_nothing_fits_a_new_run_is_told_what_would(keys, limit):
    save_samples(keys["dataset"], [60_000] * 2)
    keys |= dict(max_length=60_000) | (dict(device_memory="230MiB") if limit == "key" else {})
    said = longhaul("train", keys, 2, code=2, **(dict(SLURM_MEM_PER_NODE="460") if limit == "slurm" else {})).stderr
    assert said.count("no layout fits on 2 CPU ranks") == 1 and "92% of 230.0 MiB" in said
    assert not keys["output_dir"].exists()
    enough = int(re.search(r"smallest allocation that would do is (\d+) CPU ranks", said)[1])
    for ranks in (enough - 1, enough):
        planned = longhaul(f"plan --ranks {ranks} --json", keys | dict(device_memory="230MiB")).stdout
        assert json.loads(planned)["fits"] == (ranks == enough)


def test_long_validation_rows_count(keys, tmp_path):
    save_samples(tmp_path / "long.jsonl", [60_000])
    keys |= dict(val_dataset=tmp_path / "long.jsonl", max_length=60_000, device_memory="230MiB")
    assert "no layout fits on 1 CPU rank" in train(keys, code=2)
    assert "no layout fits on 1 CPU rank" in longhaul("eval", keys, code=2).stderr
