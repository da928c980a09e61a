"""A plain transformers training loop, with SDPA and fused AdamW; under mpirun, with DDP.

It prints one JSON line a step, with longhaul's field names. On a GPU it computes under bfloat16 autocast.
"""

import argparse
import contextlib
import json
import os
import resource
import time
from pathlib import Path

import torch
import transformers

RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))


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


def load(options: argparse.Namespace) -> torch.nn.Module:
    loader = transformers.AutoModelForCausalLM
    if options.liger:
        from liger_kernel.transformers import AutoLigerKernelForCausalLM as loader  # type: ignore[no-redef]
    is_frozen_on_gpu = options.lora and options.device == "cuda"
    form = dict(dtype=torch.bfloat16 if is_frozen_on_gpu else torch.float32, attn_implementation="sdpa")
    if options.random:
        with torch.device(options.device):
            model = loader.from_config(transformers.AutoConfig.from_pretrained(options.model), **form)
    else:
        model = loader.from_pretrained(options.model, **form)
    if options.recompute:
        model.gradient_checkpointing_enable(dict(use_reentrant=False))
    if options.compile:  # the layers share one compilation, which the whole model would repeat for each
        for module in (*model.model.layers, model.model.norm):
            module.compile()
        model.loss_function = torch.compile(model.loss_function)
    if options.lora:
        import peft

        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=32, target_modules="all-linear"))
        model.save_pretrained(options.lora)
    model.to(options.device).train()
    if RANKS == 1:
        return model
    meeting = options.dataset.with_name(f"ranks-{os.getppid()}")
    backend = "nccl" if options.device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, init_method=meeting.as_uri(), rank=RANK, world_size=RANKS)
    return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, broadcast_buffers=False)


def over_ranks(operation: torch.distributed.ReduceOp, values: torch.Tensor) -> list[float]:
    if RANKS > 1:
        torch.distributed.all_reduce(values, operation)
    return list(values.tolist())  # waits for the device


def train(options: argparse.Namespace) -> None:
    on_gpu = options.device == "cuda"
    if on_gpu:
        torch.cuda.set_device(RANK)
    model = load(options)
    trained = [value for value in model.parameters() if value.requires_grad]
    groups = [
        dict(params=[value for value in trained if (value.ndim > 1) == decays], weight_decay=0.1 * decays)
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=options.learning_rate, betas=(0.9, 0.95), fused=True)
    rows = [torch.tensor([json.loads(line)["input_ids"]]) for line in options.dataset.read_text().splitlines()]
    for first in range(0, len(rows), options.rows_a_step):
        batch = rows[first : first + options.rows_a_step]
        targets = sum(row.numel() - 1 for row in batch)
        start = time.perf_counter()
        total = torch.zeros(1, device=options.device)
        own = [row.to(options.device) for row in batch[RANK::RANKS]]
        for row in own:
            with model.no_sync() if RANKS > 1 and row is not own[-1] else contextlib.nullcontext():
                with torch.autocast(options.device, torch.bfloat16, enabled=on_gpu):
                    loss = model(input_ids=row, labels=row, use_cache=False).loss * (
                        (row.numel() - 1) * RANKS / targets
                    )
                loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        step = dict(loss=over_ranks(torch.distributed.ReduceOp.SUM, total)[0] / RANKS)
        step["step_seconds"] = time.perf_counter() - start
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peaks = torch.tensor([resident, torch.cuda.max_memory_allocated() if on_gpu else 0], device=options.device)
        step["peak_host_bytes"], step["peak_device_bytes"] = over_ranks(torch.distributed.ReduceOp.MAX, peaks)
        if options.save_to:
            step["save_seconds"] = seconds_to_save(model, optimizer, options.save_to)
        if RANK == 0:
            print(json.dumps(step), flush=True)
    if RANKS > 1:
        torch.distributed.barrier()
        os._exit(0)  # tearing down Gloo's group can hang


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--dataset", type=Path, help="without it, gives the model random weights and ends")
    parser.add_argument("--rows-a-step", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--random", action="store_true", help="starts from random weights, and needs only config.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--recompute", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--liger", action="store_true")
    parser.add_argument("--lora", type=Path, help="trains a new adapter, and first saves it here")
    parser.add_argument("--save-to", type=Path, help="times torch.save with fsync after each step")
    options = parser.parse_args()
    if options.dataset:
        train(options)
    else:
        save_random_weights(options.model)


if __name__ == "__main__":
    main()
