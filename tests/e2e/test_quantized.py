"""Frozen weights that are held in 4 bits, or as FP8 files have them."""

import hashlib
import json
import math
import random
import re
import shutil

import pytest
import torch
from four_bits import in_four_bits
from harness import ROOT, logged, longhaul, tiny_job, weights
from launches import PP, TP, train
from lora import LORA, logits, save_adapter, with_adapter
from reference import assert_trained_as_transformers, batch_loss, load
from test_families import config_of, job, save_published
from test_generate import as_read, chat_model, greedy_reply, reply
from test_plan import plan
from test_preference_losses import save_pairs
from test_stored_forms import replace_weights, save_in_fp8

QLORA = LORA | dict(quant_bits=4)
MIXTURE = dict(family="qwen3_moe", num_hidden_layers=2, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=40)


def expanded(model, folder, **form):
    """A plain copy in float32, with the values that 4 bits leave."""
    tensors = {name: value.float() for name, value in weights(model).items()}
    tensors |= {name: in_four_bits(value, **form) for name, value in tensors.items() if "proj.weight" in name}
    replace_weights(shutil.copytree(model, folder), tensors)
    return folder


def planned_weights(keys):
    return plan(keys, 1)["memory"]["weights"]


@pytest.mark.parametrize(
    ("kind", "double", "digest"),
    [("nf4", True, "5af4149e6e30950a"), ("nf4", False, "fdb1fa9542512e77"), ("fp4", False, "a05ad76ecc59c546")],
)
def test_the_reference_has_the_values_of_bitsandbytes(kind, double, digest):
    """The digests are of dequantize_4bit(*quantize_4bit(matrix)) with the default backend of bitsandbytes 0.51."""
    rng = random.Random(0)
    matrix = torch.tensor([rng.randint(-99, 99) * rng.randint(1, 99) for _ in range(160 * 192)]).view(160, 192) / 2**16
    assert hashlib.sha256((in_four_bits(matrix, kind, double) + 0).numpy().tobytes()).hexdigest().startswith(digest)


def test_a_mixture_trains_as_in_peft_across_layouts_and_merges(tmp_path):
    """Its attention has more than one run of scales, and its tables are held in bfloat16."""
    keys, samples = tiny_job(tmp_path, dtype=torch.bfloat16, hidden_size=192, head_dim=16, **MIXTURE)
    plain = keys | dict(model=expanded(keys["model"], tmp_path / "plain"))
    keys |= QLORA | dict(adapters=save_adapter(keys, tmp_path / "start", target_modules=["q_proj", "o_proj"]))
    keys |= dict(max_steps=3)
    assert planned_weights(keys) < 0.25 * planned_weights(keys | dict(quant_bits=0))
    train(keys | dict(zero_stage=3, expert_model_parallel_size=2, exit_interval=1), 2, code=75)
    assert "bnb_4bit_use_double_quant" in train(keys | dict(bnb_4bit_use_double_quant=False), code=2)
    train(keys | {TP: 2}, 2)

    run, wide = keys["output_dir"], dict(torch_dtype="float32")
    longhaul(f"export {run}/checkpoint-3", wide | dict(to=tmp_path / "adapter"))
    reference = with_adapter(plain, keys["adapters"])
    assert_trained_as_transformers(keys, samples, reference, lambda _: with_adapter(plain, tmp_path / "adapter"))

    longhaul(f"export {run}/checkpoint-3", wide | dict(to=tmp_path / "merged", merge_lora=True))
    merged = weights(tmp_path / "merged")
    for name, value in weights(plain["model"]).items():
        assert torch.equal(merged[name], value) != bool(re.search("[qo]_proj", name)), name
    wanted = logits(with_adapter(plain, tmp_path / "adapter"), samples[2])
    torch.testing.assert_close(logits(load(tmp_path / "merged"), samples[2]), wanted, rtol=1e-3, atol=1e-3)

    shown = longhaul("eval", dict(model=tmp_path / "adapter", val_dataset=keys["dataset"], cache_dir=keys["cache_dir"]))
    assert json.loads(shown.stdout)["eval_loss"] == pytest.approx(batch_loss(reference, samples).item(), rel=1e-4)


