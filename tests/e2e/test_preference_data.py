"""Preference data from a file to what a user sees: `encode`, the log, TensorBoard, `status` and the report."""

import json
import math

import pytest
from harness import ROOT, logged, longhaul
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

REWARDS = [f"rewards/{name}" for name in ("chosen", "rejected", "margins", "accuracies")]


@pytest.fixture
def keys(tmp_path):
    data = tmp_path / "pairs.jsonl"
    data.write_text("".join((ROOT / "inputs/helpdesk-pairs.jsonl").read_text().splitlines(keepends=True)[:12]))
    paths = dict(model=ROOT / "inputs/tiny-model", dataset=data, output_dir=tmp_path / "run", cache_dir=tmp_path / "c")
    return paths | dict(model_init="random", device="cpu", rlhf_type="dpo")


@pytest.mark.parametrize("objective, sides", [("dpo", ["chosen", "rejected"]), ("kto", ["desirable", "undesirable"])])
def test_encode_shows_both_sides_and_reads_its_own_output(keys, tmp_path, objective, sides):
    keys |= dict(rlhf_type=objective)
    shown = longhaul("encode", keys | dict(show=2)).stdout
    assert shown.index(f"pairs.jsonl:1, {sides[0]}: ") < shown.index("⟦Run `squeue -j 4711")
    assert shown.index(f"pairs.jsonl:1, {sides[1]}: ") < shown.index("⟦That is a good question.")
    encoded = tmp_path / "encoded.jsonl"
    encoded.write_text(longhaul("encode", keys).stdout)
    assert longhaul("encode", keys | dict(dataset=encoded)).stdout == encoded.read_text()


def test_rewards_are_shown_everywhere_and_choose_the_best(keys, tmp_path):
    keys |= dict(split_dataset_ratio=0.34, packing=False, global_batch_size=2, max_steps=4, learning_rate=1e-3)
    keys |= dict(eval_steps=2, metric_for_best_model="rewards/margins", logging_steps=1)
    longhaul("train", keys | dict(output_dir=tmp_path / "each"))
    each = [line for line in logged(tmp_path / "each") if "loss" in line]
    assert each[0]["loss"] == pytest.approx(math.log(2), rel=1e-4)

    # A line has the means since the one before, also across a stop.
    run, keys = keys["output_dir"], keys | dict(logging_steps=4)
    longhaul("train", keys | dict(exit_interval=3), code=75)
    assert "chosen wins" in longhaul("train", keys).stdout
    last = [line for line in logged(run) if "loss" in line][-1]
    for name in REWARDS:
        assert last[name] == pytest.approx(sum(line[name] for line in each[1:]) / 3, rel=1e-6)

    evaluations = [line for line in logged(run) if "eval_loss" in line]
    best = max(evaluations, key=lambda line: line["eval_rewards/margins"])
    assert evaluations[-1]["best_step"] == best["global_step"] and "eval_perplexity" not in best
    manifests = [json.loads(file.read_text()) for file in run.glob("checkpoint-4/manifest.json")]
    assert "rewards/margins" in json.dumps(manifests)

    tags = EventAccumulator(str(run / "runs")).Reload().Tags()["scalars"]
    assert {f"{part}/{name}" for part in ("train", "eval") for name in REWARDS} <= set(tags)
    assert longhaul(f"status {run}", {}).stdout.count("chosen wins") == 2
    longhaul(f"report {run}", {})
    page = (run / "report.html").read_text()
    assert "Reward margin" in page and "Chosen wins" in page and "Perplexity" not in page
