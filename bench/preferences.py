"""An epoch of DPO against TRL's trainer, with the reference's pass. Name a part, or none for both: 5 minutes each."""

import argparse
import functools
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import GIB, Json, spread, train
from trl_peer import run_trl, write_lines
from workloads import stage_model

PROMPT_SHARES = dict(ordinary=1 / 3, long_prompts=0.9)  # of the tokens
PAIRS_A_STEP = 2
LEARNING_RATE = 1e-6
LOSS_TOLERANCE = 0.02  # AdamW's first updates magnify rounding in the smallest gradients

# Each is one token after a space.
WORDS = "time year way day thing world life hand part child eye place work week case point number group fact".split()


def made_up_pairs(count: int, tokens: int, prompt_share: float) -> list[Json]:
    """A sequence has `tokens` on average, and a pair's answers differ in length by up to a half."""
    rng = random.Random(0)

    def words(length: int) -> str:
        return "".join(" " + word for word in rng.choices(WORDS, k=length))

    prompt = round(tokens * prompt_share)
    answer = tokens - prompt - 1  # the stop token is added
    gaps = [rng.randint(-answer // 5, answer // 5) for _ in range(count)]
    return [dict(prompt=words(prompt), chosen=words(answer + gap), rejected=words(answer - gap)) for gap in gaps]


def longhaul(folder: Path, model: Path, dataset: Path) -> Json:
    """Timed from its launch to its last step."""
    keys: Json = dict(model=model, dataset=dataset, output_dir=folder / "run", cache_dir=folder / "cache", device="cpu")
    keys |= dict(rlhf_type="dpo", chat_template="raw", packing=False, dataset_shuffle=False, num_train_epochs=1)
    keys |= dict(global_batch_size=PAIRS_A_STEP, learning_rate=LEARNING_RATE, lr_scheduler_type="constant")
    keys |= dict(adam_beta2=0.999, weight_decay=0, logging_steps=1, save_only_model=True)
    shutil.rmtree(keys["cache_dir"], ignore_errors=True)
    start = time.time()
    steps = train(keys)
    return steps[-1] | dict(seconds=steps[-1]["time"] - start, losses=[step["loss"] for step in steps])


def trl(folder: Path, model: Path, dataset: Path, **changes: object) -> Json:
    """Timed from after its imports to its last step. One pair at a time has the least padding and memory."""
    arguments: Json = dict(per_device_train_batch_size=1, gradient_accumulation_steps=PAIRS_A_STEP, num_train_epochs=1)
    arguments |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", max_length=None) | changes
    return run_trl(folder, [dict(trainer="dpo", model=model, ref_model=model, dataset=dataset, arguments=arguments)])[0]


def compare(folder: Path, model: Path, pairs: list[Json], rounds: int) -> bool:
    """Returns whether the losses agree."""
    inputs = (folder, model, write_lines(folder / "pairs.jsonl", pairs))
    entrants: dict[str, Callable[[], Json]] = {
        "longhaul": functools.partial(longhaul, *inputs),
        "TRL": functools.partial(trl, *inputs),
        "TRL without recomputation": functools.partial(trl, *inputs, gradient_checkpointing=False),
    }
    results = [{name: run() for name, run in entrants.items()} for _ in range(rounds)]
    gaps = []
    for name in entrants:
        both = [(result["longhaul"], result[name]) for result in results]
        seconds = spread((other["seconds"] for _, other in both), 1)
        print(f"  {name}: {seconds} s, {spread(other['peak_host_bytes'] / GIB for _, other in both)} GiB")
        if name == "longhaul":
            continue
        speed = spread(other["seconds"] / own["seconds"] for own, other in both)
        memory = spread(own["peak_host_bytes"] / other["peak_host_bytes"] for own, other in both)
        print(f"    longhaul has {speed} times the speed, in {memory} of the memory")
        gaps += [abs(a / b - 1) for own, other in both for a, b in zip(own["losses"], other["losses"], strict=True)]
    print(f"  the losses differ by up to {max(gaps):.0e}", flush=True)
    return all(gap < LOSS_TOLERANCE for gap in gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(PROMPT_SHARES))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=256, help="of a prompt with one answer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layers", type=int, help="keeps only so many, to show quickly that the benchmark works")
    options = parser.parse_args()
    if unknown := set(options.names) - PROMPT_SHARES.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = stage_model(options.model, folder / "model", "cpu", options.layers).directory
        for name in options.names or PROMPT_SHARES:
            share = PROMPT_SHARES[name]
            print(f"{name}: {options.pairs} pairs of twice {options.tokens} tokens, {share:.0%} of them prompts")
            if not compare(folder, model, made_up_pairs(options.pairs, options.tokens, share), options.rounds):
                sys.exit("the trainers did not compute the same")


if __name__ == "__main__":
    main()
