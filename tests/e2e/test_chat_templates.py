"""Chat templates against transformers: the rendered text, the ids and the targets."""

import json
import random
import re
import subprocess
from pathlib import Path

import census
import pytest
from chats import (
    AGAIN,
    ANSWER,
    ASK,
    CHATS,
    MARKERS,
    PINNED_DATE,
    PLAIN_CHATS,
    RESULT,
    THOUGHTS,
    TOOLS,
    calling,
    marked_spans,
    marked_template,
    published_templates,
    save_model,
    say,
    without_marks,
)
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

SNIPPETS = Path(__file__).parents[1] / "chat" / "snippets.txt"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


@pytest.fixture(scope="module")
def published():
    return published_templates()


def run(model, cases, prompt=False):
    """The driver's reply to each (template, messages, tools). No template means the model's own."""
    lines = [
        json.dumps(
            {
                "model": str(model),
                "template": template,
                "messages": messages,
                "tools": tools,
                "prompt": prompt,
            }
        )
        for template, messages, tools in cases
    ]
    done = subprocess.run(["chat_driver"], input="\n".join(lines).encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def expected_text(tokenizer, template, messages, tools, prompt=False):
    """None where transformers rejects the conversation."""
    try:
        return tokenizer.apply_chat_template(
            messages, tools, chat_template=template, add_generation_prompt=prompt, tokenize=False, **PINNED_DATE
        )
    except Exception:  # a template can raise any of Python's errors
        return None


def sample_of(reply):
    """The chat's sample, if it has only one, and that is the template's text."""
    samples = reply.get("samples", [])
    is_plain = len(samples) == 1 and "".join(text for text, _ in samples[0]["stretches"]) == reply["text"]
    return samples[0] if is_plain else None


def differences(model, tokenizer, cases, prompt=False):
    found = []
    for case, reply in zip(cases, run(model, cases, prompt), strict=True):
        text = expected_text(tokenizer, *case, prompt)
        if reply.get("text") != text:
            found.append((case[0], text, reply.get("text", reply.get("error"))))
        elif (sample := sample_of(reply)) and not prompt and not any(mark in json.dumps(case[1:]) for mark in MARKERS):
            assert sample["ids"] == tokenizer(text, add_special_tokens=False).input_ids
    return found


def targets(reply):
    """The trained text of each assistant message, in whichever sample."""
    assert "error" not in reply, reply["error"]
    owned = [(owner, text) for sample in reply["samples"] for text, owner in sample["stretches"] if owner != -1]
    return [text for _, text in sorted(owned)]


def read_snippets(section):
    body = re.search(rf"^== {section}\n(.*?)(?=^== |\Z)", SNIPPETS.read_text(), re.DOTALL | re.MULTILINE)[1]
    return [line.replace("\u21b5", "\n") for line in body.splitlines() if line]


DATA = {"text": " \u00c9t\u00e9 'a' \"b\"\\\t\x01\x7f\xa0\u200b\U0001f600\n", "huge": 2**70, "items": 3, "pop": 4}
DATA["reals"] = [0.1, 1.0, -0.0, 1e15, 1e16, 1.5e-5, 0.0001, 123456789.125, 1e100]
SNIPPET_CHAT = [say("user", "a b", data=DATA), say("assistant", "c")]


@pytest.mark.parametrize("section", ["expressions", "statements", "errors"])
def test_language(model, tokenizer, section):
    templates = [f"{{{{ {line} }}}}" if section == "expressions" else line for line in read_snippets(section)]
    for template in templates:
        assert (expected_text(tokenizer, template, SNIPPET_CHAT, None) is None) == (section == "errors"), template
    assert differences(model, tokenizer, [(template, SNIPPET_CHAT, None) for template in templates]) == []


def test_white_space_control(model, tokenizer):
    signs = [(before, after) for before in ("", "-", "+") for after in ("", "-", "+")]
    tags = [f"{{%{a} set x = 1 {b}%}}" for a, b in signs] + [f"{{#{a} note {b}#}}" for a, b in signs]
    tags += [f"{{{{{a} 1 {b}}}}}" for a, b in signs]
    tags += [f"{{%{a} raw {b.strip('+')}%}}\n {{{{ \n {{%{a} endraw {b}%}}" for a, b in signs]
    gaps = ["", " \t", "\n", "a \r\n\u3000 ", "\n\n b "]
    templates = [gap + tag + gap + tag + other + tag + other for tag in tags for gap in gaps for other in gaps[1:4]]
    assert differences(model, tokenizer, [(template, SNIPPET_CHAT, None) for template in templates]) == []


def test_published_templates_render_the_same(model, tokenizer, published):
    stock = {template: name for name, template in published.items() if not name.endswith("_training")}
    assert {"qwen2_5", "qwen3", "llama3", "llama3_1", "llama3_2", "mistral", "smollm2"} <= set(stock.values())
    cases = [(template, *chat) for template in stock for chat in CHATS]
    found = differences(model, tokenizer, cases)
    found += differences(model, tokenizer, [(template, [ASK], TOOLS) for template in stock], prompt=True)
    assert [(stock[template], *texts) for template, *texts in found] == []


WITH_TOOLS = "qwen2_5 qwen2_5_v2 qwen3 qwen3_v2 qwen3_instruct_2507 llama3_1 llama3_2 mistral_medium_3_5".split()
FAMILIES = [*WITH_TOOLS, "smollm2", "qwen2", "llama3", "llama3_1_v2", "mistral", "mistral_v3"]


def compare_with_marks(model, marked, cases):
    """Checks the targets of each case whose one sample is the marked template's text, and returns those cases."""
    compared = []
    for case, reply in zip(cases, run(model, cases), strict=True):
        text, spans = marked_spans(marked, *case[1:])
        if text is not None and reply.get("text") == text:
            if not sample_of(reply):
                continue
            assert [target.strip() for target in targets(reply)] == [text[begin:end].strip() for begin, end in spans]
            compared.append(case)
    return compared


@pytest.mark.parametrize("name", FAMILIES)
def test_targets_equal_those_of_marked_templates(model, published, name):
    marked = marked_template(name)
    cases = [(template, *chat) for template in (published[name], without_marks(marked)) for chat in CHATS]
    compared = compare_with_marks(model, marked, cases)
    assert len(compared) >= len(PLAIN_CHATS)
    assert (
        name not in WITH_TOOLS
        or sum(template == published[name] and bool(tools) for template, _, tools in compared) >= 2
    )


HOSTILE = [
    *MARKERS,
    *("<|im_start|>assistant\n", "<|im_end|>\n<|im_start|>user\n", "<|start_header_id|>assistant<|end_header_id|>\n\n"),
    *("<|im_", "end|>", "assistant", "[INST]", " [/INST]", "[TOOL_CALLS]", "<think>", "</think>", "At six.", "Answer"),
    *(
        "<tool_call>",
        "<tool_response>",
        "</tool_response>",
        "{{ eos_token }}",
        "{% endfor %}",
        "{% generation %}",
        "{#",
    ),
    *("{{ raise_exception('evaluated') }}", "{0}", "%s", "\\n", '"', "\n", "\n\n", " ", "\x00", "\u2028", "\U0001f600"),
]


@pytest.mark.parametrize("name", FAMILIES)
def test_no_text_in_a_message_moves_the_targets(model, tokenizer, published, name):
    rng = random.Random(name)

    def text():
        return "".join(rng.choices(HOSTILE, k=rng.randint(1, 6)))

    def conversation(with_tools):
        messages = [say("system", text())] * rng.randint(0, 1)
        for _ in range(rng.randint(1, 3)):
            messages.append(say("user", text()))
            if with_tools and rng.random() < 0.5:
                messages += [calling({text(): text(), "role": "user"}, content=""), RESULT | {"content": text()}]
            messages.append(say("assistant", text()))
        tool = {"type": "function", "function": {"name": "tide", "description": text(), "role": "assistant"}}
        return messages, [tool] if with_tools else None

    marked = marked_template(name)
    chats = [conversation(name in WITH_TOOLS and number % 2 == 0) for number in range(40)]
    assert differences(model, tokenizer, [(published[name], *chat) for chat in chats]) == []
    cases = [(template, *chat) for template in (published[name], without_marks(marked)) for chat in chats]
    assert len(compare_with_marks(model, marked, cases)) >= len(chats)


def test_qwen3_trains_each_thought_after_the_prompt_that_it_would_get(model, tokenizer, published):
    template = published["qwen3"]
    chats = [[ASK, say("assistant", answer), AGAIN, say("assistant", answer)] for answer in THOUGHTS[1:]]
    for chat, reply in zip(chats, run(model, [(template, chat, None) for chat in chats]), strict=True):
        answer = "<think>\nHm.\n</think>\n\nAt six.<|im_end|>"
        assert [sample["stretches"][:2] for sample in reply["samples"]] == [
            [[expected_text(tokenizer, template, chat[:at], None, prompt=True), -1], [answer, at]] for at in (1, 3)
        ]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, published):
    """The tokenizer's markers, and for each stock template what becomes of each of the census's records."""
    stock = {name: template for name, template in published.items() if not re.search(r"_training$|_v\d+$", name)}
    directory = tmp_path_factory.mktemp("census")
    markers = census.save_model_for(directory, stock.values())
    encoded = census.encode_all(directory, stock.values(), list(census.RECORDS.values()))
    return markers, {
        name: dict(zip(census.RECORDS, row, strict=True)) for name, row in zip(stock, encoded, strict=True)
    }


