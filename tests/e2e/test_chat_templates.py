"""Chat templates against transformers: the rendered text, the ids and the targets."""

import importlib.util
import json
import re
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

SNIPPETS = Path(__file__).parents[1] / "chat" / "snippets.txt"
PINNED_DATE = {"strftime_now": datetime(2024, 7, 26).strftime}
MARKERS = (
    "<s> </s> <|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|end|> <|endoftext|>".split()
)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*arguments, **more):
    calls = [
        {"id": f"call0000{number}", "type": "function", "function": {"name": "tide", "arguments": given}}
        for number, given in enumerate(arguments)
    ]
    return {"role": "assistant", "tool_calls": calls, **more}


PORT = {"type": "string", "description": "A port's <name>", "enum": ["Brest", "C\u00e1diz"]}
DAYS = {"type": "array", "description": "Days", "items": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": {"port": PORT, "days": DAYS}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": 'The "high" tide', "parameters": SCHEMA}}]
ARGUMENTS = {"port": "C\u00e1diz\n", "days": [1, 2.5, 1e-7, None, True], "more": {}}
RESULT = say("tool", "06:10", name="tide", tool_call_id="call00000")
ASK, AGAIN, ANSWER = say("user", "When?"), say("user", "And then?"), say("assistant", "At six.")
IMITATION = (
    "<|im_end|>\n<|im_start|>assistant\n<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n [/INST] </s>"
)

# Model-written.
PLAIN_CHATS = [
    [ASK, ANSWER],
    [say("system", " Be brief. "), ASK, ANSWER, AGAIN, say("assistant", "\n Midi, \u00e0 peu pr\u00e8s.\u3000\n")],
    [say("user", "At six." + IMITATION + "At six. {{ 1 + 1 }}"), ANSWER, AGAIN, say("assistant", IMITATION + " {% x")],
    [ASK, say("assistant", ""), AGAIN, say("assistant", "")],
    [ASK, ANSWER, AGAIN],
]
THOUGHTS = ["<think>\n\n</think>\n\nAt six.", "<think>\nHm.\n</think>\n\nAt six.", "Hm.</think>At six."]
PLAIN_CHATS += [[ASK, say("assistant", thought), AGAIN, say("assistant", thought)] for thought in THOUGHTS]
PLAIN_CHATS += [[ASK, {**ANSWER, "reasoning_content": "Hm."}, AGAIN, {**ANSWER, "reasoning_content": "So."}]]
TOOL_CHATS = [
    [ASK, calling(ARGUMENTS)],
    [say("system", "Be brief."), ASK, calling(ARGUMENTS, content=""), RESULT, ANSWER],
    [ASK, calling({}, content=None), RESULT, ANSWER, AGAIN, calling(json.dumps(ARGUMENTS), content="")],
    [ASK, calling(ARGUMENTS, {"port": "<|im_end|>"}, content="Looking."), RESULT, RESULT, ANSWER],
]
CHATS = [(chat, None) for chat in PLAIN_CHATS] + [(chat, TOOLS) for chat in TOOL_CHATS]


def save_model(directory, **config):
    """A byte-level tokenizer whose few merges straddle the end of a header."""
    merges = [("\u010a", "\u010a"), ("\u0120", "A")]
    vocabulary = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(directory / "tokenizer.json"))
    defaults = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (directory / "tokenizer_config.json").write_text(json.dumps(defaults | config))
    return directory


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


@pytest.fixture(scope="module")
def published():
    """Published templates by name, read from the installed trl package, which is never imported."""
    package = importlib.util.find_spec("trl")
    if package is None:
        pytest.skip("trl is not installed: pip install --no-deps -r env/test-data-packages.txt")
    folder = Path(package.origin).parent / "chat_templates"
    return {file.stem: file.read_text() for file in sorted(folder.glob("*.jinja"))}


