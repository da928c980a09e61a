"""Where a step's time goes on one core, in one layer of each new kind with its share of the head: about 30 seconds."""

import json
import os
import tempfile
from collections import Counter
from pathlib import Path

from common import SHAPES, Json, job, train

ROW_TOKENS, PROFILED_STEP = 2048, 3
QUARTER = dict(num_hidden_layers=1, vocab_size=49152 // 4)
MODELS = {
    "experts": SHAPES["qwen3-moe-4-layers"] | QUARTER,
    "DeltaNet": SHAPES["qwen3.5-4-layers"] | QUARTER | dict(layer_types=["linear_attention"]),
}
KINDS = {
    "matrix products": ("multiply", "add_weight_gradient"),
    "attention or the delta rule": ("attention", "delta_rule"),
    "zeroing gradients, their norm and AdamW": ("aten::zero_", "add_squares", "adamw"),
    "gathering rows and adding them back": ("aten::index_select", "embedding_backward"),
    "the convolution": ("convolve",),
}


def kind_of(kernel: str) -> str:
    return next((kind for kind, starts in KINDS.items() if kernel.startswith(starts)), "the rest")


def profile(folder: Path, model: Json) -> Counter[str]:
    os.environ["LONGHAUL_PROFILE"] = str(folder / "profile.json")
    train(job(folder, model, ROW_TOKENS, 1, PROFILED_STEP), threads=1)
    microseconds: Counter[str] = Counter()
    for kernel in json.loads((folder / "profile.json").read_text())["kernels"]:
        microseconds[kind_of(kernel["name"])] += round(1e6 * kernel["seconds"])
    return microseconds


if __name__ == "__main__":
    for name, shape in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            times = profile(Path(scratch), shape)
        print(f"{name}: {times.total() / 1e6:.2f} s")
        for work, time in times.most_common():
            print(f"  {work:42}{time / times.total():6.1%}")
