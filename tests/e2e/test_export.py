"""What is exported is the model that was trained: its gain, its settings, its best step and its stop token."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from harness import ROOT, edit_config, logged, longhaul, save_model, save_samples, tiny_job, weights
from launches import PP, TP, train
from lora import with_adapter
from reference import assert_trained_as_transformers, batch_loss, load
from safetensors.torch import save_file

TINY = ROOT / "inputs/tiny-model"
START, END = 1, 2  # of a turn, in its tokenizer


def read_json(file):
    return json.loads(file.read_text())


def evaluate(keys, model, **more):
    wanted = dict(model=model, val_dataset=keys.get("val_dataset", keys["dataset"]), cache_dir=keys["cache_dir"])
    return json.loads(longhaul("eval", wanted | dict(device="cpu") | more).stdout)["eval_loss"]


def evaluations(run):
    return {line["global_step"]: line["eval_loss"] for line in logged(run) if "eval_loss" in line}


def exported(keys, step, name, **flags):
    to = keys["output_dir"].parent / name
    longhaul(f"export {keys['output_dir']}/checkpoint-{step}", flags | dict(to=to))
    return to


def flat(directory):
    return torch.cat([value.flatten().double() for _, value in sorted(weights(directory).items())])


def chat_job(folder, **model):
    keys, _ = tiny_job(folder)
    save_model(keys["model"], vocab_size=384, num_hidden_layers=2, **dict(eos_token_id=END) | model)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TINY / name, keys["model"])
    turns = [[dict(role="user", content=f"Job {n}?"), dict(role="assistant", content="Done.")] for n in range(4)]
    keys["dataset"].write_text("\n".join(json.dumps(dict(messages=messages)) for messages in turns))
    return keys


@pytest.mark.parametrize(("tuner", "dtype"), [("full", torch.bfloat16), ("lora", torch.bfloat16), ("full", torch.half)])
def test_rounding_keeps_changes_far_below_the_spacing_of_the_type(tuner, dtype, tmp_path):
    keys, _ = tiny_job(tmp_path, dtype=dtype)
    keys |= dict(tuner_type=tuner, learning_rate=1e-5, adam_epsilon=1e-8, max_shard_size="40KB")
    train(keys | {TP: 2}, 2)
    flags = dict(merge_lora=True) if tuner == "lora" else {}
    base, exact = flat(keys["model"]), flat(exported(keys, 5, "exact", torch_dtype="float32", **flags))
    rounded = exported(keys, 5, "rounded", **flags)
    assert {value.dtype for value in weights(rounded).values()} == {dtype}

    def kept(values):
        return ((values - base) @ (exact - base) / (exact - base).square().sum()).item()

    assert kept(exact.to(dtype).double()) < 0.5
    assert kept(flat(rounded)) == pytest.approx(1, abs=0.15)
    assert torch.equal(flat(keys["output_dir"] / "final"), flat(exported(keys, 5, "alone")))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_a_bfloat16_run_exports_the_weights_that_it_evaluated(dtype, tmp_path):
    keys, _ = tiny_job(tmp_path, dtype=dtype)
    train(keys | dict(torch_dtype="bfloat16", val_dataset=keys["dataset"]))
    final, exact = keys["output_dir"] / "final", flat(exported(keys, 5, "exact", torch_dtype="float32"))
    torch.testing.assert_close(flat(final), exact.bfloat16().double(), rtol=0, atol=2**-24)
    assert evaluate(keys, final, torch_dtype="bfloat16", packing=False) == pytest.approx(
        evaluations(keys["output_dir"])[5], rel=1e-6
    )


@pytest.mark.parametrize("tuner", ["full", "lora"])
def test_an_export_keeps_that_it_was_trained_without_a_template(tuner, tmp_path):
    keys = chat_job(tmp_path)
    keys |= dict(tuner_type=tuner, val_dataset=keys["dataset"], max_steps=1)
    train(keys | dict(use_chat_template=False))
    final, loss = keys["output_dir"] / "final", evaluations(keys["output_dir"])[1]
    assert evaluate(keys, final) == pytest.approx(loss, rel=1e-5)
    asked = dict(model=final, prompt="Job 7?", max_new_tokens=12, device="cpu")
    forms = ({}, dict(use_chat_template=False), dict(use_chat_template=True), dict(chat_template=keys["model"]))
    replies = [longhaul("generate", asked | form).stdout for form in forms]
    assert replies[0] == replies[1] != replies[2] == replies[3]


@pytest.mark.parametrize("tuner", ["full", "lora"])
def test_an_export_keeps_rope_scaling_and_the_system_message(tuner, tmp_path):
    keys = chat_job(tmp_path, rope_parameters=dict(rope_type="default", rope_theta=500.0))
    trained = dict(rope_scaling=dict(rope_type="yarn", factor=4), system="Be brief.")
    keys |= dict(tuner_type=tuner, val_dataset=keys["dataset"], max_steps=2)
    train(keys | trained)
    final, loss = keys["output_dir"] / "final", evaluations(keys["output_dir"])[2]
    assert evaluate(keys, final) == pytest.approx(loss, rel=1e-5)
    assert evaluate(keys, final, system="Be kind.") != pytest.approx(loss, rel=1e-4)
    asked = dict(model=final, prompt="Job 7?", max_new_tokens=12, device="cpu")
    replies = [longhaul("generate", asked | more).stdout for more in ({}, trained, dict(system="Be kind."))]
    assert replies[0] == replies[1] != replies[2]
    assert read_json(final / "tokenizer_config.json")["chat_template"] == (final / "chat_template.jinja").read_text()

    if tuner == "lora":
        train(keys | dict(adapters=final, output_dir=tmp_path / "further", learning_rate=0))
        assert evaluations(tmp_path / "further")[2] == pytest.approx(loss, rel=1e-5)
        assert read_json(tmp_path / "further/final/longhaul.json") == read_json(final / "longhaul.json")
        final = exported(keys, 2, "merged", merge_lora=True)
    config, scaling = read_json(final / "config.json"), dict(original_max_position_embeddings=256)
    assert (config["rope_theta"], config["rope_scaling"]) == (500, trained["rope_scaling"] | scaling)
    assert (
        config["rope_parameters"] == config["rope_scaling"] | dict(rope_theta=500) == load(final).config.rope_parameters
    )
    (final / "longhaul.json").write_text('{"format_version": 2}')
    assert "has format version 2" in longhaul("generate", asked | dict(model=final), code=2).stderr


def test_final_is_the_best_step_where_that_is_asked_for_or_the_run_stops_early(tmp_path):
    keys, _ = tiny_job(tmp_path)
    save_samples(tmp_path / "validation.jsonl", (120, 3, 40, 2, 77, 19, 5))
    keys |= dict(learning_rate=0.03, adam_epsilon=1e-8, max_steps=16, global_batch_size=9, eval_steps=2, save_steps=0)
    assert "load_best_model_at_end needs evaluations" in train(keys | dict(load_best_model_at_end=True), code=2)
    keys |= dict(val_dataset=tmp_path / "validation.jsonl")

    def assert_final_is(pick, run):
        losses = list(evaluations(run).values())
        assert min(losses) < 0.99 * losses[-1]
        assert evaluate(keys, run / "final") == pytest.approx(pick(losses), rel=1e-5)

    train(keys | dict(early_stop_interval=2, output_dir=tmp_path / "early"), 2)
    assert_final_is(min, tmp_path / "early")
    train(keys | dict(early_stop_interval=2, load_best_model_at_end=False, output_dir=tmp_path / "last"))
    assert_final_is(lambda losses: losses[-1], tmp_path / "last")

    keys |= dict(load_best_model_at_end=True, add_version=True)
    train(keys | dict(exit_interval=15), code=75)
    damaged = shutil.copytree(keys["output_dir"], tmp_path / "damaged")
    train(keys)  # the best is in the first launch's folder
    assert_final_is(min, max(keys["output_dir"].glob("v*")))

    losses = evaluations(next(damaged.glob("v*")))
    file = next(damaged.glob(f"v*/checkpoint-{min(losses, key=losses.get)}/*.h5"))
    file.write_bytes(file.read_bytes()[::-1])
    assert "which has no sound checkpoint" in train(keys | dict(output_dir=damaged))


def base_model_job(folder, tied):
    """A model as pretraining leaves it: it stops at another token, and the rows of a turn's marks look unused."""
    keys = chat_job(folder, tie_word_embeddings=tied, eos_token_id=0)
    tensors = weights(keys["model"])
    head = tensors["model.embed_tokens.weight" if tied else "lm_head.weight"]
    head[[START, END, 381, 382]] = head[383] + 1e-3 * head[10:14]
    save_file(tensors, keys["model"] / "model.safetensors")
    settings = keys["model"] / "tokenizer_config.json"
    settings.write_text(json.dumps(read_json(settings) | dict(eos_token="<|endoftext|>", bos_token="<|endoftext|>")))
    return keys | dict(tuner_type="lora", lora_dropout=0, chat_template="chatml")


