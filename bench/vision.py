"""SmolVLM-256M-Instruct against a plain transformers loop, on two CPU cores. Each part takes up to 5 minutes.

A step is one chat with a JPEG of 2048 x 512 pixels, which makes five tiles. Fetch the model first.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from common import GIB, Json, flags, output_of, spread, steady, train
from peers import BENCH, peer_python
from PIL import Image

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LEARNING_RATE = 1e-5
PARTS = {  # longhaul's keys, and the loop's switches
    "frozen": ({}, []),
    "training": (dict(freeze_vit=False, freeze_aligner=False), ["--tower-trains"]),
    "recomputing": (
        dict(freeze_vit=False, freeze_aligner=False, vit_gradient_checkpointing=True),
        ["--tower-trains", "--recompute-tower"],
    ),
}


def write_chats(folder: Path, count: int) -> Path:
    rng, lines = random.Random(0), []
    for number in range(count):
        file = folder / f"{number}.jpg"
        Image.frombytes("RGB", (64, 16), rng.randbytes(3 * 64 * 16)).resize((2048, 512)).save(file)
        answer = " ".join(rng.choices(["a", "red", "blue", "green", "spot", "lies", "beside", "above", "and"], k=60))
        messages = [dict(role="user", content="Describe the picture."), dict(role="assistant", content=answer)]
        lines.append(json.dumps(dict(messages=messages, images=[str(file)])) + "\n")
    (folder / "chats.jsonl").write_text("".join(lines))
    return folder / "chats.jsonl"


def compare(folder: Path, part: str, options: argparse.Namespace) -> None:
    changes, switches = PARTS[part]
    keys: Json = dict(model=options.model, dataset=write_chats(folder, options.steps), cache_dir=folder / "cache")
    keys |= dict(output_dir=folder / "run", device="cpu", packing=False, dataset_shuffle=False, global_batch_size=1)
    keys |= dict(num_train_epochs=1, learning_rate=LEARNING_RATE, lr_scheduler_type="constant", logging_steps=1)
    keys |= dict(save_only_model=True, report_to="none") | changes
    keys |= dict(do_image_splitting=False) if options.overview_only else {}
    (folder / "encoded.jsonl").write_text(output_of(["longhaul", "encode", *flags(keys)]))
    loop = ["env", "HF_HUB_OFFLINE=1", peer_python(), BENCH / "peer/vision_loop.py", options.model]
    loop += [keys["dataset"], folder / "encoded.jsonl"]
    loop += [f"--learning-rate={LEARNING_RATE}", *switches, *["--overview-only"] * options.overview_only]
    rounds = [(train(keys), list(map(json.loads, output_of(loop).splitlines()))) for _ in range(options.rounds)]

    speed = spread(steady(theirs, "step_seconds") / steady(ours, "step_seconds") for ours, theirs in rounds)
    memory = spread(ours[-1]["peak_host_bytes"] / theirs[-1]["peak_host_bytes"] for ours, theirs in rounds)
    waiting = spread(100 * steady(ours, "picture_wait_seconds") / steady(ours, "step_seconds") for ours, _ in rounds)
    ours, theirs = rounds[-1]
    print(f"{part}: {speed} times the speed, {memory} of the memory, {waiting}% of a step waiting for pictures")
    for name, steps in (("longhaul", ours), ("transformers", theirs)):
        seconds, gib = steady(steps, "step_seconds"), steps[-1]["peak_host_bytes"] / GIB
        print(f"  {name}: {seconds:.1f} s a step, {gib:.2f} GiB, losses", *(f"{step['loss']:.5f}" for step in steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--model", default=MODEL, help="another of the family idefics3")
    parser.add_argument("--steps", type=int, default=2, help="the first warms up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--overview-only", action="store_true", help="one tile a picture, for a quick look")
    options = parser.parse_args()
    if unknown := set(options.names) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), name, options)


if __name__ == "__main__":
    main()
