"""rlhf_type gkd: TRL's loss, a teacher that must suit the student, and restarts."""

import ast
import functools
import importlib.util
import json
import shutil
from pathlib import Path

import chats
import peft
import pytest
import torch
import transformers
from harness import edit_config, logged, longhaul, save_model, save_samples, tiny_job
from launches import PP, SP, TP, assert_same_model, train
from reference import assert_trained_as_transformers, batch_loss, load
from safetensors.torch import load_file, save_file
from test_pictures import chat, picture_job

PADDED = 272  # the tokenizer has 267 tokens


@functools.cache
def trl_loss():
    """The function alone, since the package is installed without what it imports."""
    package = importlib.util.find_spec("trl")
    if package is None:
        pytest.skip("trl is not installed: pip install --no-deps -r env/test-data-packages.txt")
    module = ast.parse((Path(package.origin).parent / "experimental/gkd/gkd_trainer.py").read_text())
    function = next(node for node in ast.walk(module) if getattr(node, "name", "") == "generalized_jsd_loss")
    names = dict(torch=torch, F=torch.nn.functional)
    exec(ast.unparse(function), names)
    return names[function.name]


def distillation_loss(keys):
    teacher = load(keys["teacher_model"]).requires_grad_(False)

    def loss(model, samples):
        total, targets = 0, 0
        for sample in samples:
            ids, labels = torch.tensor([sample["input_ids"]]), torch.tensor(sample["labels"][1:])
            own, taught = (side(ids).logits[0, :-1] for side in (model, teacher))
            kept = taught[:, : own.shape[1]].argsort(descending=True, stable=True)[:, : keys.get("gkd_logits_topk")]
            terms = trl_loss()(
                own.gather(1, kept), taught.gather(1, kept), labels, keys["beta"], keys["temperature"], "none"
            )
            total = total + terms.sum(1) @ torch.tensor(sample["loss_scale"][1:])[labels != -100]
            targets += len(terms)
        return total / targets + keys.get("sft_alpha", 0) * batch_loss(model, samples)

    return loss


def taught_job(folder, family="qwen3", vocabulary=PADDED, **teacher):
    keys, samples = tiny_job(folder, vocab_size=PADDED)
    sizes = dict(vocab_size=vocabulary, hidden_size=32, num_hidden_layers=2, num_attention_heads=4)
    save_model(folder / "teacher", family, **sizes | teacher)
    for name in ("model", "teacher"):
        chats.save_model(folder / name)
    return keys | dict(rlhf_type="gkd", teacher_model=folder / "teacher", beta=0.5, temperature=0.9), samples


