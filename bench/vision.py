"""Rows of compare.py for SmolVLM. A step is one chat with a JPEG of 2048 x 512 pixels, which makes five tiles."""

import random
from functools import partial
from pathlib import Path

from common import Json, spread
from contest import Entrant
from PIL import Image
from table import Table
from trainers import LEARNING_RATE, SWIFT_AT_ITS_BEST
from workloads import Model, Work, encoded, targets_of, write_lines

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def vision(table: Table) -> None:
    """SmolVLM-256M with its tower frozen, against transformers and the fastest peer, and the wait for pictures."""
    compare(table, tower_trains=False)


def vision_training(table: Table) -> None:
    """The same with the tower training."""
    compare(table, tower_trains=True)


def made_up_chats(folder: Path, count: int) -> list[Json]:
    rng, chats = random.Random(0), []
    for number in range(count):
        file = folder / f"{number}.jpg"
        Image.frombytes("RGB", (64, 16), rng.randbytes(3 * 64 * 16)).resize((2048, 512)).save(file)
        answer = " ".join(rng.choices(["a", "red", "blue", "green", "spot", "lies", "beside", "above", "and"], k=60))
        messages = [dict(role="user", content="Describe the picture."), dict(role="assistant", content=answer)]
        chats.append(dict(messages=messages, images=[str(file)]))
    return chats


def flops_of(model: Model, sample: Json, tower_trains: bool) -> float:
    config = model.config
    tower, text = config["vision_config"], Model(model.directory, config["text_config"])
    hidden, side = tower["hidden_size"], tower["image_size"] // tower["patch_size"]
    patches = sample["input_ids"].count(config["image_token_id"]) * config["scale_factor"] ** 2
    layer = 4 * hidden + 2 * tower["intermediate_size"] + 2 * side**2
    ends = tower["num_channels"] * tower["patch_size"] ** 2 + text.config["hidden_size"]
    in_tower = (6 if tower_trains else 2) * patches * hidden * (tower["num_hidden_layers"] * layer + ends)
    return float(in_tower + text.flops(len(sample["labels"]), targets_of(sample), lora=False))


def compare(table: Table, tower_trains: bool) -> None:
    trainers, model, steps = table.trainers, table.model(SMOLVLM), table.steps_for(rivals=2)
    dataset = write_lines(table.folder / "pictures.jsonl", made_up_chats(table.folder, steps))
    samples = encoded(model, dataset)
    lengths = [len(sample["labels"]) for sample in samples]
    flops = sum(flops_of(model, sample, tower_trains) for sample in samples)
    given = write_lines(table.folder / "pictures-encoded.jsonl", samples)
    work = Work(model, dataset, max(lengths), 1, steps, sum(lengths), flops, samples=given)

    frozen: Json = dict(freeze_vit=not tower_trains, freeze_aligner=not tower_trains)
    ours = Entrant("longhaul", partial(trainers.longhaul, work, gradient_checkpointing=False, **frozen))
    job = dict(model=model.directory, dataset=given, tower_trains=tower_trains, learning_rate=LEARNING_RATE)
    loop = partial(trainers.script, "vision_loop.py")
    swift = partial(trainers.swift, work, tuned=True, vit_gradient_checkpointing=False, **frozen, **SWIFT_AT_ITS_BEST)
    trl = partial(trainers.trl, work, job | dict(trainer="sft"), tuned=True, gradient_checkpointing=False)
    heat = [
        Entrant("tuned transformers", partial(loop, job, tuned=True)),
        Entrant("compiled transformers", partial(loop, job | dict(compiles=True), tuned=True), warming_steps=2),
        Entrant("tuned ms-swift", swift),
        Entrant("tuned TRL", trl),
    ]
    table.compare(table.contest(work), ours, [Entrant("transformers", partial(loop, job, tuned=False))], heat)
    seconds = work.tokens / steps / ours.speed()
    waiting = spread(100 * step["picture_wait_seconds"] / seconds for step in ours.launches[-1].steps[1:])
    table.say(f"  longhaul waits for pictures for {waiting}% of a step")
