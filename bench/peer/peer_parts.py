"""What the peers' scripts share: loading a model, a sample's tensors, and a step's line."""

import json
import resource
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

Json = dict[str, Any]


def read_lines(file: str) -> list[Json]:
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def has_tower(directory: str) -> bool:
    return "vision_config" in json.loads((Path(directory) / "config.json").read_text())


def load(directory: str, job: Json) -> torch.nn.Module:
    """Layers are compiled one by one, so that they share a compilation."""
    loader = transformers.AutoModelForImageTextToText if has_tower(directory) else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(directory, dtype=torch.float32, attn_implementation="sdpa")
    if has_tower(directory):
        for part in (model.model.vision_model, model.model.connector):
            part.requires_grad_(job["tower_trains"])
    for module in model.modules() if job.get("compiles") else []:
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.compile()
    return model


def pixels_of(sample: Json, processor: Any) -> torch.Tensor:
    pictures = [Image.open(file) for file in sample["images"]]
    return processor.image_processor([pictures], return_tensors="pt")["pixel_values"]


def inputs_of(sample: Json, processor: Any) -> dict[str, torch.Tensor]:
    """Of a sample as `longhaul encode` writes it. Without labels, every token is one."""
    inputs = dict(input_ids=sample["input_ids"], labels=sample.get("labels", sample["input_ids"]))
    tensors = {name: torch.tensor([values]) for name, values in inputs.items()}
    tensors["attention_mask"] = torch.ones_like(tensors["input_ids"])
    return tensors | (dict(pixel_values=pixels_of(sample, processor)) if "images" in sample else {})


def print_step(loss: float, seconds: float) -> None:
    """With longhaul's field names, and on a line of its own after any progress bar."""
    step = dict(loss=loss, step_seconds=seconds)
    step["peak_host_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    step["peak_device_bytes"] = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    print("\n" + json.dumps(step), flush=True)


class PrintSteps(transformers.TrainerCallback):
    """A step lasts from the end of the one before, so that only the first batch's loading counts as start-up."""

    start: float | None = None

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = self.start or time.perf_counter()

    def on_log(self, *_: Any, logs: Json, **__: Any) -> None:
        if "loss" not in logs or self.start is None:
            return
        now = time.perf_counter()
        print_step(float(logs["loss"]), now - self.start)
        self.start = now
