"""From records in their various forms to ids and labels, through `encode`, against transformers."""

import json
import shutil

import h5py
import pytest
from chats import (
    AGAIN,
    ANSWER,
    ASK,
    PINNED_DATE,
    TOOLS,
    marked_spans,
    marked_template,
    published_templates,
    save_model,
    say,
    stripped,
    trained_spans,
)
from harness import ROOT, edit_config, longhaul
from tokenizers import Tokenizer, decoders, processors
from transformers import AutoTokenizer

TINY = ROOT / "inputs/tiny-model"
SYSTEM, RESULT = say("system", "Be brief."), say("tool", "06:10")
CALL = {"name": "tide", "arguments": {"port": "C\u00e1diz", "days": [1, 2.5]}}
CALLING = say("assistant", "", tool_calls=[{"type": "function", "function": CALL}])
OPENAI_CALL = {"type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
SHAREGPT = {"human": "When?", "function_call": json.dumps(CALL), "observation": "06:10", "gpt": "At six."}
EMPTY = "<think>\n\n</think>\n\n"  # which Qwen3's template adds
PAIR = {"history": [["When?", "At six."]], "system": "Be brief."}

# A record, and the messages and tools that transformers needs for it. Model-written.
FORMS = [
    ({"question": "When?", "answer": "At six."}, [ASK, ANSWER], None),
    ({"prompt": [SYSTEM, ASK], "completion": [ANSWER]}, [SYSTEM, ASK, ANSWER], None),
    (PAIR | {"instruction": "And then?", "output": "At six."}, [SYSTEM, ASK, ANSWER, AGAIN, ANSWER], None),
    (PAIR | {"query": "And then?", "response": "At six."}, [SYSTEM, ASK, ANSWER, AGAIN, ANSWER], None),
    ({"messages": [say("user", [{"type": "text", "text": "When?"}]), ANSWER]}, [ASK, ANSWER], None),
    ({"messages": [ASK, {"role": "assistant", "tool_calls": [OPENAI_CALL]}], "tools": TOOLS}, [ASK, CALLING], TOOLS),
    (
        {
            "conversations": [{"from": role, "value": text} for role, text in SHAREGPT.items()],
            "tools": json.dumps(TOOLS),
        },
        [ASK, CALLING, RESULT, ANSWER],
        TOOLS,
    ),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A base model whose tokenizer adds BOS, drops a text's first space, and pads with its end-of-turn token."""
    directory = save_model(tmp_path_factory.mktemp("model"), pad_token="<|eot_id|>")
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    bos = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[bos])
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 0)])
    tokenizer.save(str(directory / "tokenizer.json"))
    shutil.copy(TINY / "config.json", directory)
    edit_config(directory, max_position_embeddings=4096, pad_token_id=tokenizer.token_to_id("<|eot_id|>"))
    return directory


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


def run(command, model, folder, records, environment=None, **keys):
    dataset = folder / "data.jsonl"
    dataset.write_text("".join(json.dumps(record) + "\n" for record in records))
    return longhaul(command, {"model": model, "dataset": dataset, "strict": True} | keys, **environment or {})


def encode(*arguments, **keys):
    return [json.loads(line) for line in run("encode", *arguments, **keys).stdout.splitlines()]


def trained(tokenizer, sample):
    return tokenizer.decode([label for label in sample["labels"] if label != -100])


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "llama3_2", "mistral_medium_3_5"])
def test_every_form_has_the_ids_and_labels_of_transformers(model, tokenizer, tmp_path, name):
    stock, marked = published_templates()[name], marked_template(name)
    samples = encode(model, tmp_path, [record for record, _, _ in FORMS], chat_template=stock)
    for sample, (_, messages, tools) in zip(samples, FORMS, strict=True):
        text, spans = marked_spans(marked, messages, tools)
        assert text == tokenizer.apply_chat_template(
            messages, tools, chat_template=stock, tokenize=False, **PINNED_DATE
        )
        assert sample["input_ids"] == tokenizer(text, add_special_tokens=False).input_ids
        owners = [-1 if label == -100 else 0 for label in sample["labels"]]
        spans = [(begin + len(EMPTY) * text.startswith(EMPTY, begin), end) for begin, end in spans]
        assert trained_spans(tokenizer, text, owners) == [stripped(text, *span) for span in spans]


def test_llama_has_one_bos_a_pinned_date_and_a_trained_pad_token(model, tokenizer, tmp_path):
    template = published_templates()["llama3_2"]
    [sample] = encode(model, tmp_path, [{"messages": [ASK, ANSWER]}], {"TZ": "Etc/GMT+12"}, chat_template=template)
    text = tokenizer.decode(sample["input_ids"])
    assert (text.count("<s>"), text.index("<s>")) == (1, 0)
    assert "Today Date: 26 Jul 2024\n" in text
    assert trained(tokenizer, sample) == "At six." + tokenizer.pad_token