@pytest.mark.parametrize(("tied", "streaming"), [(True, False), (False, True)])
def test_lora_teaches_a_base_model_to_stop(tied, streaming, tmp_path):
    keys = base_model_job(tmp_path, tied) | dict(
        learning_rate=0.02, adam_epsilon=1e-8, max_steps=40, streaming=streaming
    )
    assert "also trains the tokens <|im_start|><|im_end|>" in train(keys | dict(exit_interval=21), code=75)
    train(keys)
    final = keys["output_dir"] / "final"
    assert list(read_json(final / "adapter_config.json")["trainable_token_indices"].values()) == [[START, END]] * (
        2 - tied
    )
    merged = exported(keys, 40, "merged", merge_lora=True)
    assert load(merged).config.tie_word_embeddings == tied
    for model in (final, merged):
        asked = longhaul("generate", dict(model=model, prompt="Job 1?", device="cpu", max_new_tokens=20))
        assert asked.stdout == "Done.\n" and "cut off" not in asked.stderr

    tokenizer = transformers.AutoTokenizer.from_pretrained(final)
    question = [dict(role="user", content="Job 1?")]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    assert prompt["input_ids"][0, 0] == START
    reply = with_adapter(keys, final).eval().generate(**prompt, eos_token_id=tokenizer.eos_token_id, max_new_tokens=20)
    assert tokenizer.decode(reply[0]).endswith("assistant\nDone.<|im_end|>")


