"""Qwen3.5: what test_families.py does not show of its recurrent layers, its number types and its files."""

import json
import random
import re
import shutil

import peft
import pytest
import torch
import transformers
from harness import edit_config, logged, longhaul, save_samples, weights
from launches import PP, SP, TP, assert_same_run, train
from reference import assert_trained_as_transformers, batch_loss, load
from safetensors.torch import save_file
from test_families import config_of, evaluate, job, save_published

CP = "context_parallel_size"
RATES = ("A_log", "dt_bias")
ONE_PLAIN_STEP = dict(max_steps=1, warmup_steps=0, learning_rate=1, adam_epsilon=1, weight_decay=0, max_grad_norm=1e9)


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return save_published(tmp_path_factory.mktemp("text"), config_of("qwen3_5_text"))


@pytest.fixture(scope="module")
def hub_model(tmp_path_factory):
    """As the hub has it: bfloat16 but for two tensors a layer, with a tower, prediction heads and a processor."""
    directory = save_published(tmp_path_factory.mktemp("hub"), config_of("qwen3_5"))
    tensors = weights(directory) | {"mtp.fc.weight": torch.randn(48, 96), "mtp.layers.0.norm.weight": torch.randn(48)}
    is_wide = re.compile(r"A_log|linear_attn\.norm").search
    replace_weights(directory, {name: value if is_wide(name) else value.bfloat16() for name, value in tensors.items()})
    text = json.loads((directory / "config.json").read_text())["text_config"]
    text |= dict(attn_output_gate=True, output_gate_type="swish", full_attention_interval=4, mlp_only_layers=[])
    text |= dict(mamba_ssm_dtype="float32", mtp_num_hidden_layers=1, mtp_use_dedicated_embeddings=False)
    edit_config(directory, ["dtype"], text_config=text | dict(dtype="bfloat16"), language_model_only=False)
    settings = directory / "tokenizer_config.json"
    settings.write_text(settings.read_text().replace("Qwen3_5Tokenizer", "Qwen2Tokenizer"))
    for name in ("preprocessor_config.json", "video_preprocessor_config.json"):
        (directory / name).write_text(json.dumps(dict(name=name)))
    return directory


def replace_weights(model, tensors):
    save_file(tensors, model / "model.safetensors", dict(format="pt"))


def write_samples(file, samples):
    file.write_text("\n".join(map(json.dumps, samples)))


def test_ranks_that_outnumber_the_heads_and_the_tokens_of_a_document(text_model, tmp_path):
    keys, _ = job(text_model, tmp_path)
    samples = save_samples(keys["dataset"], [2, 3, 120, 2, 66, 4])
    keys |= dict(exit_interval=1, max_steps=4)
    train(keys, 3, code=75)  # a layout of its own choice
    train(keys | {SP: 5, "offload_activations": True}, 5, code=75)
    train(keys | {TP: 4, "offload_optimizer": True}, 4, code=75)
    train(keys | {SP: 2, CP: 2, PP: 2, "zero_stage": 2}, 4)
    assert_trained_as_transformers(keys, samples)


def test_adapters_on_the_tensor_split_equal_those_of_one_rank(text_model, tmp_path):
    keys, _ = job(text_model, tmp_path)
    keys |= dict(tuner_type="lora", lora_dropout=0.1, learning_rate=1e-2)
    train(keys | dict(output_dir=tmp_path / "alone"))
    train(keys | {TP: 4}, 4)
    assert_same_run(keys["output_dir"], tmp_path / "alone", exact=False)


def test_a_tensor_split_that_does_not_fit_the_recurrent_heads_is_refused(tmp_path):
    config_of("qwen3_5_text", linear_num_key_heads=3, linear_num_value_heads=6).save_pretrained(tmp_path)
    said = longhaul("plan --ranks 2", {"model": tmp_path, TP: 2}, code=2).stderr
    assert "linear attention" in said and "3 key heads" in said