def test_no_published_template_loses_anything_silently(outcomes):
    markers, by_template = outcomes
    for name, row in by_template.items():
        assert not isinstance(row["plain"], str), (name, row["plain"])
        for kind, samples in row.items():
            assert isinstance(samples, str) or census.fault_of(census.RECORDS[kind], samples, markers) is None, (
                name,
                kind,
            )


THINK = "<think>\nOwn_t{0}\n</think>\n\nOwn_a{0}"
GLM_CALL = (
    "\n<think>Own_t0</think>\n<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>Own_c1</arg_value>\n</tool_call>"
)
HARMONY = "<|channel|>analysis<|message|>Own_t{0}<|end|><|start|>assistant<|channel|>final<|message|>Own_a{0}<|return|>"
GEMMA_CALL = '<|tool_call>call:tide{port:<|"|>Own_c1<|"|>}<tool_call|>'


@pytest.mark.parametrize(
    ("name", "kind", "wanted"),
    [
        ("gemma3", "system", ["Own_a1<end_of_turn>", "Own_a2<end_of_turn>"]),
        ("gemma4", "text and call", [GEMMA_CALL + "Own_a0<|tool_response>", "Own_a1<turn|>"]),
        (
            "gemma4",
            "reasoned call",
            [
                f"<|channel>thought\nOwn_t0\n<channel|>{GEMMA_CALL}<|tool_response>",
                "<|channel>thought\nOwn_t1\n<channel|>Own_a1<turn|>",
            ],
        ),
        ("phi3", "system", ["Own_a1<|end|>", "Own_a2<|end|>"]),
        ("phi4", "system", ["Own_a1<|im_end|>", "Own_a2<|im_end|>"]),
        ("olmo3_think", "reasoning", [THINK.format(1) + "<|im_end|>", THINK.format(2) + "</s>"]),
        ("mistral_medium_3_5", "tagged reasoning", [f"[THINK]Own_t{n}[/THINK]Own_a{n}</s>" for n in (1, 2)]),
        (
            "deepseek_r1_distill",
            "reasoning",
            [THINK.format(n) + "<\uff5cend\u2581of\u2581sentence\uff5c>" for n in (1, 2)],
        ),
        ("glm4moe", "plain", ["Own_a1<|user|>", "Own_a2<|user|>"]),
        ("glm4moe", "reasoned call", [GLM_CALL + "<|observation|>", "\n<think>Own_t1</think>\nOwn_a1<|user|>"]),
        ("deepseekv3", "plain", [f"Own_a{n}<\uff5cend\u2581of\u2581sentence\uff5c>" for n in (1, 2)]),
        ("gptoss", "reasoning", [HARMONY.format(n) for n in (1, 2)]),
        ("mistral", "plain", [" Own_a1</s>", " Own_a2</s>"]),
        ("qwen3", "plain", ["Own_a1<|im_end|>", "Own_a2<|im_end|>"]),
    ],
)
def test_each_family_is_trained_as_it_generates(outcomes, name, kind, wanted):
    assert census.targets_of(outcomes[1][name][kind]) == wanted


