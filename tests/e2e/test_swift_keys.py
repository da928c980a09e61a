"""Keys whose meanings are ms-swift's, transformers' or PEFT's."""

import json

import peft
import pytest
import torch
import transformers
from harness import ROOT, edit_config, logged, longhaul, tiny_job, weights
from launches import TP, saved_steps, train
from reference import batch_loss, load

SHORT = (9, 2, 14, 5, 8, 7, 3, 6, 4)


def steps_with(field, run):
    return [line["global_step"] for line in logged(run) if field in line]


@pytest.mark.parametrize("streaming", [False, True])
def test_saving_evaluating_and_logging_by_epoch(streaming, tmp_path):
    keys, _ = tiny_job(tmp_path, SHORT, num_hidden_layers=1)
    keys |= dict(save_strategy="epoch", logging_strategy="epoch", save_steps=2, save_total_limit=9, max_steps=8)
    keys |= dict(val_dataset=keys["dataset"], streaming=streaming, eval_on_start=False)
    train(keys | dict(exit_interval=4), code=75)
    train(keys, 2)
    run = keys["output_dir"]
    assert saved_steps(run) == [3, 4, 6, 8]
    assert steps_with("eval_loss", run) == [3, 6, 8]
    assert steps_with("loss", run) == [1, 3, 6, 8]


def test_a_run_that_neither_saves_nor_evaluates_on_its_way(tmp_path):
    keys, _ = tiny_job(tmp_path, SHORT, num_hidden_layers=1)
    train(keys | dict(save_strategy="no", save_steps=1, val_dataset=keys["dataset"]))
    assert saved_steps(keys["output_dir"]) == [5] and not steps_with("eval_loss", keys["output_dir"])


@pytest.mark.parametrize(
    "arguments",
    [
        dict(num_decay_steps=4),
        dict(num_decay_steps=3, num_stable_steps=2, warmup_type="cosine", decay_type="1-sqrt", min_lr_ratio=0.1),
        dict(num_decay_steps=11, warmup_type="1-sqrt", decay_type="linear"),
    ],
)
def test_the_stable_schedule_is_that_of_transformers(arguments, tmp_path):
    keys, _ = tiny_job(tmp_path, SHORT[:2], num_hidden_layers=1)
    keys |= dict(lr_scheduler_type="warmup_stable_decay", lr_scheduler_kwargs=arguments, warmup_steps=3, max_steps=12)
    train(keys | dict(exit_interval=7), code=75)
    train(keys)
    optimizer = torch.optim.SGD([torch.zeros(1)], keys["learning_rate"])
    factor = transformers.get_wsd_schedule(optimizer, 3, num_training_steps=12, **arguments).lr_lambdas[0]
    rates = [line["learning_rate"] for line in logged(keys["output_dir"])]
    assert rates == pytest.approx([keys["learning_rate"] * factor(step) for step in range(12)])


def test_max_model_len_gives_yarn_its_factor(tmp_path):
    keys, samples = tiny_job(tmp_path, (41, 2, 70, 13, 91), num_hidden_layers=1, max_position_embeddings=32)
    assert "set rope_scaling: yarn" in train(keys | dict(max_model_len=80), code=2)
    assert "needs a factor" in train(keys | dict(rope_scaling="yarn"), code=2)
    keys |= dict(rope_scaling="yarn", max_model_len=80, truncation_strategy="delete", tuner_type="lora")
    train(keys | dict(merge_lora=True, max_steps=2))
    run = keys["output_dir"]
    assert json.loads((run / "args.json").read_text())["max_length"] == 80
    merged = load(run / "final-merged")
    scaling = merged.config.rope_parameters
    assert (scaling["rope_type"], scaling["factor"], scaling["original_max_position_embeddings"]) == ("yarn", 3, 32)
    data = dict(val_dataset=keys["dataset"], cache_dir=keys["cache_dir"], device="cpu", truncation_strategy="delete")
    shown = json.loads(longhaul("eval", data | dict(model=run / "final")).stdout)
    assert shown["eval_loss"] == pytest.approx(batch_loss(merged, samples[:4]).item(), rel=1e-4)

    # Alone, the key raises the factor of the model's own scaling.
    edit_config(keys["model"], rope_parameters=scaling, max_position_embeddings=96)
    train(keys | dict(rope_scaling="none", max_model_len=130, tuner_type="full", output_dir=tmp_path / "own"))
    assert load(tmp_path / "own/final").config.rope_parameters["factor"] == 5


