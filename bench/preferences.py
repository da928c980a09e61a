"""Rows of compare.py for DPO. The reference's pass counts for all, and longhaul's loading too."""

import random
from functools import partial

from common import Json
from contest import Entrant
from table import Table
from trainers import SWIFT_AT_ITS_BEST
from workloads import SMOLLM2, Model, Work, encoded, sides_of, targets_of, write_lines

PAIRS_A_STEP = 2
LEARNING_RATE = 1e-6
LOSS_TOLERANCE = 0.02  # AdamW's first updates magnify rounding in the smallest gradients
WITH_REFERENCE = 4 / 3  # a fourth product beside the three of training

# Each is one token after a space.
WORDS = "time year way day thing world life hand part child eye place work week case point number group fact".split()


def dpo(table: Table) -> None:
    """DPO on pairs of twice 256 tokens, a third of them the prompt, against TRL and the fastest peer."""
    compare(table, prompt_share=1 / 3)


def dpo_long_prompts(table: Table) -> None:
    """The same with prompts of nine tenths."""
    compare(table, prompt_share=0.9)


def made_up_pairs(count: int, tokens: int, prompt_share: float) -> list[Json]:
    """A sequence has `tokens` on average, and a pair's answers differ in length by up to a half."""
    rng = random.Random(0)

    def words(length: int) -> str:
        return "".join(" " + word for word in rng.choices(WORDS, k=length))

    prompt = round(tokens * prompt_share)
    answer = tokens - prompt - 1  # the stop token is added
    gaps = [rng.randint(-answer // 5, answer // 5) for _ in range(count)]
    return [dict(prompt=words(prompt), chosen=words(answer + gap), rejected=words(answer - gap)) for gap in gaps]


def flops_of(model: Model, pair: Json) -> float:
    """With the prompt once, as longhaul computes it."""
    sides = [(len(side["labels"]), targets_of(side)) for side in sides_of(pair)]
    prompt = sides[0][0] - sides[0][1]
    return WITH_REFERENCE * (sum(model.flops(*side, lora=False) for side in sides) - model.flops(prompt, 0, lora=False))


def compare(table: Table, prompt_share: float) -> None:
    trainers, model, steps = table.trainers, table.model(SMOLLM2), table.steps_for(rivals=2)
    tokens, count = table.options.tokens or 256, steps * PAIRS_A_STEP
    table.say(f"  {PAIRS_A_STEP} pairs of twice {tokens} tokens a step, in an epoch of {steps} steps")
    dataset = write_lines(table.folder / "pairs.jsonl", made_up_pairs(count, tokens, prompt_share))
    keys: Json = dict(rlhf_type="dpo", chat_template="raw")
    pairs = encoded(model, dataset, **keys)
    flops = sum(flops_of(model, pair) for pair in pairs)
    given = write_lines(table.folder / "pairs-encoded.jsonl", pairs)
    work = Work(model, dataset, 2 * tokens, PAIRS_A_STEP, steps, 2 * tokens * count, flops, samples=given)

    own = partial(trainers.longhaul, work, learning_rate=LEARNING_RATE, gradient_checkpointing=False, **keys)
    job = dict(trainer="dpo", dataset=dataset, ref_model=model.directory)
    trl = partial(trainers.trl, work, learning_rate=LEARNING_RATE)
    tuned = partial(trl, tuned=True, gradient_checkpointing=False)
    swift = partial(trainers.swift, work, "rlhf", tuned=True, rlhf_type="dpo", learning_rate=LEARNING_RATE)
    heat = [
        Entrant("tuned TRL", partial(tuned, job)),
        Entrant("compiled TRL", partial(tuned, job | dict(compiles=True)), warming_steps=2),
        Entrant("tuned ms-swift", partial(swift, **SWIFT_AT_ITS_BEST)),
    ]
    defaults = Entrant("TRL's defaults", partial(trl, job))
    table.compare(table.contest(work), Entrant("longhaul", own, prepares=True), [defaults], heat, LOSS_TOLERANCE)
