"""Replies against those of transformers."""

import json
import re
import shutil
import subprocess

import peft
import pytest
import torch
import transformers
from harness import ROOT, command_line, longhaul, save_model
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
    messages = keys.get("messages") or [
        dict(role=role, content=keys[key]) for role, key in dict(system="system", user="prompt").items() if key in keys
    ]
    if keys.get("use_chat_template", True):
        ids = tokenizer.apply_chat_template(
            messages, tools=keys.get("tools"), add_generation_prompt=True, return_dict=True
        )["input_ids"]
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


def turns(*texts):
    return [dict(role=("user", "assistant")[place % 2], content=text) for place, text in enumerate(texts)]


def file_keys(folder, records, **fields):
    keys = chat_model(folder, **fields) | dict(val_dataset=folder / "chats.jsonl", max_new_tokens=8)
    keys["val_dataset"].write_text("\n".join(map(json.dumps, records)))
    del keys["prompt"]
    return keys


def lines_of(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_each_form_of_record_gets_the_reply_of_transformers_in_any_batch(tmp_path):
    tools = [dict(type="function", function=dict(name="queue", parameters={}))]
    long = " ".join(str(n * n) for n in range(420))
    sharegpt = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]
    cases = [  # the record, what is asked, and the answer that is held back
        (dict(id=7, messages=turns("Hi", "Hello", "And?", "No.")), dict(messages=turns("Hi", "Hello", "And?")), "No."),
        (dict(messages=turns(long)), dict(prompt=long), None),
        (dict(messages=turns("Jobs?"), tools=tools), dict(prompt="Jobs?", tools=tools), None),
        (dict(conversations=sharegpt, system="Be brief."), dict(prompt="Why?", system="Be brief."), "So."),
        (dict(instruction="Add", input="1 2", output="3"), dict(prompt="Add\n1 2"), "3"),
        (dict(question=QUESTION), dict(prompt=QUESTION), None),
        (dict(prompt="Which?", chosen="This.", rejected="That."), dict(prompt="Which?"), "This."),
        (dict(text="Once a job"), dict(prompt="Once a job", use_chat_template=False), None),
    ]
    keys = file_keys(tmp_path, [case[0] for case in cases], family="mistral", sliding_window=70)
    template = tmp_path / "chat_template.jinja"
    template.write_text("{% if tools %}{{ tools | tojson }}{% endif %}" + template.read_text())
    lines = lines_of(longhaul("generate", keys).stdout)
    model = load(tmp_path)
    for number, (line, (_, asked, label)) in enumerate(zip(lines, cases, strict=True), 1):
        tokenizer, ids = greedy_ids(model, keys | asked)
        assert line["response"] == tokenizer.decode(ids, skip_special_tokens=True)
        assert (line["line"], line.get("labels"), line.get("tools")) == (number, label, asked.get("tools"))
    assert lines[0]["id"] == 7 and lines[0]["messages"] == cases[0][1]["messages"] and lines[1]["prompt_tokens"] > 2048

    to = tmp_path / "replies.jsonl"
    longhaul("generate", keys | dict(max_batch_size=2, to=to), 3)
    assert lines_of(to.read_text()) == lines
    assert "exists" in longhaul("generate", keys | dict(to=to), code=2).stderr and lines_of(to.read_text()) == lines


def test_draws_follow_a_records_place_and_a_bad_record_keeps_its_line(tmp_path):
    records = [dict(query="Hi")] * 19
    records[3] = dict(messages=[dict(role="critic", content="No.")])
    keys = file_keys(tmp_path, records, num_hidden_layers=1) | dict(temperature=1, max_new_tokens=3)
    assert "chats.jsonl:4: unknown role" in longhaul("generate", keys, code=2).stderr
    keys |= dict(max_dropped_share=0.1)
    lines = lines_of(longhaul("generate", keys).stdout)
    assert lines[3]["response"] is None and "unknown role" in lines[3]["error"]
    assert len({line["response"] for line in lines}) > 15
    assert "give --to" in longhaul("generate", keys, 1, code=2).stderr
    longhaul("generate", keys | dict(max_batch_size=1, to=tmp_path / "replies"), 2)  # in two rounds
    assert lines_of((tmp_path / "replies").read_text()) == lines


def test_a_conversation_remembers_its_turns_until_it_is_cleared(tmp_path):
    keys = chat_model(tmp_path) | dict(max_new_tokens=8)
    del keys["prompt"]

    def answer(*texts):
        tokenizer, ids = greedy_ids(load(tmp_path), keys | dict(messages=turns(*texts)))
        return tokenizer.decode(ids, skip_special_tokens=True)

    typed = "Hi\r\n\nTwo\\\nlines\n \n/clear \nHi\n /exit\nUnread\n"
    shown = subprocess.run(command_line("generate", keys), input=typed.encode(), capture_output=True, check=True)
    first = answer("Hi")
    assert shown.stdout.decode() == as_read(f"{first}\n" + answer("Hi", first, "Two\nlines") + f"\n{first}\n")
    assert "--prompt" in longhaul("generate", keys, code=2).stderr
    wide = subprocess.run(command_line("generate", keys), input=typed.encode("utf-16"), capture_output=True)
    assert wide.returncode == 2 and b"save it as UTF-8" in wide.stderr


@pytest.mark.parametrize(
    "bad",
    [dict(prompt=[]), dict(max_new_tokens=0), dict(temperature="nan"), dict(top_k=5), dict(top_p="0.5x")],
    ids=str,
)
def test_a_bad_flag_is_named(bad):
    result = longhaul("generate", dict(model=TINY, prompt="Hello") | bad, code=2)
    assert f"--{next(iter(bad))}" in result.stderr and not result.stdout
