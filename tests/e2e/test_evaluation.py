"""Evaluation during a run and as a command, the best checkpoint, and early stopping."""

import itertools
import json
import math
import signal
import subprocess

import pytest
import torch
from harness import command_line, logged, longhaul, save_samples, tiny_job
from launches import PP, SP, TP, Launch, assert_same_state, saved_steps, status, train
from reference import batch_loss, load


def evaluations(run):
    fields = ("global_step", "eval_loss", "eval_token_acc", "best_step")
    return [tuple(line[field] for field in fields) for line in logged(run) if "eval_loss" in line]


def accuracy(model, samples):
    hits = []
    for sample in samples:
        labels = torch.tensor(sample["labels"][1:])
        guesses = model(torch.tensor([sample["input_ids"]])).logits[0, :-1].argmax(1)
        hits += (guesses == labels)[labels != -100].tolist()
    return sum(hits) / len(hits)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Keys under which the model learns its data by heart, and so gets worse on the validation data; and that data."""
    folder = tmp_path_factory.mktemp("job")
    keys, _ = tiny_job(folder)
    held_out = save_samples(folder / "validation.jsonl", (120, 3, 40, 2, 77, 19, 5))
    keys |= dict(learning_rate=0.03, adam_epsilon=1e-8, max_steps=40, global_batch_size=9)
    return keys | dict(val_dataset=folder / "validation.jsonl", eval_steps=2), held_out


def test_every_sample_counts_once_under_any_layout(job, tmp_path):
    keys = job[0] | dict(
        output_dir=tmp_path / "run", max_steps=5, val_dataset=[job[0]["val_dataset"], job[0]["dataset"]]
    )
    samples = job[1] + [json.loads(line) for line in keys["dataset"].read_text().splitlines()]
    train(keys | dict(zero_stage=3, enable_dft_loss=True), 3)
    model = load(tmp_path / "run/final")
    loss, hits = batch_loss(model, samples).item(), accuracy(model, samples)
    assert hits > 0
    assert [line[0] for line in evaluations(tmp_path / "run")] == [2, 4, 5]
    assert evaluations(tmp_path / "run")[-1][1:3] == pytest.approx((loss, hits), rel=1e-5)

    keys = {key: keys[key] for key in ("val_dataset", "cache_dir", "device")} | dict(model=tmp_path / "run/final")
    for ranks, layout in [(0, dict(packing=False)), (5, dict(micro_batch_size=2)), (4, {PP: 2, TP: 2}), (3, {SP: 3})]:
        shown = json.loads(longhaul("eval", keys | layout, ranks).stdout)
        got = [shown[f"eval_{name}"] for name in ("loss", "perplexity", "token_acc")]
        assert got == pytest.approx([loss, math.exp(loss), hits], rel=1e-4)


def test_a_baseline_and_each_datasets_loss_are_those_of_transformers(job, tmp_path):
    run, files = tmp_path / "run", [job[0]["val_dataset"], job[0]["dataset"]]
    samples = [job[1], [json.loads(line) for line in files[1].read_text().splitlines()]]
    keys = job[0] | dict(output_dir=run, max_steps=3, val_dataset=files, packing=True)
    train(keys | dict(exit_interval=2), code=75)
    train(keys, 2)
    for line, prefix, model in [(logged(run)[0], "baseline", keys["model"]), (logged(run)[-1], "eval", run / "final")]:
        losses = [batch_loss(load(model), some).item() for some in (*samples, samples[0] + samples[1])]
        assert line[f"{prefix}_dataset_loss"] == pytest.approx(
            dict(zip(map(str, files), losses[:2], strict=True)), rel=1e-5
        )
        assert line[f"{prefix}_loss"] == pytest.approx(losses[2], rel=1e-5)
    shown = json.loads(longhaul(f"status {run} --json", {}).stdout)
    assert shown["baseline"]["eval_dataset_loss"] == logged(run)[0]["baseline_dataset_loss"]
    assert shown["best_evaluation"]["global_step"] == evaluations(run)[-1][3]

    (tmp_path / "joined.jsonl").write_text("\n".join(file.read_text() for file in files))
    assert "forgotten" not in train(keys | dict(val_dataset=tmp_path / "joined.jsonl", max_steps=4))


def test_the_baseline_is_never_the_best_and_eval_iters_takes_the_same_rows(job, tmp_path):
    keys = job[0] | dict(output_dir=tmp_path / "run", eval_on_start=True, eval_iters=1, global_batch_size=3)
    train(keys | dict(learning_rate=3, warmup_steps=0, eval_steps=1, max_steps=2, load_best_model_at_end=True), 2)
    baseline, first, _ = evaluations(keys["output_dir"])
    assert (baseline[0], baseline[3], first[3]) == (0, 0, 1) and baseline[1] < first[1]
    shown = json.loads(longhaul("eval", keys).stdout)
    assert shown["eval_loss"] == pytest.approx(baseline[1], rel=1e-5)
    targets = [sum(label != -100 for label in sample["labels"][1:]) for sample in job[1]]
    assert shown["eval_targets"] in map(sum, itertools.combinations(targets, 3))


def test_evaluating_changes_no_bit_of_the_training(job, tmp_path):
    keys = job[0] | dict(max_steps=4, tuner_type="lora", zero_stage=3, packing=True)
    train(keys | dict(output_dir=tmp_path / "with", eval_steps=1), 2)
    train(
        {key: value for key, value in keys.items() if key != "val_dataset"} | dict(output_dir=tmp_path / "without"), 2
    )
    assert len(evaluations(tmp_path / "with")) == 4 and not evaluations(tmp_path / "without")
    assert_same_state(tmp_path / "with/checkpoint-4", tmp_path / "without/checkpoint-4")


def test_early_stopping_survives_restarts_and_the_best_checkpoint_stays(job, tmp_path):
    keys = job[0] | dict(early_stop_interval=3, save_steps=3, save_total_limit=1, logging_steps=100)
    whole, run = tmp_path / "whole", tmp_path / "run"
    train(keys | dict(output_dir=whole))
    best = min(evaluations(whole), key=lambda line: line[1])[0]
    assert evaluations(whole)[-1][0] == status(whole)["global_step"] == best + 6 < 40
    assert [line["global_step"] for line in logged(whole) if "loss" in line][-1] == best + 6
    assert saved_steps(whole) == [best, best + 6]
    assert status(whole)["state"] == "finished" and "early stop" in status(whole)["reason"]

    keys |= dict(output_dir=run)
    train(keys | dict(exit_interval=best + 3), code=75)
    train(keys)
    assert evaluations(run) == evaluations(whole) and saved_steps(run) == saved_steps(whole)
    assert "nothing to do" in train(keys)
    train(keys | dict(early_stop_interval=4))
    assert evaluations(run)[-1][0] == best + 8


def test_a_held_out_share_is_evaluated_and_accuracy_may_choose_the_best(job, tmp_path):
    keys = {key: value for key, value in job[0].items() if key != "val_dataset"} | dict(output_dir=tmp_path / "run")
    keys |= dict(split_dataset_ratio=0.4, metric_for_best_model="token_acc", max_steps=6, eval_steps=1)
    train(keys, 2)
    lines = evaluations(keys["output_dir"])
    assert lines[-1][3] == max(lines, key=lambda line: line[2])[0]
    shown = json.loads(longhaul("eval", keys | dict(model=keys["output_dir"] / "final")).stdout)
    assert shown["eval_loss"] == pytest.approx(lines[-1][1], rel=1e-5)


def test_a_signal_cuts_an_evaluation_short_and_the_next_launch_makes_it_up(job, tmp_path):
    save_samples(tmp_path / "many.jsonl", [9] * 1200)
    keys = job[0] | dict(val_dataset=tmp_path / "many.jsonl", max_steps=3, eval_steps=1, micro_batch_size=1)
    whole, run = tmp_path / "whole", tmp_path / "run"
    train(keys | dict(output_dir=whole), 2)
    held = tmp_path / "held"
    for step in (1, 2, 3):  # held while it logs the step; a resumed launch logs the evaluation that it made up first
        with Launch(
            keys | dict(output_dir=run), 2, f"hold={held} path=logging.jsonl call=pwrite at={min(step, 2)}"
        ) as launch:
            launch.wait_until(held.exists)
            launch.send(signal.SIGUSR1, 0)
            held.unlink()
            launch.ends(75)
        assert logged(run)[-1]["global_step"] == step and "loss" in logged(run)[-1]
    train(keys | dict(output_dir=run), 2)
    assert evaluations(run) == evaluations(whole)
    assert_same_state(run / "checkpoint-3", whole / "checkpoint-3")


def test_a_result_that_cannot_be_written_is_a_failure(job):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command_line("eval", job[0]), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and '"eval_loss"' in done.stderr


def test_evaluation_without_data_is_refused(job, tmp_path):
    keys = {key: value for key, value in job[0].items() if key != "val_dataset"} | dict(output_dir=tmp_path / "run")
    assert "early_stop_interval needs evaluations" in train(keys | dict(early_stop_interval=2), 2, code=2)
    assert "val_dataset is not set" in longhaul("eval", keys, code=2).stderr
