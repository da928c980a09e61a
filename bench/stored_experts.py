"""How the time to load and export grows with the count of stored tensors: split FP8 experts, as DeepSeek-V3 has them.

The matrices are tiny, so the figures are what the tensors cost besides their bytes. It writes below TMPDIR.

python bench/stored_experts.py [ROUNDS]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from common import Json, cpu_seconds, flags, job, shape, spread

HIDDEN, WIDTH, EXPERTS, LAYERS_A_FILE = 16, 8, 256, 2
SIZES = {"F32": 4, "F8_E4M3": 1}

Tensors = dict[str, tuple[str, list[int]]]


def layer_tensors(layer: int) -> Tensors:
    start = f"model.layers.{layer}."
    vectors = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")
    tensors: Tensors = {f"{start}{name}.weight": ("F32", [HIDDEN]) for name in vectors}
    tensors |= {f"{start}self_attn.{letter}_proj.weight": ("F32", [HIDDEN, HIDDEN]) for letter in "qkvo"}
    tensors[f"{start}mlp.gate.weight"] = ("F32", [EXPERTS, HIDDEN])
    for expert in range(EXPERTS):
        for name, sides in dict(gate=[WIDTH, HIDDEN], up=[WIDTH, HIDDEN], down=[HIDDEN, WIDTH]).items():
            weight = f"{start}mlp.experts.{expert}.{name}_proj.weight"
            tensors |= {weight: ("F8_E4M3", sides), weight + "_scale_inv": ("F32", [1, 1])}
    return tensors


def write_zeros(file: Path, tensors: Tensors) -> None:
    header, end = {}, 0
    for name, (code, sides) in tensors.items():
        begin, end = end, end + SIZES[code] * sides[0] * (sides[1] if len(sides) > 1 else 1)
        header[name] = dict(dtype=code, shape=sides, data_offsets=[begin, end])
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + bytes(end))


def make_job(folder: Path, layers: int) -> tuple[Json, int]:
    """The keys, and the count of stored tensors."""
    config = shape(64, HIDDEN, WIDTH, layers, 1, 1, True)
    config |= dict(model_type="qwen3_moe", num_experts=EXPERTS, moe_intermediate_size=WIDTH)
    folder.mkdir()
    keys = job(folder, config | dict(quantization_config=dict(quant_method="fp8")), 8, 1, 1)
    files: list[Tensors] = [{} for _ in range(layers // LAYERS_A_FILE)]
    files[0] = {"model.embed_tokens.weight": ("F32", [64, HIDDEN]), "model.norm.weight": ("F32", [HIDDEN])}
    for layer in range(layers):
        files[layer // LAYERS_A_FILE] |= layer_tensors(layer)
    for number, tensors in enumerate(files):
        write_zeros(keys["model"] / f"{number}.safetensors", tensors)
    places = {name: f"{number}.safetensors" for number, tensors in enumerate(files) for name in tensors}
    (keys["model"] / "model.safetensors.index.json").write_text(json.dumps(dict(weight_map=places)))
    return keys | dict(model_init="pretrained", tuner_type="lora", save_steps=1), len(places)


def measure(folder: Path, rounds: int) -> None:
    jobs = [make_job(folder / str(layers), layers) for layers in (16, 66)]
    seconds: list[list[tuple[float, float]]] = [[] for _ in jobs]
    for _ in range(rounds):
        for (keys, _count), taken in zip(jobs, seconds, strict=True):
            run = keys["output_dir"]
            training = cpu_seconds("train", *flags(keys))
            taken.append(
                (training, cpu_seconds("export", run / "checkpoint-1", "--merge_lora=true", "--to", run / "m"))
            )
            shutil.rmtree(run)
    print("stored tensors  a run of one step, CPU s  the merged export, CPU s")
    for (_keys, count), taken in zip(jobs, seconds, strict=True):
        print(f"{count:14,}  {spread(own[0] for own in taken):24}  {spread(own[1] for own in taken)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 3)