@pytest.mark.parametrize(("ranks", "dtype"), [(1, "float32"), (3, "bfloat16")])
def test_editing_a_document_changes_no_bit_of_another(text_model, tmp_path, ranks, dtype):
    """Every other document has only its second token as a target, so nothing may depend on its later ones."""

    def outcome(edit):
        keys, _ = job(text_model, tmp_path)
        kept, edited = random.Random(0), random.Random(edit)
        samples = [dict(input_ids=kept.choices(range(300), k=length)) for length in (90, 71, 50, 33, 6, 3)]
        for sample in samples[::2]:
            ids = sample["input_ids"]
            ids[2:] = edited.choices(range(300), k=len(ids) - 2)
            sample["labels"] = [-100, ids[1]] + [-100] * (len(ids) - 2)
        write_samples(keys["dataset"], samples)
        keys |= ONE_PLAIN_STEP | dict(output_dir=tmp_path / f"run{edit}", max_length=256, global_batch_size=1)
        train(keys | {SP: ranks, "torch_dtype": dtype}, ranks)
        (line,) = logged(keys["output_dir"])
        assert line["tokens"] == 253
        return line["loss"], weights(keys["output_dir"] / "final")

    torch.testing.assert_close(outcome(1), outcome(2), rtol=0, atol=0)


def test_bfloat16_tracks_float32_over_200_steps(tmp_path):
    sizes = dict(num_hidden_layers=2, layer_types=["linear_attention", "full_attention"])
    config_of("qwen3_5_text", **sizes).save_pretrained(tmp_path / "model")
    keys, _ = job(tmp_path / "model", tmp_path)
    rng = random.Random(0)
    strides = [(rng.randrange(20), rng.randint(1, 3), rng.randint(10, 70)) for _ in range(800)]
    rows = [[(first + stride * place) % 20 + 10 for place in range(length)] for first, stride, length in strides]
    write_samples(keys["dataset"], [dict(input_ids=row) for row in rows])
    keys |= dict(model_init="random", global_batch_size=1, max_steps=200, logging_steps=20, adam_epsilon=1e-8)
    curves = []
    for dtype in ("float32", "bfloat16"):
        train(keys | dict(torch_dtype=dtype, output_dir=tmp_path / dtype))
        curves.append([line["loss"] for line in logged(tmp_path / dtype)])
    assert curves[0][-1] < curves[0][0] / 10
    assert curves[1] == pytest.approx(curves[0], rel=0.02)