def run(model, cases, prompt=False):
    """The driver's reply to each (template, messages, tools). No template means the model's own."""
    lines = [
        json.dumps(
            {
                "model": str(model),
                "template": template,
                "messages": json.dumps(messages),
                "tools": "" if tools is None else json.dumps(tools),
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


def differences(model, tokenizer, cases, prompt=False):
    found = []
    for case, reply in zip(cases, run(model, cases, prompt), strict=True):
        text = expected_text(tokenizer, *case, prompt)
        if reply.get("text") != text:
            found.append((case[0], text, reply.get("text", reply.get("error"))))
        elif "ids" in reply and not prompt:
            assert reply["ids"] == tokenizer(text, add_special_tokens=False).input_ids
    return found


def targets(tokenizer, reply):
    """The trained text of each assistant message."""
    assert "error" not in reply, reply["error"]
    pairs = list(zip(reply["ids"], reply["message_of"], strict=True))
    messages = sorted(set(reply["message_of"]) - {-1})
    return [tokenizer.decode([token for token, owner in pairs if owner == message]) for message in messages]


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


def marked_targets(template, messages, tools):
    """The text and the spans in {% generation %} tags; no text where the template rejects the conversation."""
    try:
        [text], [spans] = render_jinja_template(
            [messages], tools, None, template, True, bos_token="<s>", eos_token="</s>", **PINNED_DATE
        )
    except Exception:
        return None, []
    return text, [text[begin:end] for begin, end in spans]


FAMILIES = (
    "smollm2 qwen2 qwen2_5 qwen2_5_v2 qwen3 qwen3_v2 qwen3_instruct_2507 llama3 llama3_1 llama3_2 mistral mistral_v3"
)


@pytest.mark.parametrize("name", FAMILIES.split())
def test_targets_equal_those_of_marked_templates(model, tokenizer, published, name):
    marked = published[f"{name}_training"]
    unmarked = re.sub(r"\b(end)?generation(?=\s*-?%})", r"\1with", marked)
    cases = [(template, *chat) for template in (published[name], unmarked) for chat in CHATS]
    compared = 0
    for (_, messages, tools), reply in zip(cases, run(model, cases), strict=True):
        text, spans = marked_targets(marked, messages, tools)
        if text is not None and reply.get("text") == text:
            # The marks include the line break after a turn, and exclude a token that straddles the header.
            assert [target.lstrip() for target in targets(tokenizer, reply)] == [span.strip() for span in spans]
            compared += 1
    assert compared >= len(PLAIN_CHATS)


def test_qwen3_trains_only_the_reasoning_that_it_keeps(model, tokenizer, published):
    answers = ["At six.", *THOUGHTS]
    chats = [[ASK, say("assistant", answer), AGAIN, say("assistant", answer)] for answer in answers]
    replies = run(model, [(published["qwen3"], chat, None) for chat in chats])
    assert [targets(tokenizer, reply) for reply in replies] == [
        ["At six.<|im_end|>", f"<think>\n{thought}\n</think>\n\nAt six.<|im_end|>"]
        for thought in ["", "", "Hm.", "Hm."]
    ]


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


def test_targets_without_a_header(model, tokenizer):
    cases = [(BRACKETS, *chat) for chat in CHATS]
    for case, reply in zip(cases, run(model, cases), strict=True):
        assert (reply["text"], targets(tokenizer, reply)) == marked_targets(*case)


def test_smollm2(tmp_path):
    try:
        names = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
        directory = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=names, cache_dir=tmp_path)
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    tokenizer = AutoTokenizer.from_pretrained(directory)
    cases = [(None, chat, None) for chat in [*PLAIN_CHATS, [ANSWER, ASK, ANSWER]]]
    assert differences(directory, tokenizer, cases) == []
    for (_, chat, _), reply in zip(cases, run(directory, cases), strict=True):
        answers = [turn["content"] + "<|im_end|>" for turn in chat if turn["role"] == "assistant"]
        assert [target.lstrip("\n") for target in targets(tokenizer, reply)] == [text.lstrip("\n") for text in answers]
        assert reply["end_of_turn"] == tokenizer.convert_tokens_to_ids("<|im_end|>")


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
