"""What is peculiar to experts: their adapters against PEFT, the balancing loss, and the figures of their loads."""

import json

import pytest
import torch
from harness import logged, longhaul, tiny_job, weights
from launches import SP, TP, train
from lora import LORA, assert_trained_as_peft_and_merges, save_adapter, with_adapter
from reference import batch_loss, load

EP = "expert_model_parallel_size"
SMALL = dict(num_hidden_layers=2, num_experts_per_tok=2)
QWEN = SMALL | dict(family="qwen3_moe", num_experts=6, moe_intermediate_size=12, norm_topk_prob=True)
GPT_OSS = SMALL | dict(family="gpt_oss", num_local_experts=4, intermediate_size=12, sliding_window=9)
GLM = SMALL | dict(family="glm4_moe", n_routed_experts=4, moe_intermediate_size=12, first_k_dense_replace=1)
BOTH = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]

ADAPTERS = {
    "both matrices and the router": (QWEN, dict(target_parameters=[*BOTH, "mlp.gate.weight"]), 4, {EP: 2, TP: 2}),
    "transposed and interleaved": (GPT_OSS, dict(target_parameters=BOTH, target_modules=[]), 0, {}),
    "one matrix beside a shared expert": (GLM, dict(target_parameters=BOTH[:1]), 0, {}),
    "saved whole": (GPT_OSS, dict(modules_to_save=["mlp.experts", "router"]), 0, {}),
}


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_trains_as_in_peft_and_merges(case, tmp_path):
    model, fields, ranks, layout = ADAPTERS[case]
    keys, samples = tiny_job(tmp_path, **model)
    keys |= LORA | dict(adapters=save_adapter(keys, tmp_path / "start", **fields), max_steps=3)
    train(keys | layout, ranks)
    assert_trained_as_peft_and_merges(keys, samples, tmp_path / "merged")


def test_new_adapters_serve_both_forms_of_peft(tmp_path):
    keys, samples = tiny_job(tmp_path, **GLM)
    train(keys | LORA | dict(target_parameters=["gate_up_proj", "down_proj"], max_steps=3))
    final, later = keys["output_dir"] / "final", tmp_path / "later"
    adapted = {name.split(".layers.1.mlp.")[-1].split(".lora_")[0] for name in weights(final) if ".1.mlp." in name}
    assert adapted == {"experts", "experts.base_layer", *(f"shared_experts.{x}_proj" for x in ("gate", "up", "down"))}

    longhaul(f"export {keys['output_dir']}/checkpoint-3", dict(to=later, peft_version="0.19"))
    down = "base_model.model.model.layers.1.mlp.experts.lora_{}.weight"

    def change(directory, result):
        a, b = (weights(directory)[down.format(letter)] for letter in "AB")
        return torch.einsum(f"ore,eri->{result}", b.unflatten(1, (8, 4)), a.unflatten(0, (4, 8)))

    assert change(final, "eio").abs().max() > 0
    torch.testing.assert_close(change(later, "eoi"), change(final, "eio"))
    wanted = batch_loss(with_adapter(keys, final), samples).item()
    for directory in (final, later):
        shown = longhaul("eval", dict(model=directory, val_dataset=keys["dataset"], cache_dir=keys["cache_dir"]))
        assert json.loads(shown.stdout)["eval_loss"] == pytest.approx(wanted, rel=1e-5)


def test_names_that_peft_would_take_otherwise_are_refused(tmp_path):
    keys = tiny_job(tmp_path, **GLM)[0] | LORA
    for given, words in (
        (dict(target_modules=["gate"]), "give target_parameters: gate.weight"),
        (dict(target_modules=["gate_up_proj"]), "Routed experts go in target_parameters"),
        (dict(target_parameters=["w1"]), "give gate_up_proj, down_proj or gate.weight"),
        (dict(target_parameters=["down_proj"], lora_dropout=0.1), "lora_dropout must be 0"),
        (dict(modules_to_save=["down_proj"]), "which is no module"),
        (dict(modules_to_save=["mlp.gate"]), "e_score_correction_bias, which never trains"),
    ):
        assert words in train(keys | given, code=2)


def test_the_balancing_loss_and_the_loads_are_of_the_whole_step(tmp_path):
    keys, samples = tiny_job(tmp_path, (41, 2, 13, 7), **QWEN | dict(num_experts=48, num_experts_per_tok=1))
    train(keys | {"router_aux_loss_coef": 0.5, "max_steps": 1, EP: 2, SP: 2}, 4)
    model = load(keys["model"])
    loads, balance = torch.zeros(2, 48), 0
    for sample in samples:
        for layer, scores in enumerate(
            model(torch.tensor([sample["input_ids"]]), output_router_logits=True).router_logits
        ):
            counts = torch.bincount(scores.argmax(1), minlength=48)
            loads[layer] += counts
            balance = balance + 48 * (counts * scores.softmax(1).mean(0)).sum() / (2 * 63)
    loss = batch_loss(model, samples) + 0.5 * balance
    loss.backward()
    [line] = logged(keys["output_dir"])
    assert (line["loss"], line["aux_loss"]) == pytest.approx((loss.item(), balance.item()), rel=2e-5)
    assert line["grad_norm"] == pytest.approx(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item(), rel=2e-4)
    for layer, load_ in enumerate(loads):
        assert line["layer_imbalance"][str(layer)] == pytest.approx((load_.max() / load_.mean()).item(), abs=1e-3)
        assert line["layer_unused_experts"][str(layer)] == (load_ == 0).sum() > 0
    assert line["expert_imbalance"] == max(line["layer_imbalance"].values())
    assert line["unused_experts"] == (loads == 0).sum()

    [events] = (keys["output_dir"] / "runs").glob("events*")
    assert all(tag in events.read_bytes() for tag in (b"train/aux_loss", b"layer_unused_experts/1"))
    longhaul(f"report {keys['output_dir']}", {})
    page = (keys["output_dir"] / "report.html").read_text()
    assert "Balancing loss" in page and f"<td>1</td><td>{line['layer_imbalance']['1']:.2f}</td>" in page