def test_token_rows_are_added_only_where_they_are_needed(tmp_path):
    base = base_model_job(tmp_path / "base", tied=False)
    cases = [base | dict(train_unseen_tokens=False), base | dict(modules_to_save="lm_head")]
    cases += [base | dict(use_chat_template=False, chat_template=""), chat_job(tmp_path / "chat", eos_token_id=0)]
    for number, keys in enumerate(cases):
        train(keys | dict(tuner_type="lora", max_steps=1, output_dir=tmp_path / str(number)))
        assert "trainable_token_indices" not in read_json(tmp_path / f"{number}/final/adapter_config.json")


def save_adapter(keys, directory, change=None, **fields):
    torch.manual_seed(1)
    model = load(keys["model"])
    if change:
        change(model)
    fields = dict(r=3, lora_alpha=5, target_modules=["q_proj", "up_proj"], init_lora_weights=False) | fields
    model = peft.get_peft_model(model, peft.LoraConfig(**fields))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += parameter.requires_grad * torch.randn_like(parameter) / 10
    model.save_pretrained(directory, save_embedding_layers=True)
    return model.eval()


@pytest.mark.parametrize(("tied", "layout"), [(True, {TP: 2, PP: 2}), (False, {TP: 2, "zero_stage": 3})])
def test_token_rows_train_as_in_peft_beside_a_copy_of_the_embedding(tied, layout, tmp_path):
    keys, samples = tiny_job(tmp_path, tie_word_embeddings=tied)
    seen = samples[0]["input_ids"]
    tokens = list(dict.fromkeys([*seen[-4:], 88, 86, 87, 85]))  # the tensor ranks' shares meet at 87
    save_adapter(
        keys, tmp_path / "start", trainable_token_indices=tokens if tied else dict(embed_tokens=[3], lm_head=tokens)
    )
    keys |= dict(tuner_type="lora", learning_rate=1e-2, adapters=tmp_path / "start")
    train(keys | layout, 4)

    reference, final = with_adapter(keys, keys["adapters"]), keys["output_dir"] / "final"
    rows = torch.tensor(tokens).argsort().argsort()

    def in_the_first_order(directory):
        model = with_adapter(keys, directory)
        for name, value in model.named_parameters():
            if "tokens_delta" in name and len(value) == len(rows):
                value.data = value.data[rows]
        return model

    assert_trained_as_transformers(keys, samples, reference, in_the_first_order)
    loss = batch_loss(reference, samples).item()
    assert batch_loss(load(exported(keys, 5, "merged", merge_lora=True)), samples).item() == pytest.approx(
        loss, rel=1e-4
    )
    assert evaluate(keys, final) == pytest.approx(loss, rel=1e-4)