def test_bfloat16_tracks_float32_over_a_document_of_32k_tokens(tmp_path):
    """The states last from 300 to 30,000 tokens, and only the last 256 tokens are targets."""
    sizes = dict(num_hidden_layers=1, layer_types=["linear_attention"], max_position_embeddings=32768)
    base = save_published(tmp_path / "base", config_of("qwen3_5_text", **sizes))
    start = {name: value.bfloat16().float() for name, value in weights(base).items()}
    start["model.layers.0.linear_attn.A_log"] = torch.linspace(-6, -10.6, 4)
    replace_weights(base, start)
    keys, _ = job(base, tmp_path)
    ids = random.Random(0).choices(range(300), k=32768)
    write_samples(keys["dataset"], [dict(input_ids=ids, labels=[-100] * (len(ids) - 256) + ids[-256:])])
    keys |= ONE_PLAIN_STEP | dict(max_length=len(ids), global_batch_size=1)

    def loss_and_gradient(dtype):
        train(keys | dict(torch_dtype=dtype, output_dir=tmp_path / dtype))
        final = weights(tmp_path / dtype / "final")
        update = torch.cat([(value - final[name]).flatten() for name, value in start.items()])
        return logged(tmp_path / dtype)[0]["loss"], update / (1 - update.abs())  # the step is g / (|g| + epsilon)

    (wanted_loss, wanted), (loss, gradient) = map(loss_and_gradient, ("float32", "bfloat16"))
    assert loss == pytest.approx(wanted_loss, rel=1e-3)
    assert (gradient - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize("tuner", ["full", "lora"])
def test_a_bfloat16_run_computes_with_float32_rates(text_model, tmp_path, tuner):
    rounded = shutil.copytree(text_model, tmp_path / "rounded")
    losses = set()
    for rate in ("neither", *RATES):
        tensors = weights(text_model).items()
        replace_weights(rounded, {name: value if rate in name else value.bfloat16() for name, value in tensors})
        keys, _ = job(rounded, tmp_path)
        train(keys | dict(torch_dtype="bfloat16", tuner_type=tuner, max_steps=1, output_dir=tmp_path / rate))
        losses.add(logged(tmp_path / rate)[0]["loss"])
    assert len(losses) == 3


def test_the_hubs_form_resumes_exactly_and_keeps_its_types_and_extras(hub_model, tmp_path):
    keys, samples = job(hub_model, tmp_path)
    keys |= {SP: 2, "zero_stage": 3, "offload_optimizer": True, "torch_dtype": "bfloat16", "max_shard_size": "100KB"}
    train(keys | dict(output_dir=tmp_path / "whole"), 2)
    train(keys | dict(exit_interval=2), 2, code=75)
    train(keys, 2)
    assert_same_run(keys["output_dir"], tmp_path / "whole")

    final = keys["output_dir"] / "final"
    before, after = weights(hub_model), weights(final)
    assert after.keys() == before.keys()
    for name, value in after.items():
        assert value.dtype == (torch.float32 if name.endswith(RATES) else before[name].dtype), name
        if name.startswith(("mtp.", "model.visual.")):
            assert torch.equal(value, before[name]), name
        elif value.dtype == torch.float32:
            assert not torch.equal(value, before[name]) and not torch.equal(value, value.bfloat16()), name
    for name in ("preprocessor_config.json", "video_preprocessor_config.json"):
        assert (final / name).read_bytes() == (hub_model / name).read_bytes()
    assert type(transformers.AutoTokenizer.from_pretrained(final)).__name__ == "Qwen3_5Tokenizer"
    assert evaluate(final, keys) == pytest.approx(batch_loss(load(final), samples).item(), rel=2e-5)


def test_a_merge_changes_only_what_was_trained(hub_model, tmp_path):
    keys, samples = job(hub_model, tmp_path)
    train(
        keys
        | dict(
            tuner_type="lora",
            modules_to_save=["layers.0.linear_attn", "layers.1.linear_attn.conv1d"],
            learning_rate=1e-2,
        )
    )
    final = keys["output_dir"] / "final"
    adapted = peft.PeftModel.from_pretrained(load(hub_model), final).merge_and_unload()
    assert evaluate(final, keys) == pytest.approx(batch_loss(adapted, samples).item(), rel=2e-5)
    longhaul(f"export {keys['output_dir']}/checkpoint-3", dict(to=tmp_path / "merged", merge_lora=True))
    before, after = weights(hub_model), weights(tmp_path / "merged")
    assert after.keys() == before.keys()
    for name, value in before.items():
        is_trained = (
            re.search(r"language_model.*(proj|layers\.0\.linear_attn|layers\.1\.linear_attn\.conv1d)", name) is not None
        )
        assert (after[name].dtype == value.dtype and torch.equal(after[name], value)) != is_trained, name


@pytest.mark.parametrize("nested", [False, True])
def test_a_text_only_model_with_the_nested_names(text_model, tmp_path, nested):
    base = shutil.copytree(text_model, tmp_path / "base")
    tensors = {re.sub(r"^model\.", "model.language_model.", name): value for name, value in weights(base).items()}
    tensors["mtp.fc.weight"] = torch.randn(48, 96)
    replace_weights(base, tensors)
    if nested:
        text = json.loads((base / "config.json").read_text())
        edit_config(base, text.keys() - {"model_type", "architectures"}, model_type="qwen3_5", text_config=text)

    def load_text(directory):
        return transformers.AutoModelForCausalLM.from_pretrained(directory)

    keys, samples = job(base, tmp_path)
    train(keys | ({} if nested else dict(rope_scaling=dict(rope_type="yarn", factor=2))))
    final = keys["output_dir"] / "final"
    shutil.copy(final / "config.json", base)
    assert_trained_as_transformers(keys, samples, load_text(base), load_text)
    assert weights(final).keys() == tensors.keys()


@pytest.mark.parametrize(
    "layout",
    [
        dict(gradient_checkpointing=False),
        {SP: 2, CP: 1, "gradient_checkpointing": True},
        {SP: 2, CP: 2, "gradient_checkpointing": True, "torch_dtype": "bfloat16"},
    ],
)
def test_plan_foresees_the_recurrent_layers_tensors(tmp_path, layout):
    config = dict(model_type="qwen3_5_text", vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=2)
    config |= dict(num_attention_heads=2, num_key_value_heads=2, head_dim=8, full_attention_interval=3)
    config |= dict(linear_num_key_heads=2, linear_num_value_heads=4, linear_key_head_dim=32, linear_value_head_dim=32)
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "rows.jsonl").write_text(json.dumps(dict(input_ids=[token % 64 for token in range(16384)])))
    keys = dict(model=tmp_path, model_init="random", dataset=tmp_path / "rows.jsonl", output_dir=tmp_path / "run")
    keys |= dict(max_steps=1, global_batch_size=1, max_length=16384) | layout
    ranks = layout.get(SP, 1)
    memory = json.loads(longhaul(f"plan --ranks {ranks} --json", keys).stdout)["memory"]
    longhaul("train", keys, ranks)
    measured = logged(keys["output_dir"])[-1]["peak_device_bytes"]
    assert memory["total"] - memory["runtime"] == pytest.approx(measured, rel=0.15)