def test_a_records_samples_are_kept_or_dropped_together(model, tokenizer, tmp_path):
    thinking = ANSWER | {"reasoning_content": "Hm."}
    records = [{"messages": [ASK, thinking, AGAIN, last]} for last in (ANSWER, say("assistant", "Six. " * 100))]
    records += [{"messages": [ASK, ANSWER], "label": False}] * 3
    keys = {"chat_template": published_templates()["qwen3"], "max_length": 200, "strict": False}
    done = run("encode", model, tmp_path, records, max_dropped_share=0.2, **keys)
    assert "5 records read, 4 dropped, 0 cut; 2 samples kept" in done.stderr
    assert [trained(tokenizer, json.loads(line)) for line in done.stdout.splitlines()] == [
        "<think>\nHm.\n</think>\n\nAt six.<|im_end|>",
        "At six.<|im_end|>",
    ]


def test_the_key_gives_the_template_variables(model, tokenizer, tmp_path):
    keys = {"chat_template": published_templates()["glm4moe"], "chat_template_kwargs": {"enable_thinking": False}}
    records = [
        {"messages": [ASK, ANSWER]},
        {"messages": [ASK, ANSWER], "chat_template_kwargs": {"enable_thinking": True}},
    ]
    texts = [tokenizer.decode(sample["input_ids"]) for sample in encode(model, tmp_path, records, **keys)]
    assert ["/nothink" in text for text in texts] == [True, False]


@pytest.mark.parametrize(
    ("name", "end"), [("chatml", "<|im_end|>"), ("llama3", "<|eot_id|>"), ("plain", "</s>"), ("raw", "</s>")]
)
def test_transformers_renders_the_built_in_templates_the_same(model, tokenizer, tmp_path, name, end):
    messages = [SYSTEM, ASK, CALLING, RESULT, say("assistant", "Six.", reasoning_content="Hm.")]
    records = [{"messages": messages, "tools": TOOLS}]
    run("prepare", model, tmp_path, records, chat_template=name, cache_dir=tmp_path / "cache")
    with h5py.File(next((tmp_path / "cache").glob("*.h5"))) as cache:
        source, stops = cache["chat_template"][:].tobytes().decode(), cache["stop_tokens"][:].tolist()
        ids, labels = cache["tokens"][:].tolist(), cache["labels"][:].tolist()
    text = tokenizer.apply_chat_template(messages, TOOLS, chat_template=source, tokenize=False)
    assert ids == tokenizer(text, add_special_tokens=False).input_ids
    assert (text.count("<s>"), text.count("Be brief."), text.count(json.dumps(TOOLS[0], ensure_ascii=False))) == (
        1,
        1,
        1,
    )
    call = f"<tool_call>\n{json.dumps(CALL, ensure_ascii=False)}\n</tool_call>"
    assert trained(tokenizer, {"labels": labels}) == f"{call}{end}<think>\nHm.\n</think>\n\nSix.{end}"
    assert stops == [tokenizer.convert_tokens_to_ids(end)]


def test_a_template_comes_from_a_fetched_model(model, tokenizer, tmp_path):
    repository = tmp_path / "hub/models--owner--instruct"
    shutil.copytree(TINY, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    hub = {"HF_HUB_CACHE": str(tmp_path / "hub")}
    [sample] = encode(model, tmp_path, [{"messages": [ASK, ANSWER]}], hub, chat_template="owner/instruct")
    assert trained(tokenizer, sample) == "At six.<|im_end|>"


def test_weights_are_shown_and_stored(model, tmp_path):
    records = [{"messages": [ASK, ANSWER | {"loss_scale": 0.5}, AGAIN, ANSWER | {"loss": False}, AGAIN, ANSWER]}]
    keys = {"chat_template": published_templates()["mistral"]}
    shown = run("encode", model, tmp_path, records, show=1, **keys).stdout.splitlines()[1]
    assert shown == (
        "<s> [INST] When? [/INST]\u27e6 At six.</s>\u27e7\u00d70.5 [INST] And then? [/INST] At six.</s>"
        " [INST] And then? [/INST]\u27e6 At six.</s>\u27e7"
    )
    [sample] = encode(model, tmp_path, records, **keys)
    pairs = zip(sample["labels"], sample["loss_scale"], strict=True)
    assert [weight for label, weight in pairs if label != -100] == [0.5] * 8 + [1] * 8
    run("prepare", model, tmp_path, records, cache_dir=tmp_path / "cache", **keys)
    with h5py.File(next((tmp_path / "cache").glob("*.h5"))) as cache:
        assert cache["weights"][:].tolist() == sample["loss_scale"]


def test_remarks_are_counted_and_media_stop_the_run(tmp_path):
    records = [{"instruction": "Sum up.", "response": ["Six.", "Seven."]}] * 2
    said = run("encode", TINY, tmp_path, records).stderr
    assert "2 records kept: its answer is a list" in said
    assert "data.jsonl:2: " in said
    records.append({"messages": [say("user", [{"type": "image_url", "image_url": {"url": "a.png"}}]), ANSWER]})
    said = run("encode", TINY, tmp_path, records, {"code": 2}, strict=False).stderr
    assert "data.jsonl:3: content of type image_url is not supported" in said
