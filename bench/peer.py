"""The transformers side of the benchmarks. Prints one JSON line a step, with longhaul's field names."""

import argparse
import json
import os
import resource
import time
from pathlib import Path

import torch
import transformers


def save_random_weights(model: Path) -> None:
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(model)).save_pretrained(model)


def seconds_to_save(model: torch.nn.Module, optimizer: torch.optim.Optimizer, file: Path) -> float:
    start = time.perf_counter()
    with file.open("wb") as out:
        torch.save(dict(model=model.state_dict(), optimizer=optimizer.state_dict()), out)
        out.flush()
        os.fsync(out.fileno())
    seconds = time.perf_counter() - start
    file.unlink()
    return seconds


def train(options: argparse.Namespace) -> None:
    on_gpu = options.device == "cuda"
    if on_gpu:
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation="sdpa"
    )
    model.to(options.device).train()
    groups = [
        dict(params=[value for value in model.parameters() if (value.ndim > 1) == decays], weight_decay=0.1 * decays)
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-5, betas=(0.9, 0.95), fused=True)
    rows = torch.tensor([json.loads(line)["input_ids"] for line in options.dataset.read_text().splitlines()])
    for batch in rows.split(options.rows_a_step):
        start = time.perf_counter()
        total = torch.zeros((), device=options.device)
        for row in batch.to(options.device).split(1):
            with torch.autocast(options.device, torch.bfloat16, enabled=on_gpu):
                loss = model(input_ids=row, labels=row, use_cache=False).loss / len(batch)
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step = dict(loss=total.item())  # waits for the device
        step["tokens_per_second"] = batch.numel() / (time.perf_counter() - start)
        step["peak_host_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        step["peak_device_bytes"] = torch.cuda.max_memory_allocated() if on_gpu else 0
        if options.save_to:
            step["save_seconds"] = seconds_to_save(model, optimizer, options.save_to)
        print(json.dumps(step), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dataset", type=Path, help="without it, gives the model random weights and ends")
    parser.add_argument("--rows-a-step", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--save-to", type=Path, help="times torch.save with fsync after each step")
    options = parser.parse_args()
    if options.dataset:
        train(options)
    else:
        save_random_weights(options.model)


if __name__ == "__main__":
    main()