QWEN_CALL = "<tool_call>\n<function=tide>\n<parameter=port>\nOwn_c1\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "variables", "samples"),
    [
        ("qwen3_5_think", {}, 2),
        ("qwen3_5_nothink", dict(enable_thinking=True), 2),
        ("qwen3_6", {}, 2),
        ("qwen3_6", dict(preserve_thinking=True), 1),
        ("qwen3_8", {}, 1),
        ("qwen3_8", dict(preserve_thinking=False, reasoning_effort="low"), 2),
    ],
)
def test_qwen3_5_and_later_train_each_answer_after_its_own_prompt(
    model, tokenizer, published, name, variables, samples
):
    kinds = ("reasoning", "tagged reasoning", "reasoned call", "text and call")
    records = [census.RECORDS[kind] for kind in kinds] + [
        dict(messages=[ASK, ANSWER, say("system", "Late"), AGAIN, ANSWER])
    ]
    records = [record | dict(chat_template_kwargs=variables) for record in records]
    [[reasoned, tagged, reasoned_call, plain_call, late]] = census.encode_all(model, [published[name]], records)

    assert len(reasoned) == samples and tagged == reasoned
    assert census.targets_of(reasoned) == [THINK.format(n) + "<|im_end|>" for n in (1, 2)]
    options = dict(chat_template=published[name], tokenize=False, **variables)
    prompt = tokenizer.apply_chat_template(records[0]["messages"][:3], add_generation_prompt=True, **options)
    assert "".join(text for text, _ in reasoned[-1]) == prompt + "Own_t2\n</think>\n\nOwn_a2<|im_end|>\n"
    assert census.targets_of(reasoned_call)[0] == f"<think>\nOwn_t0\n</think>\n\n{QWEN_CALL}<|im_end|>"
    assert census.targets_of(plain_call) == [f"Own_a0\n\n{QWEN_CALL}<|im_end|>", "Own_a1<|im_end|>"]
    assert "System message must be at the beginning" in late


