"""A streamed run trains what a prepared one does, ends in order, and resumes anywhere."""

import gzip
import json
import shutil
import signal

import numpy as np
import pytest
from harness import ROOT, logged, longhaul, save_samples, tiny_job
from launches import PP, SP, TP, Launch, assert_same_model, assert_same_run, logged_lines, saved_steps, status, train

# Packed into 128 tokens these make five rows, so each pass ends on a batch of one row, fewer than any data ranks.
LENGTHS = (41, 2, 97, 13, 60, 7, 3, 89, 30, 101, 53, 71)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The keys of a finished run that two epochs end long before its schedule does."""
    keys, _ = tiny_job(tmp_path_factory.mktemp("prepared"), LENGTHS)
    keys |= dict(packing=True, max_length=128, max_steps=50, max_epochs=2)
    train(keys)
    return keys


@pytest.fixture
def keys(prepared, run, tmp_path):
    return prepared | dict(streaming=True, output_dir=run, cache_dir=tmp_path / "cache")


def column(run, field):
    return [line[field] for line in logged(run)]


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [(6, {PP: 3, TP: 2, "micro_batch_size": 2}), (6, {SP: 3, "zero_stage": 3})],
    ids=["middle stages and tensor peers", "a ring and data ranks"],
)
def test_every_rank_gets_its_rows_and_learns_of_the_end(prepared, keys, run, ranks, layout):
    said = train(keys | layout, ranks)
    for field in ("global_step", "tokens", "learning_rate", "loss", "grad_norm"):
        np.testing.assert_allclose(column(run, field), column(prepared["output_dir"], field), rtol=1e-4)
    assert column(run, "tokens")[1::2] == [sum(LENGTHS), 2 * sum(LENGTHS)]
    assert column(run, "epoch")[1::2] == [1, 2]
    longhaul(f"report {run}", {})
    assert f"{len(LENGTHS)} records read" in (run / "report.html").read_text()
    assert_same_model(run / "final", prepared["output_dir"] / "final", exact=False)
    assert (status(run)["state"], saved_steps(run)) == ("finished", [4])
    assert said.count("12 records read, 0 dropped") == 1
    assert not keys["cache_dir"].exists()


def test_launches_on_any_ranks_make_up_the_whole_run(keys, run, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    save_samples(data / "more.jsonl", [50, 200, 20, 90, 35])
    (data / "packed.jsonl.gz").write_bytes(gzip.compress(keys["dataset"].read_bytes()))
    keys |= dict(dataset=data, dataset_shuffle=True, shuffle_buffer_size=4, packing=False, global_batch_size=7)
    keys |= dict(truncation_strategy="delete")
    train(keys | dict(output_dir=tmp_path / "whole"))

    train(keys | dict(exit_interval=2), 2, code=75)
    train(keys | dict(exit_interval=3), code=75)  # just at the end of a pass
    keys["dataset"] = data.rename(tmp_path / "moved")
    train(keys | dict(exit_interval=4), 3, code=75)
    changed = shutil.copytree(keys["dataset"], tmp_path / "changed")
    save_samples(changed / "more.jsonl", [50, 200, 20, 90, 36])
    assert "dataset: the training data differs" in train(keys | dict(dataset=changed), code=2)
    train(keys)
    assert_same_run(run, tmp_path / "whole", exact=False)
    assert column(run, "epoch")[2::3] == [1, 2]


def test_a_run_that_its_passes_end_is_exported_once_and_can_be_extended(prepared, keys, run):
    keys |= dict(logging_steps=100)
    train(keys | dict(max_epochs=1), code=-9, fault="kill path=.final")
    train(keys | dict(max_epochs=1))
    assert (status(run)["state"], status(run)["global_step"], saved_steps(run)) == ("finished", 2, [2])
    assert "nothing to do" in train(keys | dict(max_epochs=1))

    train(keys | dict(save_only_model=True))
    assert column(run, "global_step") == [1, 2, 4]
    assert_same_model(run / "final", prepared["output_dir"] / "final")
    assert "nothing to do" in train(keys)


def test_an_adapter_streamed_from_a_table_keeps_its_template_through_a_last_evaluation(run, tmp_path):
    (tmp_path / "chats.csv").write_text("ask;reply\n" + "".join(f"What is {n}?;It is {n}.\n" for n in range(9)))
    keys = dict(model=ROOT / "inputs/tiny-model", model_init="random", device="cpu", tuner_type="lora", max_steps=3)
    keys |= dict(dataset=tmp_path / "chats.csv", columns=dict(ask="query", reply="response"), chat_template="plain")
    keys |= dict(streaming=True, packing=False, global_batch_size=2, output_dir=run, cache_dir=tmp_path / "cache")
    train(keys, code=-9, fault="kill path=.final")
    train(keys | dict(val_dataset=keys["dataset"]))  # which only evaluates, and saves again
    assert "eval_loss" in logged(run)[-1]
    assert (run / "final/chat_template.jinja").read_text() != (keys["model"] / "chat_template.jinja").read_text()

    further = {key: value for key, value in keys.items() if key != "chat_template"} | dict(adapters=run / "final")
    assert longhaul("encode", further).stdout == longhaul("encode", keys).stdout
    longhaul(f"report {run}", dict(to=tmp_path / "report.html"))
    assert "For evaluation" in (tmp_path / "report.html").read_text()


def test_an_evaluation_that_is_made_up_has_its_steps_epoch(keys, run):
    train(keys | dict(exit_interval=1), code=75)
    train(keys | dict(val_dataset=keys["dataset"], eval_steps=1, exit_interval=2), code=75)
    step, evaluation = logged(run)[:2]
    assert "eval_loss" in evaluation and evaluation["epoch"] == step["epoch"] > 0


def test_without_max_steps_whole_passes_are_counted(keys, run):
    del keys["max_steps"], keys["max_epochs"]
    assert "max_steps is not set" in train(keys, code=2)
    keys |= dict(lr_scheduler_type="constant_with_warmup", num_train_epochs=2)
    train(keys)
    assert (logged(run)[-1]["epoch"], logged(run)[-1]["tokens"]) == (2, 2 * sum(LENGTHS))


def test_an_empty_stream_is_one_error(keys, run, tmp_path):
    del keys["max_epochs"]
    save_samples(tmp_path / "long.jsonl", [200, 300])
    said = train(keys | dict(dataset=tmp_path / "long.jsonl"), 2, code=2)
    assert said.count("has no target to train on. Of 2 records: 2 dropped, longer than max_length 128") == 1
    assert not run.exists()


def test_a_bad_record_ends_a_strict_run_with_its_steps_saved(keys, run, tmp_path):
    lines = keys["dataset"].read_text().splitlines()
    (tmp_path / "bad.jsonl").write_text("\n".join([*lines[:9], "{}", *lines[9:]]))
    keys |= dict(dataset=tmp_path / "bad.jsonl", packing=False, max_epochs=1)
    assert train(keys | dict(strict=True), 2, code=2).count("bad.jsonl:10") == 1
    assert (status(run)["state"], saved_steps(run)) == ("failed", [2])
    assert "1 dropped" in train(keys)
    assert column(run, "tokens") == [sum(LENGTHS[:end]) for end in (4, 8, 12)]


def test_a_slow_reader_is_named_trips_no_watchdog_and_can_be_stopped(keys, run, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    shutil.copy(keys["dataset"], data / "a.jsonl")
    (data / "b.jsonl.gz").write_bytes(gzip.compress(b"{}\n" * 10**6) * 3000)  # hours of records to drop
    keys |= dict(dataset=data, packing=False, global_batch_size=5, collective_timeout_s=3, max_dropped_share=1)
    with Launch(keys, 2) as launch:
        launch.wait_until(lambda: logged_lines(run) == 2)
        warned = launch.said().count("for the stream's reader")
        launch.wait_until(lambda: launch.said().count("for the stream's reader") >= warned + 3)  # twice the timeout
        launch.send(signal.SIGUSR1, 1)
        launch.ends(75)
    assert (status(run)["reason"], saved_steps(run)) == ("SIGUSR1 on rank 1", [2])


def test_the_other_commands_read_no_more_than_they_need(keys):
    assert "has no cache" in longhaul("prepare", keys).stderr
    plan = json.loads(longhaul("plan --ranks 2 --json", keys).stdout)
    assert (plan["steps"], plan["stream"]["epochs"], plan["row_tokens"]) == (50, 2, 128)
    assert not keys["cache_dir"].exists()
    encoded = longhaul("encode", keys | dict(dataset=f"{keys['dataset']}#3", dataset_shuffle=True)).stdout
    assert [len(json.loads(line)["input_ids"]) for line in encoded.splitlines()] == list(LENGTHS[:3])
