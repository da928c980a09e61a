"""What the trainers are compared on: a model, its data, and the FLOPs that this takes."""

import copy
import json
import math
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from common import SHAPES, Json, flags, output_of
from peers import BENCH, PEER_LOOP, peer_python

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful assistant."
CHATS_A_STEP = 16  # the default of both trainers


@dataclass(frozen=True)
class Model:
    directory: Path
    config: Json
    description: str = ""
    has_tokenizer: bool = False  # of its own

    def flops(self, tokens: int, targets: int, lora: bool) -> float:
        """Of one document, forward and backward. Recomputation and adapters do not count."""
        products = tokens * self.layer_products() + targets * self.config["hidden_size"] * self.config["vocab_size"]
        return float((4 if lora else 6) * products + 3 * self.attention_flops(tokens))

    def recomputed_flops(self, tokens: int, is_whole: bool) -> float:
        """Neither trainer runs a layer's last product again. Unless `is_whole`, attention's output is kept too."""
        last_products = self.config["num_hidden_layers"] * self.config["hidden_size"] * self.mlp_rows() / 3
        return float(2 * tokens * (self.layer_products() - last_products) + is_whole * self.attention_flops(tokens))

    @property
    def head_size(self) -> int:
        return int(self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"])

    def layers_of(self, kind: str) -> int:
        return int(self.config.get("layer_types", []).count(kind))

    def layer_products(self) -> int:
        """A token's multiply-adds in all layers, but for attention's."""
        heads, layers = self.config["num_attention_heads"], self.config["num_hidden_layers"]
        projections = 2 * self.head_size * (heads + self.config.get("num_key_value_heads", heads))
        projections += heads * self.head_size * self.config["model_type"].startswith("qwen3_5")  # the gate
        recurrent = self.layers_of("linear_attention")
        products = self.config["hidden_size"] * ((layers - recurrent) * projections + layers * self.mlp_rows())
        return int(products + (recurrent and recurrent * self.delta_net_products()))

    def attention_flops(self, tokens: int) -> float:
        """Of the forward pass."""
        sliding, recurrent = self.layers_of("sliding_attention"), self.layers_of("linear_attention")
        pairs = (self.config["num_hidden_layers"] - sliding - recurrent) * tokens**2 / 2
        if sliding:
            pairs += sliding * tokens * min(tokens / 2, self.config["sliding_window"])
        return float(4 * self.config["num_attention_heads"] * self.head_size * pairs)

    def mlp_rows(self) -> int:
        """That a token passes through in one layer. Of mixtures of experts, only Qwen3's and Granite's are known."""
        if self.config["model_type"] not in ("qwen3_moe", "granitemoe"):
            return int(3 * self.config["intermediate_size"])
        experts = self.config.get("num_experts") or self.config["num_local_experts"]
        width = self.config.get("moe_intermediate_size") or self.config["intermediate_size"]
        return int(experts + 3 * self.config["num_experts_per_tok"] * width)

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
    lora: bool = False
    samples: Path | None = None  # the dataset as tokens, for peers that are to train on just the same


def write_lines(file: Path, records: list[Json]) -> Path:
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def encoded(model: Model, dataset: Path, **keys: object) -> list[Json]:
    given = dict(model=model.directory, dataset=dataset, max_length=2**24, strict=True) | keys
    return list(map(json.loads, output_of(["longhaul", "encode", *flags(given)]).splitlines()))


def sides_of(sample: Json) -> list[Json]:
    """A pair's two sequences, the chosen first, or any other sample itself."""
    if "chosen_labels" not in sample:
        return [sample]
    return [{name: sample[f"{side}_{name}"] for name in ("input_ids", "labels")} for side in ("chosen", "rejected")]


def targets_of(sample: Json) -> int:
    return len(sample["labels"]) - int(sample["labels"].count(-100))


def files_of(name: str) -> list[Path]:
    """Of a directory, or of a model on the hub."""
    if Path(name).is_dir():
        return list(Path(name).resolve().iterdir())
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        output_of(["longhaul", "fetch", name])
    return list(Path(try_to_load_from_cache(name, "config.json")).parent.iterdir())


def cut_down(config: Json, layers: int, cuts_vocabulary: bool) -> tuple[Json, str]:
    """A tower, and perhaps the vocabulary, shrink alike, so that each keeps its share of the work. Also says so."""
    config = copy.deepcopy(config)
    text = config.get("text_config", config)
    share, words = layers / text["num_hidden_layers"], f"{layers} of its {text['num_hidden_layers']} layers"
    text |= dict(num_hidden_layers=layers) | {key: text[key][:layers] for key in text.keys() & {"layer_types"}}
    if tower := config.get("vision_config"):
        tower["num_hidden_layers"] = math.ceil(share * tower["num_hidden_layers"])
        words += f", and {tower['num_hidden_layers']} of its tower's"
    if cuts_vocabulary:
        text["vocab_size"] = 64 * math.ceil(share * text["vocab_size"] / 64)
        text |= dict(bos_token_id=None, eos_token_id=None, pad_token_id=None)
        words += f", and a vocabulary of {text['vocab_size']:,}"
    return config, words


def stage_model(
    name: str, directory: Path, device: str, layers: int | None = None, cuts_vocabulary: bool = False
) -> Model:
    """A copy by links, with room for any length. A shape, or a directory without weights, gets random ones."""
    directory.mkdir()
    files = [] if name in SHAPES else files_of(name)
    config = SHAPES.get(name) or json.loads(next(file for file in files if file.name == "config.json").read_text())
    config, description = config | ({} if "text_config" in config else dict(max_position_embeddings=2**24)), name
    if layers:
        config, words = cut_down(config, layers, cuts_vocabulary)
        files, description = [] if cuts_vocabulary else files, f"{name} with {words}"
    (directory / "config.json").write_text(json.dumps(config))
    has_tokenizer = any(file.name == "tokenizer.json" for file in files)
    if not has_tokenizer:  # TRL and ms-swift want one, even for tokens
        files += (BENCH.parent / "inputs/tiny-model").glob("tokenizer*")
    for file in files:
        if file.suffix == ".safetensors":
            (directory / file.name).symlink_to(file)
        elif file.is_file() and file.suffix in (".json", ".jinja", ".txt") and file.name != "config.json":
            shutil.copyfile(file, directory / file.name)
    if not any(directory.glob("*.safetensors")):
        output_of([peer_python(device), PEER_LOOP, directory])
        description += "; random weights"
    return Model(directory, config, description, has_tokenizer)


def random_rows(folder: Path, model: Model, length: int, rows_a_step: int, steps: int, lora: bool = False) -> Work:
    """Each row is one document, all labelled."""
    rng, count = random.Random(0), rows_a_step * steps
    rows = [dict(input_ids=rng.choices(range(model.config["vocab_size"]), k=length)) for _ in range(count)]
    file, flops = write_lines(folder / f"rows-{length}-{count}.jsonl", rows), count * model.flops(length, length, lora)
    return Work(model, file, length, rows_a_step, steps, count * length, flops, lora, samples=file)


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
    chosen: list[tuple[int, int, str]] = []
    tokens, flops = 0, 0.0
    for line, sample in zip(lines, encoded(model, file), strict=False):
        length = len(sample["labels"])
        if length <= longest and tokens + length <= most_tokens:
            chosen.append((len(chosen) // CHATS_A_STEP, length, line))
            tokens += length
            flops += model.flops(length, targets_of(sample), lora)
    if not chosen:
        sys.exit(f"{source} has no chat of at most {min(longest, most_tokens)} tokens")
    file.write_text("".join(line + "\n" for *_, line in sorted(chosen)))
    return Work(model, file, longest, CHATS_A_STEP, chosen[-1][0] + 1, tokens, flops, lora)