def move_embedding(model):
    model.get_input_embeddings().weight.data[::2] *= 1.5


CARRIED = {
    "a plain copy": (False, None, {}, []),
    "beside a saved head": (False, None, dict(modules_to_save=["lm_head"]), ["lm_head"]),
    "a changed copy": (True, move_embedding, {}, ["lm_head", "model.embed_tokens"]),
    "with LoRA matrices": (
        False,
        None,
        dict(target_modules=["embed_tokens", "lm_head", "v_proj"]),
        ["lm_head", "model.embed_tokens"],
    ),
}


@pytest.mark.parametrize("case", CARRIED)
def test_an_adapter_may_carry_the_embedding_and_the_head(case, tmp_path):
    tied, change, fields, saved = CARRIED[case]
    keys, samples = tiny_job(tmp_path, tie_word_embeddings=tied)
    loss = batch_loss(save_adapter(keys, tmp_path / "start", change, **fields), samples).item()
    assert evaluate(keys, tmp_path / "start") == pytest.approx(loss, rel=1e-4)
    train(keys | dict(tuner_type="lora", adapters=tmp_path / "start", learning_rate=0, max_steps=1))
    final = keys["output_dir"] / "final"
    assert (read_json(final / "adapter_config.json")["modules_to_save"] or []) == saved
    for model in (with_adapter(keys, final), load(exported(keys, 1, "merged", merge_lora=True))):
        assert batch_loss(model.eval(), samples).item() == pytest.approx(loss, rel=1e-4)


def test_an_adapters_tokenizer_gives_the_ids_of_its_base(tmp_path):
    """For this type, transformers overrides the stated class. The adapter has no config.json to tell it the type."""
    keys = chat_job(tmp_path) | dict(tuner_type="lora", max_steps=1)
    base, final = keys["model"], keys["output_dir"] / "final"
    edit_config(base, model_type="granite", architectures=None)
    spec, settings = read_json(base / "tokenizer.json"), read_json(base / "tokenizer_config.json")
    spec["normalizer"] = dict(type="Lowercase")  # which the stated class would drop
    (base / "tokenizer.json").write_text(json.dumps(spec))
    (base / "tokenizer_config.json").write_text(json.dumps(settings | dict(tokenizer_class="GPT2Tokenizer")))
    train(keys)
    wanted, given = (transformers.AutoTokenizer.from_pretrained(folder)("The Job is DONE") for folder in (base, final))
    assert given == wanted


def test_an_adapter_with_a_resized_vocabulary(tmp_path):
    keys, samples = tiny_job(tmp_path)
    save_model(keys["model"], vocab_size=180)
    for size in (176, 190):
        save_adapter(keys, tmp_path / str(size), lambda model, size=size: model.resize_token_embeddings(size))
    unresized = save_adapter(keys, tmp_path / "180")
    unresized.load_state_dict(
        {
            name.replace(".weight", ".default.weight"): value
            for name, value in weights(tmp_path / "176").items()
            if "lora" in name
        },
        strict=False,
    )
    assert evaluate(keys, tmp_path / "176") == pytest.approx(batch_loss(unresized, samples).item(), rel=1e-4)
    said = train(keys | dict(tuner_type="lora", adapters=tmp_path / "190"), code=2)
    assert "resize_token_embeddings(190)" in said