CAPPED = dict(family="gemma3_text", final_logit_softcapping=2.0, sliding_window=8, query_pre_attn_scalar=8)
CASES = {
    "forward": (dict(family="granite", logits_scaling=0.5, vocabulary=267), dict(beta=0, temperature=2.0), {TP: 2}),
    "mixed": (CAPPED, dict(beta=0.3, sft_alpha=0.5), {PP: 2}),
    "reverse": (dict(vocabulary=320), dict(beta=1, gkd_logits_topk=9), {TP: 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradient_are_trls(case, tmp_path):
    teacher, objective, layout = CASES[case]
    keys, samples = taught_job(tmp_path, **teacher)
    keys |= objective | layout | dict(max_steps=3)
    train(keys, 2)
    assert_trained_as_transformers(keys, samples, loss_of=distillation_loss(keys))


def test_a_streamed_adapter_restarts_on_other_ranks_and_is_evaluated(tmp_path):
    keys, _ = taught_job(tmp_path)
    held_out = save_samples(tmp_path / "held-out.jsonl", (50, 3, 21))
    keys |= dict(tuner_type="lora", streaming=True, packing=True, max_length=128, global_batch_size=2, max_steps=4)
    keys |= dict(val_dataset=tmp_path / "held-out.jsonl", eval_steps=4)
    whole, run = tmp_path / "whole", keys["output_dir"]
    train(keys | dict(output_dir=whole))
    train(keys | {SP: 3, "zero_stage": 3, "exit_interval": 2}, 3, code=75)
    train(keys | {PP: 2}, 2)
    assert_same_model(run / "final", whole / "final", exact=False)

    shown = json.loads(longhaul("eval", keys | dict(adapters=run / "final")).stdout)
    model = peft.PeftModel.from_pretrained(load(keys["model"]), run / "final")
    wanted = distillation_loss(keys)(model, held_out).item()
    assert [shown["eval_loss"], logged(run)[-1]["eval_loss"]] == pytest.approx([wanted, wanted], rel=1e-4)


def test_a_run_keeps_its_teacher_or_says_that_it_has_changed(tmp_path, monkeypatch):
    keys, _ = taught_job(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--org--teacher"
    first, second = (shutil.copytree(keys["teacher_model"], repository / "snapshots" / (c * 40)) for c in "ab")
    tensors = load_file(second / "model.safetensors")
    tensors["model.layers.1.self_attn.o_proj.weight"][3, 5] += 1e-3
    save_file(tensors, second / "model.safetensors")
    (repository / "refs").mkdir()
    keys |= dict(teacher_model="org/teacher", exit_interval=1)
    for snapshot in (first, second):
        (repository / "refs/main").write_text(snapshot.name)
        train(keys, code=75)

    shutil.rmtree(first)
    assert "teacher_model: the weights in" in train(keys, code=2)
    train(keys | dict(resume_allow_changes="teacher_model"), code=75)
    edit_config(second, rms_norm_eps=0.01)
    assert "teacher_model: was qwen3" in train(keys, code=2)


def test_a_teacher_that_the_run_would_replace_is_refused(tmp_path):
    keys = taught_job(tmp_path)[0] | dict(max_steps=1)
    train(keys)
    again = keys | dict(teacher_model=keys["output_dir"] / "final", resume_from_checkpoint="never")
    assert "is what this run would replace" in train(again, code=2)


def test_a_teacher_that_reads_tokens_otherwise_is_refused(tmp_path):
    keys, _ = taught_job(tmp_path, vocabulary=280)
    file = keys["teacher_model"] / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    model = tokenizer["model"]
    changes = {
        "id 0 is '\"' for the teacher and '!' for the student": dict(
            model=model | dict(vocab=model["vocab"] | {"!": 1, '"': 0})
        ),
        "id 266 is no token for the teacher": dict(added_tokens=tokenizer["added_tokens"][:-1]),
        "for the teacher and [": dict(model=model | dict(merges=model["merges"][:1])),
        "'In 1234567 there": dict(normalizer=dict(type="Lowercase")),
    }
    for message, change in changes.items():
        file.write_text(json.dumps(tokenizer | change))
        assert message in longhaul("train", keys, code=2).stderr
    file.unlink()
    assert "has no tokenizer.json to show" in longhaul("plan --ranks 2", keys, code=2).stderr
    missing = longhaul("train", keys | dict(teacher_model="org/absent"), code=2).stderr
    assert "teacher_model: org/absent is not a directory" in missing and "longhaul fetch org/absent" in missing


def test_samples_stay_within_the_teachers_positions(tmp_path):
    keys, _ = taught_job(tmp_path, max_position_embeddings=64)
    assert "max_length" in longhaul("train", keys, code=2).stderr
    assert "past the teacher's limit of 64" in train(keys | dict(max_length=128, max_steps=1))


def test_a_teacher_sees_pictures_alike_or_is_refused(tmp_path):
    keys = picture_job(tmp_path, "run", [chat("<image>Q", image=f"{number}.jpg") for number in range(3)])
    config = transformers.AutoConfig.from_pretrained(keys["model"])
    config.text_config.initializer_range = config.vision_config.initializer_range = config.initializer_range = 0.3
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.save_pretrained(keys["model"])
    teacher = shutil.copytree(keys["model"], tmp_path / "teacher")
    keys |= dict(model_init="pretrained", rlhf_type="gkd", teacher_model=teacher, beta=0, max_steps=1)
    train(keys | {PP: 2}, 2)
    assert logged(keys["output_dir"])[0]["loss"] == pytest.approx(0, abs=1e-5)

    model.model.visual.merger.linear_fc2.weight.data.neg_()
    model.save_pretrained(teacher)
    train(keys | dict(output_dir=tmp_path / "other"))
    assert logged(tmp_path / "other")[0]["loss"] > 1e-2

    file = teacher / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | dict(image_mean=[0.1, 0.2, 0.3])))
    assert "the teacher takes none: its processor's image_mean" in train(
        keys | dict(output_dir=tmp_path / "no"), code=2
    )
