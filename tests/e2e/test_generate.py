"""Replies against those of transformers."""

import json
import re
import shutil

import peft
import pytest
import torch
import transformers
from harness import ROOT, longhaul, save_model
from reference import load

TINY = ROOT / "inputs/tiny-model"
QUESTION = "Où est ma tâche? 作业"


def chat_model(folder, **fields):
    vocabulary = json.loads((TINY / "config.json").read_text())["vocab_size"]
    save_model(folder, vocab_size=vocabulary, eos_token_id=2, **fields)
    for file in TINY.iterdir():
        if not (folder / file.name).exists():
            shutil.copy(file, folder)
    return dict(model=folder, device="cpu", prompt=QUESTION, max_new_tokens=40)


def greedy_ids(model, keys):
    tokenizer = transformers.AutoTokenizer.from_pretrained(keys["model"])
    messages = [
        dict(role=role, content=keys[key]) for role, key in dict(system="system", user="prompt").items() if key in keys
    ]
    if keys.get("use_chat_template", True):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        ids = tokenizer(keys["prompt"])["input_ids"]
    prompt = torch.tensor([ids])
    stops = [tokenizer.eos_token_id, model.generation_config.eos_token_id]
    options = dict(
        do_sample=False, max_new_tokens=keys["max_new_tokens"], eos_token_id=[n for n in stops if n is not None]
    )
    made = model.eval().generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), **options)
    return tokenizer, made[0, len(ids) :].tolist()


def greedy_reply(model, keys):
    tokenizer, ids = greedy_ids(model, keys)
    assert len(set(ids)) > 5
    return tokenizer.decode(ids, skip_special_tokens=True) + "\n"


def reply(keys):
    return longhaul("generate", keys).stdout


def as_read(text):
    """With control characters escaped."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r", r"\r"))


CASES = {
    "llama with a system message": (dict(), dict(system="Be brief.")),
    "qwen2 on plain text": (dict(family="qwen2"), dict(use_chat_template=False)),
    "qwen3, and a prompt taken in parts": (dict(family="qwen3"), dict(prompt=" ".join(f"{n * n}" for n in range(400)))),
    "mistral beyond its window": (dict(family="mistral", sliding_window=9), dict()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_greedy_reply_is_that_of_transformers(case, tmp_path):
    fields, more = CASES[case]
    keys = chat_model(tmp_path, **fields) | more
    assert reply(keys) == as_read(greedy_reply(load(tmp_path), keys))


def test_an_adapter_answers_as_in_peft(tmp_path):
    keys = chat_model(tmp_path / "base")
    torch.manual_seed(0)
    lora = peft.LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(load(keys["model"]), lora)
    model.save_pretrained(tmp_path / "adapter")
    wanted = as_read(greedy_reply(model, keys))
    assert reply(keys) != wanted
    assert reply(keys | dict(adapters=tmp_path / "adapter")) == wanted
    assert reply(keys | dict(model=tmp_path / "adapter")) == wanted


def test_the_generation_config_gives_the_penalty_and_the_stop_tokens(tmp_path):
    keys = chat_model(tmp_path)
    plain = reply(keys)
    habits = tmp_path / "generation_config.json"
    habits.write_text(json.dumps(dict(repetition_penalty=1.7)))
    assert plain != reply(keys) == as_read(greedy_reply(load(tmp_path), keys))
    assert reply(keys | dict(repetition_penalty=1)) == plain

    tokenizer, ids = greedy_ids(load(tmp_path), keys)
    habits.write_text(json.dumps(dict(repetition_penalty=1.7, eos_token_id=[ids[9]])))
    stopped = longhaul("generate", keys)
    assert stopped.stdout == as_read(tokenizer.decode(ids[: ids.index(ids[9])], skip_special_tokens=True) + "\n")
    assert "cut off" not in stopped.stderr
    assert "cut off at 1 token" in longhaul("generate", keys | dict(max_new_tokens=1)).stderr


def test_a_sampled_reply_follows_the_seed(tmp_path):
    keys = chat_model(tmp_path) | dict(temperature=1.5, top_p=0.9)
    assert reply(keys | dict(seed=1)) == reply(keys | dict(seed=1)) != reply(keys | dict(seed=2))


@pytest.mark.parametrize(
    "bad",
    [dict(prompt=[]), dict(max_new_tokens=0), dict(temperature="nan"), dict(top_k=5), dict(top_p="0.5x")],
    ids=str,
)
def test_a_bad_flag_is_named(bad):
    result = longhaul("generate", dict(model=TINY, prompt="Hello") | bad, code=2)
    assert f"--{next(iter(bad))}" in result.stderr and not result.stdout
