"""`encode` and `prepare` as a user runs them, against transformers and h5py."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import h5py
import pytest
import transformers
from harness import write_lines
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, processors

ROOT = Path(__file__).parents[2]
TINY = ROOT / "inputs/tiny-model"
HELPDESK = ROOT / "inputs/helpdesk.jsonl"
TEXTS = ["Plain text.", " 12345 leading space,\ttabs\n\nand lines ", "naïve 你好 🙂", "{{ not a template }}", "x" * 300]


def longhaul(*arguments, ranks=0, code=0):
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks else []
    command = [*launcher, "longhaul", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == code, result.stderr
    return result


def encode(model, dataset, *flags):
    output = longhaul("encode", "--model", model, "--dataset", dataset, *flags).stdout
    return [json.loads(line) for line in output.splitlines()]


def chat(*contents):
    return [{"role": ["user", "assistant"][turn % 2], "content": content} for turn, content in enumerate(contents)]


def trained_text(tokenizer, sample):
    assert all(label in (-100, token) for token, label in zip(sample["input_ids"], sample["labels"], strict=True))
    return tokenizer.decode([label for label in sample["labels"] if label != -100], clean_up_tokenization_spaces=False)


@pytest.fixture(scope="module", params=["tiny", "smollm2"])
def model(request):
    if request.param == "tiny":
        return TINY
    try:
        return snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["config.json", "tokenizer*", "special_tokens*"]
        )
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


def test_chats_of_every_kind_encode_as_in_transformers(model, tmp_path):
    system = [{"role": "system", "content": "Be brief."}]
    cases = [(record, record["messages"]) for record in map(json.loads, HELPDESK.read_text().splitlines())]
    for text in TEXTS:
        answer = text.strip()
        turns = [{"from": "human", "value": text}, {"from": "gpt", "value": answer}]
        alpaca = {"instruction": "Repeat.", "input": text, "output": answer, "history": [["Hi", "Hello"]]}
        cases += [
            ({"id": len(text), "conversations": turns * 2}, chat(text, answer) * 2),
            (alpaca | {"id": text, "system": "Be brief."}, system + chat("Hi", "Hello", f"Repeat.\n{text}", answer)),
        ]
    dataset = tmp_path / "chats.json"
    dataset.write_text(json.dumps([record for record, _ in cases], indent=2, ensure_ascii=False), encoding="utf-8-sig")

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for sample, (_, messages) in zip(encode(model, dataset), cases, strict=True):
        rendered = tokenizer.apply_chat_template(messages, tokenize=False)
        assert sample["input_ids"] == tokenizer(rendered, add_special_tokens=False).input_ids
        replies = [message["content"] + "<|im_end|>" for message in messages if message["role"] == "assistant"]
        assert trained_text(tokenizer, sample) == "".join(replies)


def test_plain_text_encodes_as_in_transformers(model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    samples = encode(model, write_lines(tmp_path / "texts.jsonl", [{"text": text} for text in TEXTS]))
    for sample, text in zip(samples, TEXTS, strict=True):
        ids = [*tokenizer(text).input_ids, tokenizer.eos_token_id]
        assert sample == {"input_ids": ids, "labels": [-100, *ids[1:]]}


def test_text_and_chats_get_one_bos(tmp_path):
    directory = shutil.copytree(TINY, tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "chat_template.jinja").write_text("<|endoftext|>" + (TINY / "chat_template.jinja").read_text())
    records = [{"text": "Hello"}, {"text": "<|endoftext|>Hello"}, {"messages": chat("Hi", "Hello")}]
    samples = encode(directory, write_lines(tmp_path / "data.jsonl", records))
    assert [(sample["input_ids"][0], sample["input_ids"].count(0)) for sample in samples] == [(0, 1)] * 3


def test_encoded_samples_read_back_unchanged(tmp_path):
    samples = [*encode(TINY, HELPDESK), {"input_ids": [1, 2], "labels": [-100, 3], "loss_scale": [1, 0.1]}]
    assert encode(TINY, write_lines(tmp_path / "ids.jsonl", samples)) == samples


def test_show_marks_the_trained_spans(tmp_path):
    dataset = write_lines(tmp_path / "data.jsonl", [{"messages": chat("Hi", "Hello", "More?", "No")}] * 3)
    shown = longhaul("encode", "--model", TINY, "--dataset", dataset, "--show", 2).stdout
    assert shown.count("assistant\n⟦Hello<|im_end|>⟧\n<|im_start|>user\nMore?") == 2
    assert f"{dataset}:2: " in shown
    assert "--show must be a whole number" in longhaul("encode", "inputs/tiny.yaml", "--show", "x", code=2).stderr


def test_the_tools_recipe_trains_what_its_page_shows():
    flags = ["--model", TINY, "--max_length", 1024, "--show", 1]
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]
    assert shown in longhaul("encode", "inputs/smollm2-tools.yaml", *flags).stdout


def test_prepare_stores_the_documented_format_once(tmp_path):
    first = longhaul("prepare", "inputs/tiny.yaml", "--cache_dir", tmp_path)
    second = longhaul("prepare", "inputs/tiny.yaml", "--cache_dir", tmp_path, ranks=2)
    assert "tokenizing" in first.stderr
    assert second.stderr.count("nothing is tokenized or packed") == 1
    assert first.stdout == second.stdout == ""

    (file,) = tmp_path.iterdir()
    with h5py.File(file) as cache:
        assert cache.attrs["format_version"] == 1
        assert cache["chat_template"][:].tobytes() == (TINY / "chat_template.jinja").read_bytes()
        tokens, labels, index = cache["tokens"][:].tolist(), cache["labels"][:].tolist(), cache["index"][:]
        ends = cache["document_lengths"][:].cumsum().tolist()
    stored = [(tokens[begin:end], labels[begin:end]) for begin, end in zip([0, *ends[:-1]], ends, strict=True)]
    assert sorted(stored) == sorted((sample["input_ids"], sample["labels"]) for sample in encode(TINY, HELPDESK))
    assert (index[1:, 0] - index[:-1, 0]).max() <= 256
    assert f"{len(index) - 1} rows of up to 256 tokens" in second.stderr


def test_bad_input_is_one_message_and_leaves_no_file(tmp_path):
    dataset = write_lines(tmp_path / "data.jsonl", [{"input_ids": [1, 2]}, {"input_ids": [1, 384]}])
    cache = tmp_path / "cache"
    said = longhaul("prepare", "inputs/tiny.yaml", "--dataset", dataset, "--cache_dir", cache, ranks=2, code=2).stderr
    assert said.count("data.jsonl:2: token id 384") == 1
    assert not list(cache.iterdir())


def test_a_signal_stops_prepare_and_leaves_no_rows(tmp_path):
    dataset = write_lines(tmp_path / "data.jsonl", [{"messages": chat("Hi", "Hello")}] * 50_000)
    slow = "{% for turn in range(50000) %}{% endfor %}" + (TINY / "chat_template.jinja").read_text()
    cache = tmp_path / "cache"
    command = ["longhaul", "prepare", "--model", TINY, "--dataset", dataset, "--chat_template", slow]
    with subprocess.Popen([*command, "--cache_dir", cache], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("tokenizing" in line for line in process.stderr)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 75
        finally:
            process.kill()
    assert not list(cache.glob("*rows-*"))  # the note of the data's digest may stay
