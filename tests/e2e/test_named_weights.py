"""`eval`, `generate` and `export` on a run directory, a checkpoint or final/."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess

import pytest
import torch
from harness import ROOT, command_line, logged, longhaul, weights
from launches import train
from safetensors.torch import save_file
from test_generate import as_read, chat_model, lines_of
from test_towers import Job

ASKED = dict(prompt="Job 1?", max_new_tokens=6, device="cpu")


def chat_job(folder, data, **more):
    chat_model(folder / "model", num_hidden_layers=1)
    (folder / data).write_text("".join((ROOT / "inputs" / data).read_text().splitlines(keepends=True)[:6]))
    keys = dict(model=folder / "model", dataset=folder / data, output_dir=folder / "run", cache_dir=folder / "cache")
    keys |= dict(split_dataset_ratio=0.4, system="Be brief.", max_length=2000, device="cpu", learning_rate=0.02)
    return keys | dict(global_batch_size=1, packing=False, max_steps=2, save_steps=1) | more


def loss_of(directory, ranks=0, **flags):
    return json.loads(longhaul(f"eval {directory}", flags | dict(device="cpu"), ranks).stdout)["eval_loss"]


def logged_losses(run):
    return [pytest.approx(line["eval_loss"], rel=1e-5) for line in logged(run) if "eval_loss" in line]


def test_a_stopped_run_is_its_newest_checkpoint_and_a_finished_one_its_final(tmp_path):
    keys = chat_job(tmp_path, "helpdesk.jsonl", freeze_parameters=["model.embed_tokens"], add_version=True)
    run = keys["output_dir"]
    train(keys | dict(exit_interval=1), code=75)
    (first,) = run.glob("v*")
    assert [loss_of(run, 2)] == logged_losses(first)
    longhaul(f"export {run}", dict(to=tmp_path / "early"))
    replies = [longhaul(f"generate {directory}", ASKED).stdout for directory in (run, tmp_path / "early")]
    assert replies[0] == replies[1] != longhaul("generate", ASKED | dict(model=keys["model"])).stdout

    train(keys)
    last = max(run.glob("v*"))
    assert [loss_of(first / "checkpoint-1"), loss_of(run)] == logged_losses(last)
    longhaul(f"generate {run}", dict(to=tmp_path / "replies", max_new_tokens=1, device="cpu"))
    assert len(lines_of((tmp_path / "replies").read_text())) == 2  # the held-out share
    longhaul(f"export {last}/final", dict(to=tmp_path / "shards", max_shard_size="50KB"))
    torch.testing.assert_close(weights(tmp_path / "shards"), weights(last / "final"), rtol=0, atol=0)
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 1


def test_a_dpo_adapter_finds_its_reference_and_merges_without_a_checkpoint(tmp_path):
    keys = chat_job(tmp_path, "helpdesk-pairs.jsonl", tuner_type="lora", rlhf_type="dpo", beta=0.3)
    run, base = keys["output_dir"], keys["model"]
    train(keys)
    assert [loss_of(run / "checkpoint-1"), loss_of(run)] == logged_losses(run)
    longhaul(f"export {run}/checkpoint-2", dict(to=tmp_path / "wanted", merge_lora=True))

    other = shutil.copytree(base, tmp_path / "other")
    save_file({name: value + 0.01 for name, value in weights(other).items()}, other / "model.safetensors")
    for command, flags in [("generate", ASKED), ("export", dict(to=tmp_path / "wrong", merge_lora=True))]:
        assert "that the run was trained on" in longhaul(f"{command} {run}", flags | dict(model=other), code=2).stderr

    adapter, moved = shutil.move(run / "final", tmp_path / "adapter"), shutil.move(base, tmp_path / "moved")
    longhaul(f"export {adapter}", dict(to=tmp_path / "merged", merge_lora=True, model=moved))
    torch.testing.assert_close(weights(tmp_path / "merged"), weights(tmp_path / "wanted"), rtol=0, atol=0)
    for name in ("config.json", "generation_config.json", "longhaul.json", "chat_template.jinja"):
        assert (tmp_path / "merged" / name).read_text() == (tmp_path / "wanted" / name).read_text()


def test_a_merged_model_has_its_runs_keys_and_dataset_names_what_is_measured(tmp_path):
    keys = chat_job(tmp_path, "helpdesk.jsonl", tuner_type="lora", merge_lora=True, max_steps=1)
    run, data = keys["output_dir"], keys["dataset"]
    train(keys)
    (held_out,) = logged_losses(run)
    assert loss_of(run / "final-merged") == held_out
    assert loss_of(run, dataset=data, split_dataset_ratio=0.4) == held_out
    assert loss_of(run, dataset=data) == loss_of(run, val_dataset=data) != held_out
    refused = longhaul(f"generate {run}/final-merged", ASKED | dict(model=keys["model"]), code=2)
    assert "needs no base model" in refused.stderr


def test_ctrl_c_stops_a_typed_reply_and_then_the_program_which_leaves_no_scratch(tmp_path):
    keys = chat_job(tmp_path, "helpdesk.jsonl", tuner_type="lora", max_steps=1)
    tensors = weights(keys["model"])
    for token in json.loads((keys["model"] / "tokenizer.json").read_text())["added_tokens"]:
        tensors["lm_head.weight"][token["id"]] = 0  # so that no reply ends by itself
    save_file({name: value.clone() for name, value in tensors.items()}, keys["model"] / "model.safetensors")
    train(keys)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    line = command_line(f"generate {keys['output_dir']}/checkpoint-1", dict(device="cpu", max_new_tokens=10**6))
    keyboard, terminal = pty.openpty()
    env = os.environ | dict(TMPDIR=str(scratch), OMP_NUM_THREADS="1")
    process = subprocess.Popen(line, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env, bufsize=0)

    def read(stream):
        assert select.select([stream], [], [], 120)[0]
        text = stream.read(4096)
        assert text
        return text

    def told_after(typed):
        os.write(keyboard, typed)
        told = b""
        while not told.endswith(b"> "):
            told += read(process.stderr)
        return told

    try:
        told_after(b"")
        assert b"/clear begins anew" in told_after(b"/help\n")
        assert b"needs the path" in told_after(b"/image \n")
        assert b"there is no file no such.png\n" in told_after(b"/image 'no such.png' \n")
        assert b"cuts a line" in told_after(b"a" * 4200 + b"\n")
        os.write(keyboard, b"Hi\n")
        read(process.stdout)
        process.send_signal(signal.SIGINT)
        assert told_after(b"") == b"> "
        assert b"/clear begins anew" in told_after(b"/help\n") and list(scratch.iterdir())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT and not list(scratch.iterdir())
    finally:
        process.kill()
        process.communicate()
        os.close(keyboard)
        os.close(terminal)


def test_the_reference_of_a_run_with_new_tokens_grows_as_its_base_did(tmp_path):
    keys = chat_job(tmp_path, "helpdesk-pairs.jsonl", tuner_type="lora", rlhf_type="dpo", max_steps=1)
    train(keys | dict(new_special_tokens=[f"<{n}>" for n in range(200)] + ["job"]))
    assert [loss_of(keys["output_dir"])] == logged_losses(keys["output_dir"])


def test_a_hybrids_checkpoint_sees_with_its_frozen_tower_and_pictures_share_a_batch(tmp_path):
    job = Job(tmp_path, "qwen3_5")
    train(job.keys | dict(max_steps=1))
    run, options = job.keys["output_dir"], dict(max_new_tokens=6, repetition_penalty=3, device="cpu")
    asked = options | dict(val_dataset=job.keys["dataset"])
    lines = lines_of(longhaul(f"generate {run}/checkpoint-1", asked).stdout)
    assert lines == lines_of(longhaul(f"generate {run}/final", asked | dict(max_batch_size=1)).stdout)
    assert lines[4]["response"] != lines[5]["response"]  # whose texts are the same
    said = longhaul(f"generate {run}", options | dict(prompt="See <image>What?", image=lines[4]["images"])).stdout
    assert said == as_read(lines[4]["response"]) + "\n"


@pytest.mark.parametrize("command", ["eval", "generate --prompt Hi", "export --to model"])
def test_a_directory_without_weights_is_refused(command, tmp_path):
    assert "give a run's output_dir" in longhaul(f"{command} {tmp_path}", {}, code=2).stderr
