"""Models that see, against transformers and PEFT. tests/train has the layouts."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from harness import edit_config, logged, longhaul, weights, write_lines
from launches import PP, SP, TP, train
from PIL import Image
from reference import assert_trained_as_transformers, grown, load
from safetensors.torch import save_file
from test_generate import as_read
from test_pictures import chat, make_model, noise, samples_of

DELTA = dict(layer_types=["linear_attention", "full_attention"], linear_num_key_heads=2, linear_num_value_heads=2)
DELTA |= dict(linear_key_head_dim=8, linear_value_head_dim=8)
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=12)
TEXT = dict(qwen3_5=DELTA, qwen3_5_moe=DELTA | EXPERTS | dict(shared_expert_intermediate_size=8), qwen3_vl_moe=EXPERTS)
SIZES = [[(24, 16), (9, 40)], [], [], [], [(56, 33)], [(16, 16)]]  # two records a step, so the second has no picture
TOWER_TRAINS = dict(freeze_vit=False, freeze_aligner=False)


def is_aligner(name):
    return "merger" in name or "connector" in name


def is_encoder(name):
    return ("visual" in name or "vision_model" in name) and not is_aligner(name)


class Job:
    def __init__(self, folder, family, new_tokens=()):
        self.folder, self.model = folder, folder / "model"
        self.tokenizer, self.processor = make_model(self.model, "idefics3" if family == "idefics3" else "qwen3_vl")
        self.save_weights(family)
        records, self.pictures = [], []
        for number, sizes in enumerate(SIZES):
            self.pictures.append([Image.fromarray(noise(*size)) for size in sizes])
            files = [str(folder / f"{number}-{index}.png") for index in range(len(sizes))]
            for picture, file in zip(self.pictures[-1], files, strict=True):
                picture.save(file)
            answer = f"Number {number}." + "".join(new_tokens)
            records.append(chat("See <image>" * len(files) + "What?", answer, images=files))
        self.keys = dict(model=self.model, dataset=write_lines(folder / "data.jsonl", records), device="cpu")
        self.keys |= dict(output_dir=folder / "run", cache_dir=folder / "cache", packing=False, dataset_shuffle=False)
        self.keys |= dict(global_batch_size=2, max_steps=4, logging_steps=1, warmup_steps=0)
        self.keys |= dict(learning_rate=2e-3, adam_epsilon=0.02)
        if new_tokens:
            self.keys["new_special_tokens"] = new_tokens
            self.tokenizer.add_tokens(new_tokens)  # not as special ones, since `generate` prints them
        self.samples = [
            sample | dict(more=self.inputs(sample["input_ids"], pictures))
            for sample, pictures in zip(samples_of(self.keys), self.pictures, strict=True)
        ]

    def save_weights(self, family):
        fields = json.loads((self.model / "config.json").read_text())
        for part in (fields, fields["text_config"], fields["vision_config"]):
            part.pop("model_type")
        fields["text_config"] |= TEXT.get(family, {})
        fields["vision_config"] |= dict(hidden_size=16)
        if family == "idefics3":
            fields["vision_config"] |= dict(num_hidden_layers=2, num_attention_heads=2)
        else:
            fields["vision_config"] |= dict(depth=2, num_heads=2, deepstack_visual_indexes=[1, 0])
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(
            transformers.AutoConfig.for_model(family, **fields)
        )
        for tensor in model.state_dict().values():
            tensor.normal_(float((tensor == 1).all()), 0.2)
        model.save_pretrained(self.model)
        self.image_token = model.config.image_token_id

    def inputs(self, ids, pictures):
        if not pictures:
            return {}
        more = dict(self.processor(images=[pictures], return_tensors="pt"))
        if "image_grid_thw" in more:
            more["mm_token_type_ids"] = (torch.tensor([ids]) == self.image_token).int()
        return more


def loss_of(model, batch):
    total, targets = torch.zeros((), requires_grad=True), 0  # with freeze_llm, text alone has no gradient
    for sample in batch:
        labels = torch.tensor(sample["labels"][1:])
        logits = model(input_ids=torch.tensor([sample["input_ids"]]), use_cache=False, **sample["more"]).logits[0, :-1]
        total = total + torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        targets += int((labels != -100).sum())
    return total / targets


def assert_sees_as(model, job, directory):
    keys = dict(model=directory)
    shown = longhaul("eval", keys | dict(val_dataset=job.keys["dataset"], cache_dir=job.keys["cache_dir"]))
    assert json.loads(shown.stdout)["eval_loss"] == pytest.approx(loss_of(model, job.samples).item(), rel=2e-5)
    ids, role = job.samples[0]["input_ids"], job.tokenizer.encode("assistant")
    ids = next(ids[: end + 1] for end in range(len(ids)) if ids[:end][-len(role) :] == role)
    options = dict(max_new_tokens=12, repetition_penalty=3.0)  # a random model would only repeat itself
    reply = model.generate(input_ids=torch.tensor([ids]), **options, **job.inputs(ids, job.pictures[0]))[0, len(ids) :]
    assert len(set(reply.tolist())) > 3
    flags = f"generate --image {job.folder}/0-0.png --image {job.folder}/0-1.png"
    said = longhaul(flags, keys | options | dict(prompt="See <image>See <image>What?")).stdout
    assert said == as_read(job.tokenizer.decode(reply, skip_special_tokens=True)) + "\n"


@pytest.mark.parametrize("family", ["idefics3", "qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe"])
def test_a_tower_trains_as_in_transformers_across_a_restart(tmp_path, family):
    job = Job(tmp_path, family)
    keys = job.keys | TOWER_TRAINS | dict(vit_lr=1e-3, aligner_lr=5e-3)
    train(keys | {SP: 2, "zero_stage": 3, "vit_gradient_checkpointing": True, "exit_interval": 2}, 2, code=75)
    train(keys | {TP: 2}, 2)
    rates = {is_encoder: keys["vit_lr"], is_aligner: keys["aligner_lr"]}
    assert_trained_as_transformers(keys, job.samples, loss_of=loss_of, rates=rates)
    assert weights(keys["output_dir"] / "final").keys() == weights(job.model).keys()


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_a_frozen_encoder_is_copied_and_needs_no_base_while_the_vocabulary_grows(tmp_path, family):
    job = Job(tmp_path, family, [f"<|new{number}|>" for number in range(7)])  # the tables have six spare rows
    stored = {name: value.half() if is_encoder(name) else value for name, value in weights(job.model).items()}
    save_file(stored, job.model / "model.safetensors")
    model = grown(job.model, 1)
    assert model.config.text_config.vocab_size - 1 in job.samples[0]["labels"]
    keys = job.keys | dict(freeze_aligner=False)
    train(keys | dict(exit_interval=2), code=75)
    shutil.rmtree(job.model)
    train(keys)
    for name, value in model.named_parameters():
        value.requires_grad = not is_encoder(name)
    assert_trained_as_transformers(keys, job.samples, model, loss_of=loss_of)
    final = keys["output_dir"] / "final"
    for name, value in weights(final).items():
        assert not is_encoder(name) or (value.dtype == torch.half and torch.equal(value, stored[name]))
    assert transformers.AutoProcessor.from_pretrained(final).image_processor.size == job.processor.size
    assert_sees_as(load(final), job, final)


@pytest.mark.parametrize(("family", "frozen"), [("idefics3", "freeze_vit"), ("qwen3_vl", "freeze_llm")])
def test_lora_reaches_what_is_not_frozen(tmp_path, family, frozen):
    job = Job(tmp_path, family)
    keys = job.keys | TOWER_TRAINS | {frozen: True, "tuner_type": "lora", "lora_dropout": 0, "learning_rate": 1e-2}
    keys |= dict(warmup_steps=1, train_unseen_tokens=False)
    train(keys | {PP: 2, "save_steps": 1, "save_total_limit": 4}, 2)
    run = keys["output_dir"]
    longhaul(f"export {run}/checkpoint-1", dict(to=tmp_path / "start"))  # its learning rate was 0

    def adapted(adapter):
        return peft.PeftModel.from_pretrained(load(job.model), adapter, is_trainable=True)

    is_frozen = is_encoder if frozen == "freeze_vit" else lambda name: "language_model" in name
    linears = [name for name, module in load(job.model).model.named_modules() if type(module) is torch.nn.Linear]
    assert len(weights(run / "final")) == 2 * sum(not is_frozen(name) for name in linears)
    assert_trained_as_transformers(keys, job.samples, adapted(tmp_path / "start"), adapted, loss_of)
    assert_sees_as(adapted(run / "final"), job, run / "final")
    longhaul(f"export {run}/checkpoint-4", dict(to=tmp_path / "merged", merge_lora=True))
    merged, wanted = load(tmp_path / "merged").state_dict(), adapted(run / "final").merge_and_unload().state_dict()
    torch.testing.assert_close(merged, wanted)


def test_a_random_tower_is_exported_with_the_model_that_learned_from_it(tmp_path):
    job = Job(tmp_path, "qwen3_vl")
    keys = job.keys | dict(model_init="random", streaming=True, val_dataset=job.keys["dataset"], max_steps=2)
    train(keys | dict(exit_interval=1), code=75)
    train(keys)
    wanted = loss_of(load(keys["output_dir"] / "final"), job.samples).item()
    assert logged(keys["output_dir"])[-1]["eval_loss"] == pytest.approx(wanted, rel=2e-5)


def test_a_tower_that_changed_or_cannot_run_stands_only_in_the_way_of_its_use(tmp_path):
    job = Job(tmp_path, "qwen3_5")
    train(job.keys | dict(exit_interval=1), code=75)
    stored = weights(job.model)
    stored["model.visual.pos_embed.weight"] += 1
    save_file(stored, job.model / "model.safetensors")
    assert "another tower" in longhaul("train", job.keys, code=2).stderr

    keys = job.keys | dict(output_dir=tmp_path / "other")
    vision = json.loads((job.model / "config.json").read_text())["vision_config"]
    edit_config(job.model, vision_config=vision | dict(depth=3))
    assert "lack model.visual.blocks.2." in longhaul("train", keys, code=2).stderr
    train(keys | dict(dataset=write_lines(tmp_path / "text.jsonl", [chat("What?")]), max_steps=1))
