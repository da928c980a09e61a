"""What the benchmarks share: model shapes, made-up rows, and one measured run of longhaul."""

import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]

GIB = 2**30


def shape(vocabulary: int, hidden: int, intermediate: int, layers: int, heads: int, kv_heads: int, tied: bool) -> Json:
    return dict(
        model_type="llama",
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        tie_word_embeddings=tied,
        max_position_embeddings=131072,
    )


SHAPES = {
    "smollm2": shape(49152, 576, 1536, 30, 9, 3, True),
    "1.7b": shape(49152, 2048, 8192, 24, 32, 32, True),
    "8b": shape(128256, 4096, 14336, 32, 32, 8, False),
    "gemma3-270m": shape(262144, 640, 2048, 18, 4, 1, True)
    | dict(
        model_type="gemma3_text",
        head_dim=256,
        sliding_window=512,
        layer_types=(["sliding_attention"] * 5 + ["full_attention"]) * 3,
    ),
    "qwen3.5-4-layers": shape(49152, 1024, 3584, 4, 8, 2, True)
    | dict(
        model_type="qwen3_5_text",
        head_dim=256,
        layer_types=["linear_attention"] * 3 + ["full_attention"],
        linear_num_key_heads=16,
        linear_num_value_heads=16,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
    ),
    "qwen3-moe-4-layers": shape(49152, 1024, 3584, 4, 8, 2, True)
    | dict(model_type="qwen3_moe", head_dim=128, num_experts=64, num_experts_per_tok=8, moe_intermediate_size=384),
}


def job(folder: Path, model: Json, row_tokens: int, rows_a_step: int, steps: int) -> Json:
    """The keys of a run from random weights on random tokens, all labelled. Each row is one document."""
    (folder / "model").mkdir(exist_ok=True)
    (folder / "model/config.json").write_text(json.dumps(model))
    rng = random.Random(0)
    data = folder / f"rows-{row_tokens}-{rows_a_step}-{steps}.jsonl"
    rows = (rng.choices(range(model["vocab_size"]), k=row_tokens) for _ in range(rows_a_step * steps))
    data.write_text("".join(json.dumps(dict(input_ids=row)) + "\n" for row in rows))
    return dict(
        model=folder / "model",
        model_init="random",
        dataset=data,
        cache_dir=folder / "cache",
        output_dir=folder / "run",
        device="cpu",
        max_length=row_tokens,
        packing=False,
        dataset_shuffle=False,
        global_batch_size=rows_a_step,
        max_steps=steps,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_only_model=True,
        gradient_checkpointing=False,
        micro_batch_size=1,
        tensor_model_parallel_size=1,  # so ranks are data-parallel, unless another size is given
    )


def output_of(command: Sequence[object], threads: int | None = None) -> str:
    environment = os.environ | (dict(OMP_NUM_THREADS=str(threads)) if threads else {})
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def cpu_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(["longhaul", *command], threads=1)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def mpirun(ranks: int) -> list[str]:
    return ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def flags(keys: Json) -> list[str]:
    return [f"--{key}={value}" for key, value in keys.items()]


def train(keys: Json, ranks: int = 1, threads: int | None = None) -> list[Json]:
    """The logged steps of a fresh run."""
    output_of([*mpirun(ranks), "longhaul", "train", *flags(keys)], threads)
    lines = (keys["output_dir"] / "logging.jsonl").read_text().splitlines()
    shutil.rmtree(keys["output_dir"])
    return [json.loads(line) for line in lines]


def steady(steps: list[Json], field: str = "tokens_per_second") -> float:
    """The median without the first step, which warms up."""
    return float(statistics.median(step[field] for step in steps[1:]))


def spread(values: Iterable[float], digits: int = 2) -> str:
    ordered = sorted(values)
    if len(ordered) == 1:
        return f"{ordered[0]:.{digits}f}"
    return f"{statistics.median(ordered):.{digits}f} ({ordered[0]:.{digits}f} to {ordered[-1]:.{digits}f})"
