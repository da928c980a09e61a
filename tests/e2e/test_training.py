"""Whole runs against transformers, and what a run writes."""

import contextlib
import json
import os
import re
import subprocess

import pytest
import torch
import transformers
from harness import ROOT, command_line, edit_config, logged, longhaul, tiny_job, weights
from reference import assert_trained_as_transformers, batch_loss, load

LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
SHORT = dict(original_max_position_embeddings=32, rope_theta=3e4)
PACKED = dict(packing=True, dataset_shuffle=True, max_length=128, global_batch_size=9)
QWEN_WINDOW = dict(use_sliding_window=True, sliding_window=11, max_window_layers=1)

CASES = {
    "llama with biases": (dict(attention_bias=True, mlp_bias=True, pad_token_id=5, shard_size="50KB"), 0, {}),
    "llama 3, tied": (dict(tie_word_embeddings=True, rope_parameters=LLAMA3 | SHORT), 2, dict(zero_stage=0)),
    "qwen2 with yarn and windows, ring": (
        dict(family="qwen2", rope_parameters=dict(rope_type="yarn", factor=8.0) | SHORT, **QWEN_WINDOW),
        3,
        dict(sequence_parallel_size=3, lr_scheduler_type="linear", **PACKED),
    ),
    "qwen3, Ulysses and data, DFT": (
        dict(family="qwen3", head_dim=20, attention_bias=True),
        4,
        dict(sequence_parallel_size=2, enable_dft_loss=True, gradient_checkpointing=True, **PACKED),
    ),
    "mistral, tensor and pipeline": (
        dict(family="mistral", sliding_window=17, tie_word_embeddings=True),
        6,
        dict(tensor_model_parallel_size=2, pipeline_model_parallel_size=3, lr_scheduler_type="constant_with_warmup"),
    ),
    "28 heads on 8 ranks": (
        dict(family="qwen2", num_attention_heads=28, num_key_value_heads=4),
        8,
        dict(sequence_parallel_size=8, deepspeed="zero3_offload", offload_activations=True),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_training_equals_transformers(tmp_path, case):
    model, ranks, layout = CASES[case]
    keys, samples = tiny_job(tmp_path, **model)
    longhaul("train", keys | layout, ranks)
    assert_trained_as_transformers(keys | layout, samples)


def test_the_older_rope_spelling_and_the_key_that_replaces_it(tmp_path):
    keys, samples = tiny_job(tmp_path)
    edit_config(keys["model"], ["rope_parameters"], rope_theta=500.0, rope_scaling=dict(type="linear", factor=2.0))
    longhaul("train", keys)
    assert_trained_as_transformers(keys, samples)

    keys |= dict(output_dir=tmp_path / "yarn", rope_scaling=dict(rope_type="yarn", factor=4), learning_rate=0)
    assert "would undo that" in longhaul("train", keys, code=2).stderr
    edit_config(keys["model"], ["rope_scaling"])
    longhaul("train", keys)
    extended = load(tmp_path / "yarn/final")
    assert extended.config.max_position_embeddings == 1024
    assert logged(tmp_path / "yarn")[0]["loss"] == pytest.approx(batch_loss(extended, samples[:4]).item(), rel=2e-5)


def test_what_a_run_writes(tmp_path):
    keys, _ = tiny_job(tmp_path, dtype=torch.bfloat16)
    longhaul("train", keys | dict(output_dir=tmp_path / "each"))
    done = longhaul("train", keys | dict(logging_steps=3, max_shard_size="40KB"), 2)

    each, lines = logged(tmp_path / "each"), logged(keys["output_dir"])
    assert [line["global_step"] for line in lines] == [1, 3, 5]
    assert lines[1]["loss"] == pytest.approx((each[1]["loss"] + each[2]["loss"]) / 2, rel=1e-5)
    assert lines[1]["epoch"] == 1 and 0 <= lines[1]["token_acc"] <= 1
    assert min(lines[1]["tokens_per_second"], lines[1]["peak_host_bytes"], lines[1]["timers"]["backward"]) > 0
    assert re.fullmatch(r"(step \d/5  loss [\d.]+ .* tokens/s  \d+s left\n){3}", done.stdout)

    arguments = json.loads((keys["output_dir"] / "args.json").read_text())
    assert (arguments["max_length"], arguments["torch_dtype"], arguments["seed"]) == (256, "float32", 42)
    final = keys["output_dir"] / "final"
    assert (final / "model.safetensors.index.json").exists()
    assert {value.dtype for value in weights(final).values()} == {torch.bfloat16}
    assert weights(final).keys() == weights(keys["model"]).keys()


def test_random_weights_depend_on_the_seed_and_not_the_layout(tmp_path):
    keys, _ = tiny_job(tmp_path)
    (keys["model"] / "model.safetensors").unlink()
    keys |= dict(model_init="random", learning_rate=0, max_steps=1)
    runs = dict(one=(0, {}), split=(4, dict(tensor_model_parallel_size=2, zero_stage=3)), other=(0, dict(seed=1)))
    for name, (ranks, more) in runs.items():
        longhaul("train", keys | more | dict(output_dir=tmp_path / name), ranks)
    one, split, other = (weights(tmp_path / name / "final") for name in runs)
    assert all(torch.equal(one[name], split[name]) for name in one)
    assert not torch.equal(one["lm_head.weight"], other["lm_head.weight"])
    assert one["lm_head.weight"].std() == pytest.approx(0.02, rel=0.05)


def test_a_step_without_targets_is_harmless(tmp_path):
    keys, samples = tiny_job(tmp_path)
    for sample in samples[:4]:
        sample["labels"] = [-100] * len(sample["labels"])
    keys["dataset"].write_text("\n".join(map(json.dumps, samples)))
    longhaul("train", keys | dict(sequence_parallel_size=2), 2)
    assert [(line["loss"] > 0, line["grad_norm"] > 0) for line in logged(keys["output_dir"])[:2]] == [(0, 0), (1, 1)]
    assert all(value.isfinite().all() for value in weights(keys["output_dir"] / "final").values())


def test_a_terminal_gets_one_line_rewritten_in_place(tmp_path):
    keys, _ = tiny_job(tmp_path)
    screen, terminal = os.openpty()
    subprocess.run(command_line("train", keys, 2), stdin=subprocess.DEVNULL, stdout=terminal, check=True, timeout=300)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that all has been read
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert shown.count(b"\rstep ") == shown.count(b"\033[A\r\n") == 5 and shown.count(b"\n") == 6


def test_running_out_of_memory_names_the_keys_to_change(tmp_path):
    keys, _ = tiny_job(tmp_path)
    edit_config(keys["model"], vocab_size=2**31 - 1, hidden_size=2**24)  # more than a process can address
    said = longhaul("train", keys | dict(model_init="random"), 2, code=1).stderr
    assert re.search(r"rank \d on .*out of memory.*removing the layout's sizes.*more ranks", said)


def test_selftest_covers_every_axis():
    table = longhaul("selftest", dict(device="cpu"), 4).stdout
    assert table.endswith(" passed, 0 failed\n") and "data 4 with 4 expert ranks" in table
    assert all(
        word in table for word in ("AdamW", "all_to_all", "Ulysses", "ring 4", "tensor 4", "pipeline 4", "ZeRO 3")
    )


@pytest.fixture(scope="module")
def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return longhaul(f"fetch {name}", {}).stdout.strip()
    except AssertionError as error:
        pytest.skip(f"{name} cannot be fetched: {error}")


def test_smollm2_starts_at_transformers_loss_and_learns(tmp_path, smollm2):
    data = tmp_path / "chats.jsonl"
    data.write_text("".join((ROOT / "inputs/helpdesk.jsonl").read_text().splitlines(keepends=True)[:2]))
    keys = dict(model=smollm2, dataset=data, cache_dir=tmp_path / "cache")
    samples = [json.loads(line) for line in longhaul("encode", keys).stdout.splitlines()]
    with torch.no_grad():
        wanted = batch_loss(load(smollm2), samples).item()

    keys |= dict(device="cpu", max_length=128, max_steps=2, logging_steps=1, learning_rate=5e-5, save_only_model=True)
    for ranks, layout in [(ranks, dict(sequence_parallel_size=size)) for ranks, size in ((1, 1), (2, 1), (3, 3))]:
        longhaul("train", keys | layout | dict(output_dir=tmp_path / str(ranks)), ranks)
        first, second = (line["loss"] for line in logged(tmp_path / str(ranks)))
        assert first == pytest.approx(wanted, abs=1e-4)
        assert second < 0.9 * first

    final = tmp_path / "3/final"
    tokenizer = transformers.AutoTokenizer.from_pretrained(final)
    assert tokenizer.chat_template == transformers.AutoTokenizer.from_pretrained(smollm2).chat_template
    stops = transformers.GenerationConfig.from_pretrained(final).eos_token_id
    assert tokenizer.convert_tokens_to_ids("<|im_end|>") in (stops if isinstance(stops, list) else [stops])
    longhaul("export " + str(tmp_path / "3/checkpoint-2"), dict(to=tmp_path / "exact", torch_dtype="float32"))
    assert {value.dtype for value in weights(final).values()} == {torch.bfloat16}
    with torch.no_grad():  # two steps move most weights by less than bfloat16's spacing
        exact, rounded = (batch_loss(load(model), samples).item() for model in (tmp_path / "exact", final))
    assert exact < second
    assert first - rounded == pytest.approx(first - exact, rel=0.05)


def test_the_export_stops_at_the_trained_end_of_turn(tmp_path):
    template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|endoftext|>{% endfor %}"
    keys = dict(model=ROOT / "inputs/tiny-model", model_init="random", dataset=ROOT / "inputs/helpdesk.jsonl")
    keys |= dict(chat_template=template, device="cpu", max_steps=1, output_dir=tmp_path / "run", cache_dir=tmp_path)
    longhaul("train", keys)
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "run/final").eos_token_id == [2, 0]


def test_sequence_ranks_share_the_activations(tmp_path):
    keys, _ = tiny_job(tmp_path, lengths=[2000] * 4)
    keys |= dict(max_length=2000, max_steps=1, zero_stage=0, gradient_checkpointing=False)
    for ranks in (1, 2):
        longhaul("train", keys | dict(sequence_parallel_size=ranks, output_dir=tmp_path / str(ranks)), ranks)
    whole, half = (logged(tmp_path / name)[0]["peak_device_bytes"] for name in "12")
    assert half < 0.7 * whole
