"""Finds the training commands in ms-swift's example scripts. No script is run."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import yaml  # type: ignore[import-untyped]

COMMAND = re.compile(r"\b(?:(swift|megatron) |swift/cli/)(sft|pt|rlhf)(?:\.py)?(?=\s|$)")
CLUSTER = 2, 8  # nodes and their GPUs, for a script that leaves those to its cluster


@dataclass
class Command:
    program: str  # swift or megatron
    verb: str  # sft, pt or rlhf
    keys: dict[str, list[str]]
    nodes: int
    gpus_per_node: int

    def value(self, key: str, default: str = "") -> str:
        return " ".join(self.keys.get(key, [])) or default


def arithmetic(expression: str) -> str:
    """Of `$(expr 16 / 2 / 2)`."""
    first, *rest = expression.split()
    value = int(first)
    for operator, operand in zip(rest[::2], rest[1::2], strict=True):
        value = value // int(operand) if operator == "/" else value * int(operand)
    return str(value)


def expanded(line: str, variables: dict[str, str]) -> str:
    line = re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], found[0]), line)
    return re.sub(r"\$\(expr ([\d /*]+)\)", lambda found: arithmetic(found[1]), line)


def words_of(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(item) for item in value]
    return [yaml.safe_dump(value, default_flow_style=True).strip() if isinstance(value, dict) else str(value)]


def keys_of(words: list[str], folders: list[Path]) -> dict[str, list[str]]:
    """A YAML file's keys, and over them the flags."""
    keys: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if word in ("&", "&&", "|", ";", ">", "2>&1"):
            break
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            values = keys[name] = [value] if has_value else []
        elif word.endswith(".yaml"):
            names = (word, Path(word).name)
            file = next(folder / name for folder in folders for name in names if (folder / name).exists())
            keys = {key: words_of(value) for key, value in yaml.safe_load(file.read_text()).items()} | keys
            keys.pop("config", None)
        else:
            values.append(word)
    return keys


def count(pattern: str, text: str) -> int | None:
    found = re.search(pattern + r"[= ]['\"]?(\d+)", text, re.IGNORECASE)
    return int(found[1]) if found else None


def commands_in(script: Path, checkout: Path) -> list[Command]:
    text = re.sub(r"(?m)^\s*#.*\n", "", script.read_text())
    variables: dict[str, str] = {}
    commands = []
    for written in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        line = expanded(written, variables)
        if assigned := re.fullmatch(r"(?:export )?(\w+)=(\"[^\"]*\"|'[^']*'|\S+)\s*(#.*)?", line):
            variables[assigned[1]] = assigned[2].strip("'\"")
        elif found := COMMAND.search(line):
            setup = line[: found.start()] + "".join(f" {name}={value}" for name, value in variables.items())
            keys = keys_of(shlex.split(line[found.end() :], comments=True), [checkout, script.parent])
            nodes, gpus = CLUSTER if re.search(r"nnodes=\$", setup, re.IGNORECASE) else (1, 1)
            gpus = count("nproc_per_node", setup) or count("num_processes", setup) or gpus
            commands.append(Command(found[1] or "swift", found[2], keys, count("nnodes", setup) or nodes, gpus))
    return commands