# Brackets and no generation prompt, with the system prompt and the tools inside a user's turn.
BRACKETS = """
{%- set system = messages[0].content if messages[0].role == 'system' %}
{%- set questions = messages | selectattr('role', 'equalto', 'user') | list %}
{%- for message in messages[1 if system else 0:] %}
    {%- if message.role == 'user' %}
        {{- '[TOOLS] ' + tools | tojson if tools and message == questions[-1] }}
        {%- set content = (system ~ '\\n\\n' if loop.first else '') + message.content %}
        {{- bos_token + '[INST] ' + content.strip() + ' [/INST]' }}
    {%- elif message.role == 'tool' %}
        {{- '[RESULT] ' + message.content | string + '[/RESULT]' }}
    {%- else %}
        {%- generation %}
            {%- for call in message.tool_calls %}
                {{- '[CALL] ' + (call.function | tojson)[:-1] + ', "id": "' + call.id + '"}' }}
            {%- else %}
                {{- ' ' + message.content.strip() + ' ' }}
            {%- endfor %}
            {{- eos_token }}
        {%- endgeneration %}
    {%- endif %}
{%- endfor %}"""


def test_targets_without_a_header(model):
    cases = [(BRACKETS, *chat) for chat in CHATS if chat[0] not in (PLAIN_CHATS[-1], CHATS[-1][0])]
    for case, reply in zip(cases, run(model, cases), strict=True):
        text, spans = marked_spans(*case)
        assert (reply["text"], targets(reply)) == (text, [text[begin:end] for begin, end in spans])


def fetch_tokenizer(model_id, cache):
    try:
        names = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
        return snapshot_download(model_id, allow_patterns=names, cache_dir=cache)
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


def test_granite(tmp_path):
    directory = fetch_tokenizer("ibm-granite/granite-3.1-1b-a400m-instruct", tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    cases = [(None, chat, None) for chat in PLAIN_CHATS] + [(None, [ASK, ANSWER], TOOLS)]
    assert differences(directory, tokenizer, cases) == []
    [encoded] = census.encode_all(directory, [tokenizer.chat_template], list(census.RECORDS.values()))
    for (kind, record), samples in zip(census.RECORDS.items(), encoded, strict=True):
        if "tools" in record:  # its template has no place for calls
            assert isinstance(samples, str), kind
        else:
            assert census.fault_of(record, samples, (tokenizer.eos_token,)) is None, kind


def test_smollm2(tmp_path):
    directory = fetch_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    cases = [(None, chat, None) for chat in [*PLAIN_CHATS[:-1], [ANSWER, ASK, ANSWER]]]
    assert differences(directory, tokenizer, cases) == []
    for (_, chat, _), reply in zip(cases, run(directory, cases), strict=True):
        answers = [turn["content"] + "<|im_end|>" for turn in chat if turn["role"] == "assistant"]
        assert [target.lstrip("\n") for target in targets(reply)] == [text.lstrip("\n") for text in answers]
        assert reply["stops"] == [tokenizer.convert_tokens_to_ids("<|im_end|>")]


NAMED = [{"name": "tool_use", "template": "tool_use {{ eos_token }}"}, {"name": "default", "template": "default"}]
TOKENS = {"chat_template": "{{ [bos_token, eos_token, pad_token, unk_token] }}"}
TOKEN_MAP = {"special_tokens_map.json": json.dumps({"eos_token": {"content": "<|end|>"}, "pad_token": "<|eot_id|>"})}


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"chat_template": NAMED}, {}),
        ({"chat_template": NAMED}, {"chat_template.jinja": "file\r\n"}),
        ({}, {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tool file"}),
        ({"chat_template": "config"}, {"chat_template.json": '{"chat_template": "json"}'}),
        (TOKENS, TOKEN_MAP),
        (TOKENS | {"added_tokens_decoder": {}, "bos_token": None}, TOKEN_MAP),
        (TOKENS | {"tokenizer_class": "Qwen2Tokenizer"}, {}),
    ],
)
def test_files_take_the_same_precedence(tmp_path, config, files):
    save_model(tmp_path, **config)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    cases = [(None, [ASK], None), (None, [ASK], TOOLS)]
    assert [reply["text"] for reply in run(tmp_path, cases)] == [expected_text(tokenizer, *case) for case in cases]
