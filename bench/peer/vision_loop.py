"""A plain transformers loop over samples with pictures, with SDPA and fused AdamW, on a CPU.

The argument is a JSON file with a list of jobs. The processor's time is left out, as if workers hid it.
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from peer_parts import Json, inputs_of, load, print_step, read_lines


def train(job: Json) -> None:
    processor = transformers.AutoProcessor.from_pretrained(job["model"])
    model = load(job["model"], job).train()
    trained = [value for value in model.parameters() if value.requires_grad]
    groups = [
        dict(params=[value for value in trained if (value.ndim > 1) == decays], weight_decay=0.1 * decays)
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=job["learning_rate"], betas=(0.9, 0.95), fused=True)
    for inputs in [inputs_of(sample, processor) for sample in read_lines(job["dataset"])]:
        start = time.perf_counter()
        loss = model(**inputs, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print_step(loss.item(), time.perf_counter() - start)


if __name__ == "__main__":
    for each in json.loads(Path(sys.argv[1]).read_text()):
        train(each)