def test_a_reply_is_the_same_whether_or_not_the_expanded_model_fits(tmp_path):
    keys = chat_model(tmp_path / "model") | dict(max_new_tokens=12)
    plain = keys | dict(model=expanded(keys["model"], tmp_path / "plain", kind="fp4", double=False))
    keys |= dict(quant_method="bnb", quant_bits=4, bnb_4bit_quant_type="fp4", bnb_4bit_use_double_quant=False)
    keys |= dict(adapters=save_adapter(keys, tmp_path / "adapter", modules_to_save=["k_proj"]))
    wanted = as_read(greedy_reply(with_adapter(plain, keys["adapters"]), plain))
    assert reply(keys) == wanted
    short = longhaul("generate", keys | dict(device_memory="1KB"))
    assert short.stdout == wanted and "for each token" in short.stderr


@pytest.mark.parametrize("named", [False, True])
def test_the_reference_of_dpo_is_quantized_as_the_model_is(named, tmp_path):
    keys, _ = tiny_job(tmp_path, num_hidden_layers=1)
    save_pairs(keys["dataset"], 4)
    keys |= dict(ref_model=keys["model"], streaming=True) if named else {}
    train(keys | QLORA | dict(rlhf_type="dpo", max_steps=1))
    first = logged(keys["output_dir"])[0]
    assert (first["rewards/chosen"], first["loss"]) == (0, pytest.approx(math.log(2)))


def test_so_is_a_teacher(tmp_path):
    keys, _ = tiny_job(tmp_path, num_hidden_layers=1)
    train(keys | QLORA | dict(rlhf_type="gkd", teacher_model=keys["model"], max_steps=1))
    assert abs(logged(keys["output_dir"])[0]["loss"]) < 1e-6


def test_fp8_blocks_stay_so_beside_a_plain_matrix(tmp_path):
    """The tensor ranks cut its blocks, and each expert's gate and up have scales of their own."""
    plain = save_published(tmp_path / "plain", config_of("qwen3_moe", num_hidden_layers=2))
    tensors = weights(plain)
    base = save_in_fp8(plain, tensors, r"[^k]_proj\.weight", tmp_path / "base")

    keys, samples = job(base, tmp_path)
    keys |= LORA | dict(adapters=save_adapter(dict(model=plain), tmp_path / "start", target_modules=["v_proj"]))
    assert planned_weights(keys) < planned_weights(keys | dict(model=plain))
    train(keys | {TP: 2, "exit_interval": 1}, 2, code=75)
    train(keys | {PP: 2}, 2)
    of_plain = dict(model=plain)
    reference = with_adapter(of_plain, keys["adapters"])
    assert_trained_as_transformers(keys, samples, reference, lambda final: with_adapter(of_plain, final))
    longhaul(f"export {keys['output_dir']}/checkpoint-3", dict(to=tmp_path / "merged", merge_lora=True))
    merged = weights(tmp_path / "merged")
    assert all(torch.equal(merged[name], value) != ("v_proj" in name) for name, value in tensors.items())


def test_lora_on_a_70b_model_fits_one_gpu_in_four_bits_only(monkeypatch):
    monkeypatch.chdir(ROOT)
    planned = plan({}, 1, "inputs/70b-qlora.yaml")
    assert planned["fits"] and 39e9 < planned["memory"]["weights"] < 0.3 * 141e9 and planned["memory"]["total"] < 80e9
    assert not plan(dict(quant_bits=0), 1, "inputs/70b-qlora.yaml")["fits"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (dict(tuner_type="full"), "set tuner_type: lora"),
        (dict(quant_bits=8), "quant_bits must be 4"),
        (dict(quant_method="hqq"), 'quant_method cannot be "hqq"'),
        (dict(quant_method="bnb", quant_bits=0), "quant_bits: 4"),
        (dict(bnb_4bit_compute_dtype="float16"), "bnb_4bit_compute_dtype must be one of"),
        (dict(bnb_4bit_compute_dtype="float32", torch_dtype="bfloat16"), "contradicts torch_dtype"),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, cause):
    keys = dict(model=ROOT / "inputs/shapes/llama-8b") | QLORA | keys
    assert cause in longhaul("plan --ranks 1", keys, code=2).stderr