def test_the_merged_model_is_written_once_and_never_outlives_its_adapter(tmp_path):
    keys, _ = tiny_job(tmp_path, SHORT)
    keys |= dict(tuner_type="lora", merge_lora=True, max_steps=1)
    versioned = keys | dict(add_version=True, output_dir=tmp_path / "versions")
    train(versioned)
    assert "nothing to do" in train(versioned)

    run = keys["output_dir"]
    train(keys)
    train(keys | dict(merge_lora=False, max_steps=2))
    assert not (run / "final-merged").exists() and list(run.glob("superseded*/final-merged/config.json"))


def test_target_regex_adapts_what_peft_does(tmp_path):
    keys, _ = tiny_job(tmp_path, SHORT)
    pattern = r"(?i).*(?<!layers\.1)\.MLP\.(?P<kind>up|down)_proj|.*\.o_proj"
    keys |= dict(tuner_type="lora", target_regex=pattern, target_modules="q_proj", max_steps=2)
    train(keys | {"exit_interval": 1, TP: 2}, 2, code=75)
    assert "target_regex" in train(keys | dict(target_regex=".*_proj"), code=2)
    train(keys)
    final = keys["output_dir"] / "final"
    wanted = peft.get_peft_model(load(keys["model"]), peft.LoraConfig(target_modules=pattern))
    loaded = peft.PeftModel.from_pretrained(load(keys["model"]), final)
    assert weights(final).keys() == peft.get_peft_model_state_dict(wanted).keys()
    assert loaded.state_dict().keys() == wanted.state_dict().keys() and len(weights(final)) == 14
    for bad, words in [("q_proj", "whole name"), (".*_proj|lm_head", "matches lm_head"), ("(", "at character 1")]:
        assert words in train(keys | dict(target_regex=bad, output_dir=tmp_path / "bad"), code=2)


def test_megatrons_balancing_coefficient_sums_the_layers_and_divides_by_the_chosen(tmp_path):
    experts = dict(family="qwen3_moe", num_experts=6, moe_intermediate_size=12, num_experts_per_tok=2)
    keys, _ = tiny_job(tmp_path, SHORT[:4], **experts)
    lines = []
    for key, value in dict(moe_aux_loss_coeff=0.2, router_aux_loss_coef=0.2 * 3 / 2).items():
        train(keys | {key: value, "max_steps": 1, "output_dir": tmp_path / key})
        lines.append([logged(tmp_path / key)[0][field] for field in ("loss", "aux_loss", "grad_norm")])
    assert lines[0] == pytest.approx(lines[1], rel=1e-6)


def test_hermes_doubles_the_weight_of_tool_calls(tmp_path):
    call = dict(type="function", function=dict(name="tide", arguments=dict(port="Cádiz")))
    messages = [
        dict(role="user", content="<tool_call>Quoted</tool_call>"),
        dict(role="assistant", content="An open <tool_call>"),
        dict(role="user", content="Tides?"),
        dict(role="assistant", content="Two calls", tool_calls=[call, call]),
    ]
    (tmp_path / "data.jsonl").write_text(json.dumps(dict(messages=messages)))
    keys = dict(model=ROOT / "inputs/tiny-model", dataset=tmp_path / "data.jsonl", chat_template="chatml")
    sample = json.loads(longhaul("encode", keys | dict(loss_scale="hermes")).stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained(keys["model"])
    weighed = list(zip(sample["input_ids"], sample["loss_scale"], strict=True))
    once, twice = (tokenizer.decode([token for token, weight in weighed if weight == times]) for times in (1, 2))
    assert twice == 2 * '<tool_call>\n{"name": "tide", "arguments": {"port": "Cádiz"}}\n</tool_call>'
    assert once == "An open <tool_call><|im_end|>Two calls\n\n<|im_end|>"
