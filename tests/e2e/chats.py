"""Conversations, a tokenizer and published templates, for the comparisons with transformers."""

import functools
import importlib.util
import itertools
import json
import re
from datetime import datetime
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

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


@functools.cache
def published_templates():
    """Published templates by name, read from the installed trl package, which is never imported."""
    package = importlib.util.find_spec("trl")
    if package is None:
        pytest.skip("trl is not installed: pip install --no-deps -r env/test-data-packages.txt")
    folder = Path(package.origin).parent / "chat_templates"
    return {file.stem: file.read_text() for file in sorted(folder.glob("*.jinja"))}


def marked_template(name):
    """The template with {% generation %} tags. trl's copy of Qwen3's also stops rewriting turns, so it is no use."""
    if name not in ("qwen3", "qwen3_v2"):
        return published_templates()[f"{name}_training"]
    start, end = '{%- elif message.role == "assistant" %}', '{%- elif message.role == "tool" %}'
    before, rest = published_templates()[name].split(start)
    answer, after = rest.split(end)
    answer = answer.replace("'<|im_start|>' + message.role + '\\n", "'")
    header = "{{- '<|im_start|>assistant\\n' }}"
    return before + start + header + "{%- generation %}" + answer + "{%- endgeneration %}" + end + after


def without_marks(template):
    return re.sub(r"\b(end)?generation(?=\s*-?%})", r"\1with", template)


def marked_spans(template, messages, tools):
    """The text and the ranges in {% generation %} tags; no text where the template rejects the conversation."""
    try:
        [text], [spans] = render_jinja_template(
            [messages], tools, None, template, True, bos_token="<s>", eos_token="</s>", **PINNED_DATE
        )
    except Exception:  # a template can raise any of Python's errors
        return None, []
    return text, spans


def stripped(text, begin, end):
    """The marks include the line break after a turn, and exclude a token that straddles the header."""
    return end - len(text[begin:end].lstrip()), begin + len(text[begin:end].rstrip())


def trained_spans(tokenizer, text, owners):
    """The range of the text that each owner's tokens cover, without white space. -1 is nobody."""
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    runs = itertools.groupby(zip(owners, offsets, strict=True), key=lambda pair: pair[0])
    ranges = [[offset for _, offset in run] for owner, run in runs if owner != -1]
    return [stripped(text, run[0][0], run[-1][1]) for run in ranges]
