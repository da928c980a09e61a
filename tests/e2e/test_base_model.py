"""A run outlives what other programs do to its base model between launches."""

import shutil

import pytest
from harness import ROOT, longhaul, save_model, tiny_job
from launches import assert_same_model, assert_same_run, train

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.mark.parametrize(("tuner", "is_saved"), [("lora", True), ("full", False)])
def test_the_revision_of_the_first_launch_stays(tuner, is_saved, tmp_path, monkeypatch):
    keys, _ = tiny_job(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, run, whole = tmp_path / "hub/models--acme--tiny", keys["output_dir"], tmp_path / "whole"
    shutil.copytree(keys["model"], repository / "snapshots" / FIRST)
    save_model(repository / "snapshots" / SECOND, "qwen2")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(FIRST)
    keys |= dict(model="acme/tiny", tuner_type=tuner)
    train(keys | dict(output_dir=whole))
    train(keys | dict(exit_interval=2), **dict(code=75) if is_saved else dict(code=-9, fault="kill path=.checkpoint-"))

    planned = longhaul("plan --ranks 1", keys).stdout.splitlines()[0]
    (repository / "refs/main").write_text(SECOND)
    assert longhaul("plan --ranks 1", keys).stdout.splitlines()[0] == planned
    assert "found in the cache" in longhaul("prepare", keys).stderr
    train(keys)
    assert_same_run(run, whole)
    if tuner == "lora":
        longhaul(f"export {run}/checkpoint-5", dict(to=tmp_path / "merged", merge_lora=True))
        shutil.rmtree(repository / "snapshots" / FIRST)
        assert "model: was llama" in train(keys | dict(max_steps=6), code=2)
    else:
        shutil.rmtree(repository / "snapshots" / FIRST)
        train(keys | dict(max_steps=6))
        train(keys | dict(resume_from_checkpoint="never"))
        assert '"qwen2"' in (run / "final/config.json").read_text()


@pytest.mark.parametrize("streaming", [False, True])
def test_full_tuning_goes_on_as_a_purge_takes_the_base(streaming, tmp_path):
    keys, _ = tiny_job(tmp_path)
    model, run, whole = keys["model"], keys["output_dir"], tmp_path / "whole"
    save_model(model, vocab_size=384, num_hidden_layers=1)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(ROOT / "inputs/tiny-model" / name, model)
    keys |= dict(dataset=ROOT / "inputs/helpdesk.jsonl", streaming=streaming, save_steps=1, save_total_limit=1)
    keys |= dict(max_steps=8, rope_scaling=dict(rope_type="yarn", factor=2))
    train(keys | dict(output_dir=whole))
    train(keys | dict(exit_interval=2), code=75)

    (model / "model.safetensors").unlink()
    assert "has kept all" in train(keys | dict(exit_interval=2), code=75)
    (model / "tokenizer.json").unlink()
    train(keys | dict(exit_interval=2), code=75)
    shutil.rmtree(model)
    assert "there is no directory" in train(keys | dict(model=tmp_path / "misspelt"), code=2)
    shutil.rmtree(keys["cache_dir"], ignore_errors=True)
    longhaul("prepare", keys)
    train(keys)
    assert_same_model(run / "final", whole / "final")
    for file in (whole / "final").iterdir():
        assert (run / "final" / file.name).read_bytes() == file.read_bytes(), file.name


def test_frozen_weights_are_still_needed(tmp_path):
    keys, _ = tiny_job(tmp_path)
    keys |= dict(freeze_parameters="model.layers.0")
    train(keys | dict(exit_interval=2), code=75)
    (keys["model"] / "model.safetensors").unlink()
    assert "has neither model.safetensors" in train(keys, code=2)
