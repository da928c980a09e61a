"""A plain transformers loop over chats with one picture each, with SDPA and fused AdamW.

It prints one JSON line a step, with longhaul's field names. The processor's time is left out, as if workers hid it.
"""

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image


def inputs_of(processor: Any, record: dict[str, Any], labels: list[int]) -> dict[str, torch.Tensor]:
    question, answer = (message["content"] for message in record["messages"])
    asked = [dict(type="image"), dict(type="text", text=question)]
    messages = [dict(role="user", content=asked), dict(role="assistant", content=[dict(type="text", text=answer)])]
    text = processor.apply_chat_template(messages)
    inputs = dict(processor(text=text, images=[Image.open(record["images"][0])], return_tensors="pt"))
    if inputs["input_ids"].shape[1] != len(labels):
        raise ValueError(f"the processor makes {inputs['input_ids'].shape[1]} tokens, and longhaul {len(labels)}")
    return inputs | dict(labels=torch.tensor([labels]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("encoded", type=Path, help="what `longhaul encode` makes of it, for the labels")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--tower-trains", action="store_true")
    parser.add_argument("--recompute-tower", action="store_true")
    parser.add_argument("--overview-only", action="store_true")
    options = parser.parse_args()

    processor = transformers.AutoProcessor.from_pretrained(options.model)
    processor.image_processor.do_image_splitting = not options.overview_only
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation="sdpa"
    ).train()
    for part in (model.model.vision_model, model.model.connector):
        part.requires_grad_(options.tower_trains)
    if options.recompute_tower:
        model.model.vision_model.gradient_checkpointing_enable(dict(use_reentrant=False))
    trained = [value for value in model.parameters() if value.requires_grad]
    groups = [
        dict(params=[value for value in trained if (value.ndim > 1) == decays], weight_decay=0.1 * decays)
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=options.learning_rate, betas=(0.9, 0.95), fused=True)
    records, samples = (file.read_text().splitlines() for file in (options.dataset, options.encoded))
    for record, sample in zip(records, samples, strict=True):
        inputs = inputs_of(processor, json.loads(record), json.loads(sample)["labels"])
        start = time.perf_counter()
        loss = model(**inputs, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds, resident = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps(dict(loss=loss.item(), step_seconds=seconds, peak_host_bytes=resident)), flush=True)


if __name__ == "__main__":
    main()
