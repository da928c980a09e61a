"""What a template makes of plain, tool, parallel-call and reasoning chats, judged by the words that come out."""

import json
import re
import subprocess

from chats import save_model, say
from tokenizers import Tokenizer


def tool(name):
    schema = {
        "type": "object",
        "properties": {"port": {"type": "string", "description": "Where"}},
        "required": ["port"],
    }
    return {"type": "function", "function": {"name": name, "description": f"Knows_{name}", "parameters": schema}}


def calls(*ports, content="", **more):
    made = [{"name": name, "arguments": {"port": port}} for name, port in zip(("tide", "wind"), ports, strict=False)]
    return say("assistant", content, tool_calls=[{"type": "function", "function": call} for call in made], **more)


def ask(number):
    return say("user", f"Given_q{number}")


def result(number):
    return say("tool", f"Given_r{number}")


def answer(number, thought=""):
    return say("assistant", f"{thought}Own_a{number}")


def reasoned(number):
    return answer(number) | {"reasoning_content": f"Own_t{number}"}


def tagged(number):
    return answer(number, f"<think>\nOwn_t{number}\n</think>\n\n")


TOOLS = {"tools": [tool("tide"), tool("wind")]}
# The model is to write each word that starts with Own_, and to be shown each that starts with Given_ or Knows_.
RECORDS = {
    "plain": {"messages": [ask(1), answer(1), ask(2), answer(2)]},
    "system": {"messages": [say("system", "Given_s1"), ask(1), answer(1), ask(2), answer(2)]},
    "tool": TOOLS | {"messages": [ask(1), calls("Own_c1"), result(1), answer(1), ask(2), calls("Own_c2")]},
    "parallel": TOOLS | {"messages": [ask(1), calls("Own_c1", "Own_c2"), result(1), result(2), answer(1)]},
    "text and call": TOOLS | {"messages": [ask(1), calls("Own_c1", content="Own_a0"), result(1), answer(1)]},
    "reasoning": {"messages": [ask(1), reasoned(1), ask(2), reasoned(2)]},
    "tagged reasoning": {"messages": [ask(1), tagged(1), ask(2), tagged(2)]},
    "reasoned call": TOOLS | {"messages": [ask(1), calls("Own_c1", reasoning="Own_t0"), result(1), reasoned(1)]},
}
SPECIAL = r"<[^\s<>'\"]*[|\uff5c][^\s<>'\"]*>|<\w+_of_\w+>|<SPECIAL_\d+>|<seed:[be]os>|\[/?[A-Z_]{4,}\]|\[e~\[|\]~b\]"
PLAIN_MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "</assistant>"]


def save_model_for(directory, templates):
    """A tokenizer with the markers of all the templates, which it returns."""
    file = str(save_model(directory) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.add_special_tokens(sorted({marker for source in templates for marker in re.findall(SPECIAL, source)}))
    tokenizer.add_tokens(PLAIN_MARKERS)
    tokenizer.save(file)
    return tuple(token.content for token in tokenizer.get_added_tokens_decoder().values())


def encode_all(model, templates, records):
    """For each template and record, a list of samples, each of (text, is trained); or the reason for dropping it."""
    lines = [json.dumps({"model": str(model), "template": source, "records": records}) for source in templates]
    done = subprocess.run(["chat_driver"], input="\n".join(lines).encode(), stdout=subprocess.PIPE, check=True)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    return [[reply["error"]] * len(records) if "error" in reply else reply["records"] for reply in replies]


def targets_of(samples):
    return [text for sample in samples for text, is_trained in sample if is_trained]


def fault_of(record, samples, markers):
    words = re.findall(r"(?:Own|Given)_\w\d|Knows_\w+", json.dumps(record))
    targets = "\0".join(targets_of(samples))
    for word in words:
        if targets.count(word) != word.startswith("Own"):
            return f"{word} is trained {targets.count(word)} times"
    for sample in samples:
        before = ""
        for text, is_trained in sample:
            for word in re.findall(r"Own_\w\d", text) if is_trained else []:
                if any(not given.startswith("Own") and given not in before for given in words[: words.index(word)]):
                    return f"{word} is trained without all that precedes it"
            if is_trained and not text.endswith(markers):
                return f"{text!r} ends with no token"
            before += text
    return None
