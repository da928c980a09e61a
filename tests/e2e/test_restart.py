"""A run cut into launches equals the whole run, and a launch that would not continue it is refused."""

import json
import shutil

import pytest
from harness import logged, longhaul, save_model, save_samples, tiny_job
from launches import PP, SP, TP, Launch, assert_same_model, assert_same_run, saved_steps, status, train


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The keys of a finished run of seven steps, three to an epoch, with every checkpoint kept."""
    keys, _ = tiny_job(tmp_path_factory.mktemp("whole"), tie_word_embeddings=True)
    keys |= dict(dataset_shuffle=True, max_steps=7)
    train(keys | dict(save_steps=1, save_total_limit=99))
    assert saved_steps(keys["output_dir"]) == [1, 2, 3, 4, 5, 6, 7]
    return keys


@pytest.fixture
def keys(whole, run):
    return whole | dict(output_dir=run)


def files_of(run):
    return {file: file.read_bytes() for file in run.rglob("*") if file.is_file() and file.name != "refusal.json"}


def test_a_stop_after_every_step_changes_no_bit(keys, run):
    keys |= dict(torch_dtype="bfloat16", logging_steps=3, packing=True, max_length=100, global_batch_size=2)
    for step in range(1, 7):
        train(keys | dict(exit_interval=1), code=75)
        assert (status(run)["global_step"], status(run)["reason"], saved_steps(run)[-1]) == (
            step,
            "exit_interval",
            step,
        )
    train(keys | dict(exit_interval=1))
    train(keys | dict(output_dir=run.parent / "whole"))
    assert_same_run(run, run.parent / "whole")
    assert [line["global_step"] for line in logged(run)] == [1, 3, 6, 7]
    assert logged(run)[-1]["epoch"] > 2

    before = files_of(run)
    assert "nothing to do" in train(keys)
    assert files_of(run) == before


def test_any_layout_continues_any_other(whole, keys, run):
    layouts = [(4, {}), (3, {}), (1, {}), (4, {TP: 2, PP: 2}), (3, dict(zero_stage=3)), (4, {SP: 2, "zero_stage": 2})]
    for ranks, layout in layouts:
        train(keys | layout | dict(exit_interval=1), ranks, code=75)
    train(keys | dict(zero_stage=0, micro_batch_size=2), 2)
    assert_same_run(run, whole["output_dir"], exact=False)


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_three_ranks_end_epochs_that_they_cannot_share_evenly(keys, run, rows):
    save_samples(run.parent / "few.jsonl", [9] * rows)
    del keys["max_steps"]
    train(keys | dict(dataset=run.parent / "few.jsonl", global_batch_size=3, num_train_epochs=2, zero_stage=3), 3)
    assert (logged(run)[-1]["epoch"], logged(run)[-1]["tokens"]) == (2, 2 * 9 * rows)


def test_per_device_keys_keep_the_first_global_batch(whole, keys, run):
    del keys["global_batch_size"]
    keys |= dict(per_device_train_batch_size=1, gradient_accumulation_steps=2)
    train(keys | dict(exit_interval=2), 2, code=75)
    assert "global_batch_size: was 4, now 3" in train(keys | dict(gradient_accumulation_steps=3), code=2)
    train(keys)
    assert json.loads((run / "args.json").read_text())["global_batch_size"] == 4
    assert_same_run(run, whole["output_dir"], exact=False)


def test_elasticity_keeps_its_batch_on_any_count_within_its_bounds(whole, keys, run):
    del keys["global_batch_size"]
    keys["elasticity"] = dict(enabled=True, max_train_batch_size=5, micro_batch_sizes=[1, 2], min_gpus=2, max_gpus=4)
    plan = json.loads(longhaul("plan --ranks 4 --json", keys | {SP: 2}).stdout)
    assert (plan["global_batch_size"], plan["micro_batch_size"], plan["gradient_accumulation_steps"]) == (4, 2, 1)
    assert plan["elasticity"]["valid_gpus"] == [2, 4]

    assert "idle about 33%" in train(keys | dict(exit_interval=2), 3, code=75)
    assert "not 1; the valid counts are 2, 4" in train(keys | {SP: 2}, 2, code=2)
    assert "idle" not in train(keys, 2)
    assert_same_run(run, whole["output_dir"], exact=False)


def test_changes_are_refused_unless_meant(keys, run, tmp_path):
    train(keys | dict(exit_interval=2), code=75)
    save_samples(tmp_path / "other.jsonl", [30, 20])
    save_model(tmp_path / "other", tie_word_embeddings=True, rms_norm_eps=0.01)
    changed = keys | dict(dataset=tmp_path / "other.jsonl", model=tmp_path / "other", learning_rate=0.5, max_steps=3)

    before = files_of(run)
    said = train(changed | dict(resume_allow_changes="model"), 2, code=2)
    for difference in ("learning_rate: was 0.002, now 0.5", "max_steps: was 7, now 3", "dataset: the training data"):
        assert said.count(difference) == 1, said
    assert "model: was" in train(keys | dict(model=tmp_path / "other"), code=2)
    assert "past its last step" in train(keys | dict(max_steps=1, resume_allow_changes="max_steps"), code=2)
    assert files_of(run) == before

    (tmp_path / "meant.yaml").write_text("resume_allow_changes: [dataset, model, learning_rate, max_steps]")
    longhaul(f"train {tmp_path}/meant.yaml", changed)
    assert [line["learning_rate"] for line in logged(run)] == pytest.approx([0, 0.002, 0.25])
    assert logged(run)[2]["tokens"] - logged(run)[1]["tokens"] == 50


def test_a_finished_run_can_be_extended_from_moved_inputs(keys, run, tmp_path):
    keys |= dict(lr_scheduler_type="constant_with_warmup")
    train(keys | dict(max_steps=4))
    moved = dict(model=shutil.copytree(keys["model"], tmp_path / "m"), dataset=shutil.copy(keys["dataset"], tmp_path))
    said = train(keys | moved)
    assert "extending the run from 4 to 7 steps" in said
    assert "nothing is tokenized" in said
    train(keys | dict(output_dir=tmp_path / "whole"))
    assert_same_run(run, tmp_path / "whole")


def test_damage_is_skipped_but_never_starts_the_run_over(whole, keys, run):
    def damage(step):
        file = run / f"checkpoint-{step}/rank-00000.h5"
        file.write_bytes(file.read_bytes()[::-1])

    train(keys | dict(save_steps=2, exit_interval=4), code=75)
    damage(4)
    damage(2)
    assert "all its checkpoints are damaged" in train(keys, code=2)
    damage(2)  # twice is sound again
    assert "checkpoint-4" in train(keys)
    assert_same_run(run, whole["output_dir"])


def test_save_only_model_resumes_from_a_stop_and_exports_after_a_failure(whole, keys, run):
    keys |= dict(save_only_model=True, save_steps=1, save_total_limit=1)
    train(keys | dict(exit_interval=2), code=75)
    assert "No space" in train(keys, code=1, fault="full path=.final")
    assert (status(run)["state"], saved_steps(run)) == ("failed", [2, 7])
    assert not json.loads((run / "checkpoint-7/manifest.json").read_text())["has_optimizer"]

    shutil.rmtree(run / "checkpoint-2")
    train(keys)
    assert_same_model(run / "final", whole["output_dir"] / "final")
    assert "cannot be extended" in train(keys | dict(max_steps=9), code=2)


def test_a_named_checkpoint_and_never_are_obeyed_once(whole, keys, run):
    named = keys | dict(resume_from_checkpoint=whole["output_dir"] / "checkpoint-2", exit_interval=4)
    train(named, code=75)
    train(named)
    assert [line["loss"] for line in logged(run)] == [line["loss"] for line in logged(whole["output_dir"])[2:]]

    anew = keys | dict(resume_from_checkpoint="never", exit_interval=5)
    train(anew, code=75)
    assert (saved_steps(run), (run / "final").exists()) == ([5], False)
    train(anew)
    assert_same_run(run, whole["output_dir"])


def test_add_version_passes_over_a_launch_that_died_before_it_saved(whole, keys, run):
    keys |= dict(add_version=True, exit_interval=4)
    train(keys, code=75)
    train(keys, code=-9, fault="kill path=.checkpoint-7")
    assert "checkpoint-4" in train(keys)
    assert "nothing to do" in train(keys)
    first, second, third = sorted(run.glob("v*"))
    assert [folder.name[:3] for folder in (first, second, third)] == ["v0-", "v1-", "v2-"]
    assert_same_run(third, whole["output_dir"])


def test_save_minutes_saves_by_the_clock(keys, run):
    with Launch(keys | dict(max_steps=10**6, save_steps=0, save_minutes=0.003, save_total_limit=999), 2) as launch:
        launch.wait_until(lambda: len(saved_steps(run)) >= 3)
