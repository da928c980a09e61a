"""How many of ms-swift's example scripts pass `longhaul plan` with only the model and the dataset replaced.

python bench/swift_examples.py CHECKOUT [--only TEXT] [--list]

docs/ms-swift.md says what counts as supported. The model becomes a config.json of its family, without weights, and the
dataset a few made-up records. Every other key is passed on as the script has it, on as many GPUs as it asks for.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from common import Json
from swift_commands import Command, commands_in

TOKENIZER = Path(__file__).resolve().parents[1] / "inputs/tiny-model"
LAYERS = dict(num_hidden_layers=8)  # the other sizes are transformers' defaults for the family
HEADS = LAYERS | dict(hidden_size=2048, num_attention_heads=32, num_key_value_heads=8)
DENSE = HEADS | dict(vocab_size=151936, intermediate_size=8192)


def with_tower(family: str, **text: object) -> Json:
    vision = dict(depth=2, out_hidden_size=2048, deepstack_visual_indexes=[])
    return dict(model_type=family, text_config=LAYERS | dict(hidden_size=2048) | text, vision_config=vision)


# By the last part of a model's id. The first match counts, and None or no match is a model that longhaul refuses.
MODELS: list[tuple[str, Json | None]] = [
    (r".*(AWQ|GPTQ|Omni|Audio|TTS|Embedding|Reranker|Qwen2(\.5)?-VL|gemma-4-12B).*", None),
    (r"Qwen3-VL-\d+B-A\d+B.*", with_tower("qwen3_vl_moe", num_experts=128)),
    (r"Qwen3-VL-.*", with_tower("qwen3_vl")),
    (r"Qwen3\.[568]-\d+B-A\d+B.*", with_tower("qwen3_5_moe")),
    (r"Qwen3\.[568]-.*", with_tower("qwen3_5")),
    (r"Qwen3-Next-.*", LAYERS | dict(model_type="qwen3_next")),
    (r"Qwen3-\d+B-A\d+B.*", LAYERS | dict(model_type="qwen3_moe")),
    (r"Qwen3-.*|DeepSeek-R1-0528-Qwen3-.*", DENSE | dict(model_type="qwen3")),
    (r"Qwen2(\.5)?-.*|QwQ-.*|DeepSeek-R1-Distill-Qwen-.*", DENSE | dict(model_type="qwen2")),
    (r"(Meta-)?Llama-3.*", DENSE | dict(model_type="llama", max_position_embeddings=131072)),
    (r"gpt-oss-.*", LAYERS | dict(model_type="gpt_oss")),
    (r"GLM-4\.[567](-Air)?", LAYERS | dict(model_type="glm4_moe", head_dim=128)),
    (
        r"gemma-4-.*-A\d+B.*",
        dict(
            model_type="gemma4",
            text_config=dict(num_hidden_layers=12, enable_moe_block=True, hidden_size_per_layer_input=0)
            | dict(num_experts=128, top_k_experts=8, moe_intermediate_size=704),
        ),
    ),
    (r"gemma-4-.*", dict(model_type="gemma4", text_config=dict(num_hidden_layers=12))),
]
MODEL_KEYS = ("model", "ref_model", "teacher_model")
DATA_KEYS = dict(dataset="dataset", cached_dataset="dataset", val_dataset="val_dataset")
DATA_KEYS |= dict(cached_val_dataset="val_dataset")


def stand_in(model: str) -> Json | None:
    name = model.rstrip("/").rpartition("/")[2]
    return next((config for pattern, config in MODELS if re.fullmatch(pattern, name)), None)


def other_method(command: Command) -> str:
    """Empty for full tuning or LoRA, with AdamW, of a causal model, on data that exists before the run."""
    value = command.value
    objective = value("rlhf_type", "dpo") if command.verb == "rlhf" else "sft"
    if objective in ("grpo", "ppo", "rm"):
        return "reinforcement learning or a reward model"
    if objective == "gkd" and (float(value("lmbda", "0.5")) > 0 or value("seq_kd") == "true"):
        return "distillation that generates while training"
    if value("task_type", "causal_lm") != "causal_lm":
        return "classification, embedding or reranking"
    is_plain = value("tuner_type", "lora") in ("lora", "full") and value("init_weights", "true") == "true"
    if not is_plain or value("use_dora") == "true" or "lisa_activated_layers" in command.keys:
        return "another tuner"
    if "muon" in value("optimizer") or value("use_galore") == "true":
        return "another optimizer"
    return "HQQ quantization" if value("quant_method", "bnb") != "bnb" else ""


def write_model(config: Json, folder: Path) -> Path:
    directory = folder / f"model-{MODELS.index(next(row for row in MODELS if row[1] is config))}"
    if not directory.exists():
        shutil.copytree(TOKENIZER, directory)
        (directory / "config.json").write_text(json.dumps(config))
    return directory


def write_data(objective: str, name: str, folder: Path) -> Path:
    records = []
    for number in range(6):
        asked, answer = f"{name} {number}?", f"It is {number}."
        record: Json = dict(messages=[dict(role="user", content=asked), dict(role="assistant", content=answer)])
        if objective == "kto":
            record["label"] = number % 2 == 0
        elif objective in ("dpo", "orpo", "simpo", "cpo"):
            record["rejected_response"] = "No."
        records.append(dict(text=asked + answer) if objective == "pt" else record)
    file = folder / f"{objective}-{name}.jsonl"
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def replaced(command: Command, folder: Path) -> dict[str, list[str]]:
    """`swift pt` is `swift sft` with use_chat_template: false, and `swift rlhf` implies rlhf_type: dpo."""
    keys = dict(command.keys)
    objective = command.value("rlhf_type", "dpo") if command.verb == "rlhf" else command.verb
    keys |= dict(pt=dict(use_chat_template=["false"]), rlhf=dict(rlhf_type=[objective])).get(command.verb, {})
    for key in MODEL_KEYS:
        if config := stand_in(command.value(key)):
            keys[key] = [str(write_model(config, folder))]
    for theirs, ours in DATA_KEYS.items():
        if entries := keys.pop(theirs, None):
            keys[ours] = [str(write_data(objective, f"{ours}{at}", folder)) for at in range(len(entries))]
    return keys | dict(cache_dir=[str(folder / "cache")])


def refusal(command: Command, checkout: Path, folder: Path) -> str:
    """The keys that `plan` blames, or its message; empty if it passes."""
    line = ["longhaul", "plan", "--gpu", "h100", f"--nodes={command.nodes}", f"--gpus_per_node={command.gpus_per_node}"]
    for key, words in replaced(command, folder).items():
        line += [f"--{key}", *words]
    done = subprocess.run(line, cwd=checkout, capture_output=True, text=True, check=False)
    if blamed := re.search(r"Correct or delete: (.*)", done.stderr):
        return blamed[1]
    failed = re.search(r"(?:error|warning: planning without [\w ]+): (?:command line: )?(.*)", done.stderr)
    return failed[1].partition(". ")[0] if failed else done.stderr[-200:] if done.returncode != 0 else ""


def verdict(script: Path, checkout: Path, folder: Path) -> tuple[str, str]:
    """A script with several training commands passes if all do."""
    commands = commands_in(script, checkout)
    if not commands:
        return "no training", ""
    for command in commands:
        if method := other_method(command):
            return "another method", method
    for command in commands:
        for model in filter(None, map(command.value, MODEL_KEYS)):
            if stand_in(model) is None:
                return "another model", model.rpartition("/")[2]
    cause = next(filter(None, (refusal(command, checkout, folder) for command in commands)), "")
    return ("refused", cause) if cause else ("passes", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of github.com/modelscope/ms-swift")
    parser.add_argument("--only", default="", help="a regular expression for the scripts' paths")
    parser.add_argument("--list", action="store_true", help="names the scripts under each cause")
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        for script in sorted((checkout / "examples").rglob("*.sh")):
            if re.search(options.only, name := str(script.relative_to(checkout / "examples"))):
                kind, cause = verdict(script, checkout, Path(folder))
                found[kind][cause].append(name)
    counts = {kind: sum(map(len, causes.values())) for kind, causes in found.items()}
    for kind, causes in sorted(found.items()):
        print(f"{counts[kind]:4} {kind}")
        for cause, names in sorted(causes.items(), key=lambda item: -len(item[1])):
            if cause:
                print(f"{len(names):9} {cause}")
            if options.list:
                print("".join(f"{'':12}{name}\n" for name in names), end="")
    passed, supported = counts.get("passes", 0), counts.get("passes", 0) + counts.get("refused", 0)
    print(f"{sum(counts.values()):4} scripts in all")
    print(f"{passed} of {supported} supported scripts pass ({passed / max(1, supported):.1%})")


if __name__ == "__main__":
    main()
