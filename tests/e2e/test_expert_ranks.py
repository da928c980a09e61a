"""A run with experts resumes under any number of expert ranks, and comes to the same model."""

import json

import pytest
from harness import logged, longhaul, tiny_job
from launches import assert_same_model, assert_same_state, train

EP = "expert_model_parallel_size"
ROUTED = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=10, mlp_only_layers=[1])
ON_EXPERTS = dict(tuner_type="lora", target_parameters=["mlp.experts.gate_up_proj", "mlp.experts.down_proj"])


@pytest.fixture
def keys(tmp_path):
    keys, _ = tiny_job(tmp_path, family="qwen3_moe", **ROUTED)
    return keys | dict(val_dataset=keys["dataset"], eval_steps=2, router_aux_loss_coef=0.1, max_steps=4)


def figures(run):
    return [line[field] for line in logged(run) for field in ("loss", "grad_norm", "eval_loss") if field in line]


@pytest.mark.parametrize("tuning", [{}, ON_EXPERTS], ids=["full", "lora"])
def test_a_run_resumes_under_other_expert_sizes(keys, tmp_path, tuning):
    keys |= tuning
    run, whole = keys["output_dir"], tmp_path / "whole"
    train(keys | dict(output_dir=whole))
    assert "data 4 with 2 expert ranks" in train(keys | {EP: 2, "zero_stage": 3, "exit_interval": 2}, 4, code=75)
    said = train(keys | {EP: 2, "exit_interval": 3}, 3, code=75)
    assert f"{EP} 2 does not divide 3 data and sequence ranks, so this launch chooses its own layout" in said
    train(keys | {EP: 2}, 2)
    assert json.loads((run / "args.json").read_text())[EP] == 2
    assert figures(run) == pytest.approx(figures(whole), rel=1e-5)
    assert_same_state(run / "checkpoint-4", whole / "checkpoint-4", exact=False)
    assert_same_model(run / "final", whole / "final", exact=False)


def test_plan_counts_active_parameters_and_halves_the_experts(keys):
    whole, halved = (json.loads(longhaul("plan --ranks 2 --json", keys | {EP: size}).stdout) for size in (1, 2))
    routed = 2 * 4 * 3 * 48 * 10
    assert (halved["layout"], halved[EP], halved["keys"][EP]) == ("data 2 with 2 expert ranks", 2, 2)
    assert whole["parameters"] - whole["active_parameters"] == routed // 2
    assert whole["memory"]["weights"] - halved["memory"]["weights"] == 4 * routed // 2
