"""What the trainers are compared on: a model, its data, and the FLOPs that this takes."""

import json
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from common import SHAPES, Json, flags, output_of
from peers import PEER_LOOP, peer_python

SYSTEM = "You are a helpful assistant."
CHATS_A_STEP = 16  # the default of both trainers


@dataclass(frozen=True)
class Model:
    directory: Path
    config: Json

    def flops(self, tokens: int, targets: int, lora: bool) -> float:
        """Of one document, forward and backward. Recomputation and adapters do not count."""
        hidden, heads, layers = (
            self.config[key] for key in ("hidden_size", "num_attention_heads", "num_hidden_layers")
        )
        head_size = self.config.get("head_dim") or hidden // heads
        projections = 2 * head_size * (heads + self.config.get("num_key_value_heads", heads))
        projections += heads * head_size * self.config["model_type"].startswith("qwen3_5")  # the gate
        sliding, recurrent = map(self.config.get("layer_types", []).count, ("sliding_attention", "linear_attention"))
        weights = hidden * ((layers - recurrent) * projections + layers * self.mlp_rows())
        if recurrent:
            weights += recurrent * self.delta_net_products()
        products = tokens * weights + targets * hidden * self.config["vocab_size"]
        pairs = (layers - sliding - recurrent) * tokens**2 / 2
        if sliding:
            pairs += sliding * tokens * min(tokens / 2, self.config["sliding_window"])
        return float((4 if lora else 6) * products + 12 * heads * head_size * pairs)

    def mlp_rows(self) -> int:
        """That a token passes through in one layer. Of mixtures of experts, only qwen3_moe's are known."""
        if self.config["model_type"] != "qwen3_moe":
            return int(3 * self.config["intermediate_size"])
        chosen, width = self.config["num_experts_per_tok"], self.config["moe_intermediate_size"]
        return int(self.config["num_experts"] + 3 * chosen * width)

    def delta_net_products(self) -> int:
        """A token's multiply-adds in one layer: q, k, v, z, b, a and the output; two reads and a write of the state."""
        key_size, value_heads = self.config["linear_key_head_dim"], self.config["linear_num_value_heads"]
        keys, values = (
            self.config["linear_num_key_heads"] * key_size,
            value_heads * self.config["linear_value_head_dim"],
        )
        return int(self.config["hidden_size"] * (2 * keys + 3 * values + 2 * value_heads) + 3 * key_size * values)


@dataclass(frozen=True)
class Work:
    model: Model
    dataset: Path
    row_tokens: int
    rows_a_step: int
    steps: int
    tokens: int  # this and the FLOPs are of all steps
    flops: float
    lora: bool


def files_of(name: str) -> list[Path]:
    """Of a directory, or of a model on the hub."""
    if Path(name).is_dir():
        return list(Path(name).resolve().iterdir())
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        output_of(["longhaul", "fetch", name])
    return list(Path(try_to_load_from_cache(name, "config.json")).parent.iterdir())


def stage_model(name: str, directory: Path, device: str, layers: int | None = None) -> Model:
    """A copy by links, with room for any length. A shape, or a directory without weights, gets random ones."""
    directory.mkdir()
    files = [] if name in SHAPES else files_of(name)
    config = SHAPES.get(name) or json.loads(next(file for file in files if file.name == "config.json").read_text())
    config = config | dict(max_position_embeddings=2**24)
    if layers:
        config |= dict(num_hidden_layers=layers) | {
            key: config[key][:layers] for key in config.keys() & {"layer_types"}
        }
    (directory / "config.json").write_text(json.dumps(config))
    for file in files:
        if file.suffix == ".safetensors":
            (directory / file.name).symlink_to(file)
        elif file.is_file() and file.suffix in (".json", ".jinja", ".txt") and file.name != "config.json":
            shutil.copyfile(file, directory / file.name)
    if not any(directory.glob("*.safetensors")):
        output_of([peer_python(device), PEER_LOOP, directory])
    return Model(directory, config)


def random_rows(folder: Path, model: Model, length: int, rows_a_step: int, steps: int, lora: bool = False) -> Work:
    """Each row is one document, all labelled."""
    rng, count = random.Random(0), rows_a_step * steps
    rows = (rng.choices(range(model.config["vocab_size"]), k=length) for _ in range(count))
    file = folder / f"rows-{length}-{count}.jsonl"
    file.write_text("".join(json.dumps(dict(input_ids=row)) + "\n" for row in rows))
    return Work(
        model, file, length, rows_a_step, steps, count * length, count * model.flops(length, length, lora), lora
    )


def plain_chats(file: Path) -> list[list[Json]]:
    """The messages of those records, in OpenAI's or ShareGPT's form, in which a user and an assistant take turns."""
    text = file.read_text()
    records = json.loads(text) if text.lstrip().startswith("[") else map(json.loads, filter(None, text.split("\n")))
    roles, chats = dict(human="user", gpt="assistant"), []
    for record in records:
        messages = record.get("messages") or [
            dict(role=roles.get(turn["from"]), content=turn["value"]) for turn in record.get("conversations", [])
        ]
        if messages and [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2):
            chats.append([dict(role=message["role"], content=message["content"].strip()) for message in messages])
    return chats


def real_chats(folder: Path, model: Model, source: Path, most_tokens: int, longest: int, lora: bool) -> Work:
    """The file's first chats of at most `longest` tokens. A step's are in order of length, which spares padding."""
    file = folder / "chats.jsonl"
    lines = [json.dumps(dict(messages=[dict(role="system", content=SYSTEM), *chat])) for chat in plain_chats(source)]
    if not lines:
        sys.exit(f"{source} has no chat in which a user and an assistant take turns")
    file.write_text("\n".join(lines[:most_tokens]))
    keys = dict(model=model.directory, dataset=file, max_length=2**24, strict=True)
    samples = map(json.loads, output_of(["longhaul", "encode", *flags(keys)]).splitlines())
    chosen: list[tuple[int, int, str]] = []
    tokens, flops = 0, 0.0
    for line, sample in zip(lines, samples, strict=False):
        length = len(sample["labels"])
        if length <= longest and tokens + length <= most_tokens:
            chosen.append((len(chosen) // CHATS_A_STEP, length, line))
            tokens += length
            flops += model.flops(length, length - sample["labels"].count(-100), lora)
    if not chosen:
        sys.exit(f"{source} has no chat of at most {min(longest, most_tokens)} tokens")
    file.write_text("".join(line + "\n" for *_, line in sorted(chosen)))
    return Work(model, file, longest, CHATS_A_STEP, chosen[-1][0] + 1, tokens, flops, lora)
