"""LoRA against PEFT, frozen tensors, and their checkpoints and exports."""

import json
import shutil

import peft
import pytest
from harness import logged, longhaul, save_model, tiny_job, weights
from launches import PP, SP, TP, assert_same_run, train
from lora import LORA, assert_trained_as_peft_and_merges, save_adapter
from reference import assert_trained_as_transformers, batch_loss, load
from safetensors.torch import save_file


def manifest(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())


ADAPTERS = {
    "rsLoRA on some modules, tensor and pipeline": (
        dict(family="qwen2", num_key_value_heads=1),
        dict(use_rslora=True, target_modules=["k_proj", "o_proj", "up_proj"]),
        4,
        {TP: 2, PP: 2},
    ),
    "saved modules of a tied model, ZeRO-3": (
        dict(family="qwen3", tie_word_embeddings=True),
        dict(modules_to_save=["embed_tokens", "lm_head", "norm", "k_proj"]),
        2,
        dict(zero_stage=3, gradient_checkpointing=True),
    ),
    "a pattern that leaves out layers": (dict(), dict(target_modules=r".*layers\.[12]\..*[qv]_proj"), 0, {}),
}


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_trains_as_in_peft_and_merges(case, tmp_path):
    model, fields, ranks, layout = ADAPTERS[case]
    keys, samples = tiny_job(tmp_path, **model)
    keys |= LORA | dict(adapters=save_adapter(keys, tmp_path / "start", **fields))
    train(keys | layout, ranks)
    reference = assert_trained_as_peft_and_merges(keys, samples, tmp_path / "merged")
    final = keys["output_dir"] / "final"

    shown = longhaul("eval", dict(model=final, val_dataset=keys["dataset"], cache_dir=keys["cache_dir"]))
    assert json.loads(shown.stdout)["eval_loss"] == pytest.approx(batch_loss(reference, samples).item(), rel=1e-4)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished run of new adapters with dropout; its keys and samples."""
    keys, samples = tiny_job(tmp_path_factory.mktemp("whole"), tie_word_embeddings=True)
    keys |= LORA | dict(lora_dropout=0.3, max_steps=4, adam_epsilon=0.1)
    train(keys | dict(save_steps=1, save_total_limit=9))
    return keys, samples


def test_new_adapters_start_as_in_peft(whole):
    keys, samples = whole
    assert logged(keys["output_dir"])[0]["loss"] == pytest.approx(batch_loss(load(keys["model"]), samples[:4]).item())
    start = keys["output_dir"].parent / "start"  # the first step's learning rate is 0
    longhaul(f"export {keys['output_dir']}/checkpoint-1", dict(to=start))
    for name, value in weights(start).items():
        bound = value.shape[1] ** -0.5 if "lora_A" in name else 0
        assert 0.9 * bound <= value.max() <= bound and -bound <= value.min() <= -0.9 * bound, name
    config = peft.PeftConfig.from_pretrained(start)
    assert (config.r, config.lora_alpha, config.lora_dropout) == (8, 32, 0.3)
    assert config.base_model_name_or_path == str(keys["model"])


def test_a_finished_adapter_is_left_alone_and_serves_every_command(whole):
    keys, _ = whole
    final = keys["output_dir"] / "final"
    assert "nothing to do" in train(keys)
    assert "is what this run would replace" in train(keys | dict(adapters=final), code=2)
    of_adapter = {key: value for key, value in keys.items() if key != "model"} | dict(adapters=final)
    assert longhaul("encode", of_adapter).stdout == longhaul("encode", keys).stdout
    longhaul("prepare", of_adapter)
    assert json.loads(longhaul("plan --ranks 1 --json", of_adapter).stdout)["steps"] == 4


def test_checkpoints_hold_no_frozen_weights(whole):
    stored = manifest(whole[0]["output_dir"] / "checkpoint-4")
    assert len(stored["tensors"]) == 3 * 7 * 2 and all(".lora_" in tensor["name"] for tensor in stored["tensors"])
    assert {tensor["name"] for tensor in stored["frozen_tensors"]} == weights(whole[0]["model"]).keys()


def test_dropout_and_restarts_do_not_depend_on_the_layout(whole, tmp_path):
    keys = whole[0] | dict(output_dir=tmp_path / "run", exit_interval=1)
    moved = shutil.copytree(keys["model"], tmp_path / "moved")
    train(keys | {TP: 2, "micro_batch_size": 2}, 2, code=75)
    train(keys | {SP: 3, "zero_stage": 3}, 3, code=75)
    train(keys | {PP: 2, "model": moved, "offload_optimizer": True}, 4, code=75)
    train(keys | dict(gradient_checkpointing=True))
    assert_same_run(keys["output_dir"], whole[0]["output_dir"], exact=False)

    train(whole[0] | dict(output_dir=tmp_path / "undropped", lora_dropout=0))
    norms = [logged(run)[0]["grad_norm"] for run in (tmp_path / "undropped", keys["output_dir"])]
    assert norms[0] != pytest.approx(norms[1], rel=1e-2)


def test_another_base_model_is_refused_and_a_moved_one_serves(whole, tmp_path):
    keys = whole[0] | dict(output_dir=tmp_path / "run", model=tmp_path / "base")
    shutil.copytree(whole[0]["model"], keys["model"])
    train(keys | dict(exit_interval=2), code=75)
    moved = keys["model"].rename(tmp_path / "moved")
    export = f"export {keys['output_dir']}/checkpoint-2 --merge_lora true"
    assert "give a copy with --model" in longhaul(export, dict(to=tmp_path / "merged"), code=2).stderr
    longhaul(export, dict(to=tmp_path / "merged", model=moved))

    tensors = weights(moved)
    tensors["model.layers.1.mlp.up_proj.weight"][3, 4] += 1e-3
    save_file(tensors, moved / "model.safetensors")
    assert "not those that the run was trained on" in train(keys | dict(model=moved), code=2)
    assert "not those that the run" in longhaul(export, dict(to=tmp_path / "other", model=moved), code=2).stderr
    assert not (tmp_path / "other").exists()


def test_frozen_tensors_stay_and_the_rest_trains_as_in_transformers(tmp_path):
    keys, samples = tiny_job(tmp_path, family="qwen2")
    frozen = ["model.embed_tokens", "model.layers.0.", "model.layers.2.self_attn.k_proj.bias", "model.layers.2.mlp.up"]
    keys |= dict(freeze_parameters=frozen, max_shard_size="50KB")
    train(keys | {PP: 3, "exit_interval": 3, "offload_optimizer": True}, 3, code=75)
    train(keys | dict(zero_stage=2), 2)
    model = load(keys["model"])
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(tuple(frozen)))
    assert_trained_as_transformers(keys, samples, model)
    stored = {tensor["name"] for tensor in manifest(keys["output_dir"] / "checkpoint-5")["tensors"]}
    assert stored == {name for name, parameter in model.named_parameters() if parameter.requires_grad}


def test_tuning_that_cannot_work_is_refused_by_name(whole, tmp_path):
    keys = whole[0] | dict(output_dir=tmp_path / "run")
    full = {key: value for key, value in keys.items() if key not in ("tuner_type", "lora_dropout")}
    plain, dora = save_adapter(keys, tmp_path / "plain"), save_adapter(keys, tmp_path / "dora", use_dora=True)
    save_model(tmp_path / "wider", hidden_size=60)
    for changed, message in [
        (keys | dict(target_modules=["q_proj", "lm_head"]), "target_modules: lm_head is no linear module"),
        (keys | dict(modules_to_save="score"), "modules_to_save: the model has no module score"),
        (full | dict(freeze_parameters="layers"), "no tensor's name starts with layers"),
        (full | dict(freeze_parameters="model"), "leaves nothing to train"),
        (full | dict(adapters=plain), "Set tuner_type: lora"),
        (keys | dict(adapters=plain, lora_rank=8), "lora_rank is 8, but the adapter"),
        (keys | dict(adapters=plain, target_modules="q_proj"), "have no place"),
        (keys | dict(adapters=plain, model=tmp_path / "wider"), "is it the adapter's base?"),
        (keys | dict(adapters=dora), "use_dora is true"),
        (keys | dict(adapters=keys["model"]), "has no adapter_config.json"),
    ]:
        assert message in train(changed, code=2)
