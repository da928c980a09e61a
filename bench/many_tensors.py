"""CPU seconds of each command when a checkpoint's manifest lists many tiny tensors: 25 a layer, with LoRA.

python bench/many_tensors.py [LAYERS ...]
"""

import json
import sys
import tempfile
from pathlib import Path

from common import cpu_seconds, flags, job, shape


def measure(folder: Path, layers: int) -> None:
    model = shape(64, 8, 8, layers, 2, 2, True) | dict(model_type="qwen3", head_dim=4)
    keys = job(folder, model, 4, 1, 2) | dict(max_steps=1)
    cpu_seconds("train", *flags(keys | dict(output_dir=folder / "making")))
    keys |= dict(model=folder / "making/final", model_init="pretrained", save_only_model=False)
    keys |= dict(tuner_type="lora", lora_rank=1)
    seconds = {
        "plan": cpu_seconds("plan", "--ranks=8", *flags(keys | dict(tensor_model_parallel_size="auto"))),
        "start, save and export": cpu_seconds("train", *flags(keys)),
        "resume, save and export": cpu_seconds("train", *flags(keys | dict(max_steps=2))),
        "verify": cpu_seconds("verify", folder / "run/checkpoint-2"),
    }
    manifest = json.loads((folder / "run/checkpoint-2/manifest.json").read_text())
    listed = len(manifest["tensors"]) + len(manifest["frozen_tensors"])
    figures = "; ".join(f"{name} {value:.1f}" for name, value in seconds.items())
    print(f"{listed:,} tensors: {figures}", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 4000)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), count)
