"""Experts in each form in which they are published, and quantized files."""

import json
import re
import shutil

import pytest
import torch
from harness import edit_config, logged, longhaul, weights
from launches import TP, train
from reference import assert_trained_as_transformers, batch_loss, load
from safetensors.torch import save_file
from test_families import config_of, job, save_published
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

BLOCK = (16, 20)  # it divides few of the tiny matrices


def replace_weights(model, tensors):
    save_file({name: value.contiguous() for name, value in tensors.items()}, model / "model.safetensors")


def shapes(model):
    return {name: value.shape for name, value in weights(model).items()}


def exported_config(model):
    return json.loads((model / "config.json").read_text())


def fp8_blocks(matrix):
    """The values, their scales, and what the two stand for."""
    grid = [-(-side // block) for side, block in zip(matrix.shape, BLOCK, strict=True)]
    scales = (1 + torch.rand(grid)) / 300
    spread = scales.repeat_interleave(BLOCK[0], 0).repeat_interleave(BLOCK[1], 1)[: len(matrix), : matrix.shape[1]]
    values = (matrix / spread).to(torch.float8_e4m3fn)
    return values, scales, values.float() * spread


def save_in_fp8(plain, tensors, pattern, folder):
    """A copy with the matching tensors in FP8 blocks. `plain` and `tensors` get the values that those stand for."""
    stored = dict(tensors)
    for name in filter(re.compile(pattern).search, tensors):
        stored[name], stored[name + "_scale_inv"], tensors[name] = fp8_blocks(tensors[name])
    base = shutil.copytree(plain, folder)
    replace_weights(plain, tensors)
    replace_weights(base, stored)
    edit_config(base, quantization_config=dict(quant_method="fp8", weight_block_size=BLOCK))
    return base


def test_fused_experts_stay_fused(tmp_path):
    base = save_published(tmp_path / "base", config_of("qwen3_5_moe_text"))
    load(base).save_pretrained(base, save_original_format=False)
    assert shapes(base)["model.layers.0.mlp.experts.gate_up_proj"] == (4, 24, 48)
    keys, samples = job(base, tmp_path)
    train(keys)
    assert_trained_as_transformers(keys, samples)
    assert shapes(keys["output_dir"] / "final") == shapes(base)


def test_transposed_experts_are_told_even_where_gate_and_up_are_square(tmp_path):
    def transposed(tensors):
        return {name: value.mT if ".experts." in name else value for name, value in tensors.items()}

    plain = save_published(tmp_path / "plain", config_of("qwen3_vl_moe", moe_intermediate_size=24))
    base = shutil.copytree(plain, tmp_path / "base")
    replace_weights(base, transposed(weights(plain)))
    keys, samples = job(base, tmp_path)
    train(keys)
    final = keys["output_dir"] / "final"
    assert shapes(final) == shapes(base) != shapes(plain)
    replace_weights(final, transposed(weights(final)))  # transformers would misread the square ones
    assert_trained_as_transformers(keys, samples, load(plain))


@pytest.mark.parametrize("family", ["mixtral", "granitemoe"])
def test_a_random_model_is_exported_as_its_family_is_published(family, tmp_path):
    base = save_published(tmp_path / "base", config_of(family, num_hidden_layers=1))
    published = shapes(base)
    (base / "model.safetensors").unlink()
    keys, _ = job(base, tmp_path)
    train(keys | dict(model_init="random", max_steps=1))
    assert shapes(keys["output_dir"] / "final") == published


def test_an_expert_that_is_missing_or_misshapen_is_named(tmp_path):
    base = save_published(tmp_path / "base", config_of("mixtral", num_hidden_layers=1))
    keys, _ = job(base, tmp_path)
    tensors, name = weights(base), "model.layers.0.block_sparse_moe.experts.3.w3.weight"
    replace_weights(base, tensors | {name: tensors[name].T})
    assert f"{name} has shape" in train(keys, code=2)
    replace_weights(base, {other: value for other, value in tensors.items() if other != name})
    assert f"lack {name}" in train(keys, code=2)


def test_fp8_blocks_and_a_prediction_layer_are_dequantized_without_the_base(tmp_path):
    """Its queries have no latent, its RoPE pairs halves, and its values are wider than its keys."""
    sizes = dict(num_hidden_layers=2, q_lora_rank=None, rope_interleave=False, v_head_dim=16)
    plain = save_published(tmp_path / "plain", config_of("deepseek_v3", **sizes))
    tensors = weights(plain)
    tensors |= {
        name.replace("layers.1.", "layers.2."): value + 0.01 for name, value in tensors.items() if ".1." in name
    }
    base = save_in_fp8(plain, tensors, r"proj(_with_mqa)?\.weight", tmp_path / "base")
    edit_config(base, auto_map=dict(AutoModelForCausalLM="modeling_deepseek.DeepseekV3ForCausalLM"))

    keys, samples = job(base, tmp_path)
    keys |= dict(max_shard_size="20KB")
    train(keys | {TP: 2, "exit_interval": 1}, 2, code=75)
    shutil.rmtree(base)
    train(keys)
    assert_trained_as_transformers(keys, samples, load(plain))
    final = keys["output_dir"] / "final"
    exported = weights(final)
    assert exported.keys() == tensors.keys()
    assert all(torch.equal(exported[name], value) for name, value in tensors.items() if "layers.2." in name)
    assert not {"quantization_config", "auto_map"} & exported_config(final).keys()


def test_a_dense_model_with_one_scale_a_tensor(tmp_path):
    plain = save_published(tmp_path / "plain", config_of("mistral3", num_hidden_layers=1))
    tensors = weights(plain)
    stored = dict(tensors)
    for name in filter(re.compile(r"language_model.*proj\.weight").search, tensors):
        scale = (tensors[name].abs().max() / 400).bfloat16()
        stored[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
        stored |= {name + "_scale_inv": scale, name.replace("weight", "activation_scale"): torch.tensor(0.5)}
        tensors[name] = stored[name].float() * scale.float()
    base = shutil.copytree(plain, tmp_path / "base")
    replace_weights(plain, tensors)
    replace_weights(base, stored)
    edit_config(base, quantization_config=dict(quant_method="fp8", activation_scheme="static", weight_block_size=None))
    keys, samples = job(base, tmp_path)
    train(keys)
    assert_trained_as_transformers(keys, samples, load(plain))
    assert weights(keys["output_dir"] / "final").keys() == tensors.keys()


def test_lora_on_mxfp4_merges_into_the_published_bfloat16_form(tmp_path):
    """The down matrices are square, as the published ones are."""
    plain = save_published(tmp_path / "plain", config_of("gpt_oss", hidden_size=64, intermediate_size=64))
    tensors = weights(plain)
    stored = dict(tensors)
    for name in filter(re.compile(r"experts.*proj$").search, tensors):
        experts, inputs, outputs = stored.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        stored |= {name + "_blocks": blocks, name + "_scales": scales}
        tensors[name] = convert_moe_packed_tensors(blocks, scales).float()
    base = shutil.copytree(plain, tmp_path / "base")
    replace_weights(plain, tensors)
    replace_weights(base, stored)
    edit_config(base, quantization_config=dict(quant_method="mxfp4"))

    keys, samples = job(base, tmp_path)
    train(keys | dict(tuner_type="lora", lora_dropout=0, max_steps=2, zero_stage=3, sequence_parallel_size=2), 2)
    assert logged(keys["output_dir"])[0]["loss"] == pytest.approx(batch_loss(load(plain), samples).item(), rel=2e-5)
    longhaul(f"export {keys['output_dir']}/checkpoint-2", dict(to=tmp_path / "merged", merge_lora=True))
    merged = weights(tmp_path / "merged")
    assert merged.keys() == tensors.keys() and "quantization_config" not in exported_config(tmp_path / "merged")
    for name, value in tensors.items():
        assert torch.equal(merged[name], value) != bool(re.search(r"[qkvo]_proj.weight", name)), name
