"""Tokens/s on short samples: packed into full rows, in the defaults' short rows, and those one at a time."""

import argparse
import json
import random
import tempfile
from pathlib import Path

from common import SHAPES, Json, job, spread, steady, train

SAMPLES, STEPS = 5040, 4
FULL_ROW = 2048


def compare(folder: Path, rounds: int) -> None:
    model, rng = SHAPES["smollm2"], random.Random(0)
    keys = job(folder, model, 2, 1, STEPS)
    samples = (rng.choices(range(model["vocab_size"]), k=rng.randint(30, 130)) for _ in range(SAMPLES))
    keys["dataset"].write_text("".join(json.dumps(dict(input_ids=ids)) + "\n" for ids in samples))
    for key in ("max_length", "packing", "global_batch_size", "micro_batch_size", "dataset_shuffle"):
        del keys[key]
    ways: dict[str, Json] = {
        "packed": dict(packing_length=FULL_ROW, global_batch_size=1),  # about as many tokens a step as the others
        "defaults": {},
        "counting samples": dict(per_device_train_batch_size=1, gradient_accumulation_steps=24),
        "one row at a time": dict(micro_batch_size=1),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, changes in ways.items():
            rates[name].append(steady(train(keys | changes)))
    for name, values in rates.items():
        shares = (rate / packed for rate, packed in zip(values, rates["packed"], strict=True))
        print(f"{name:<18} {spread(values, 0)} tokens/s, {spread(shares)} of packed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), parser.parse_args().rounds)
