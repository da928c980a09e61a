"""Rows of compare.py on real chats, where longhaul also gains by the work that it does not do."""

import math
from functools import partial

from common import Json, spread
from contest import Entrant
from table import Table
from trainers import SWIFT_AT_ITS_BEST
from workloads import CHATS_A_STEP, SMOLLM2, real_chats


def chat(table: Table) -> None:
    """One epoch of --chats against `swift sft`, and the time from launch to first step."""
    against_swift(table, lora=False)


def chat_lora(table: Table) -> None:
    """The same with the default LoRA of both."""
    against_swift(table, lora=True)


def against_swift(table: Table, lora: bool) -> None:
    options, trainers, model = table.options, table.trainers, table.model(SMOLLM2)
    if not model.has_tokenizer:
        table.say("  skipped: the model has no tokenizer")
        return
    work = real_chats(table.folder, model, options.chats, options.chat_tokens, options.tokens or 1024, lora)
    table.say(f"  {work.tokens:,} tokens of {options.chats.name} in {work.steps} x {CHATS_A_STEP} chats, or fewer")
    tuned: Json = SWIFT_AT_ITS_BEST | (dict(use_liger_kernel=True) if trainers.on_gpu else {})
    table.say(f"  swift's best flags are {tuned} and the best batch size; its packing needs FlashAttention")

    same = 1 if lora else None  # adapters start at no effect, but each trainer draws its own
    defaults = Entrant("swift sft, defaults", partial(trainers.swift, work))
    flagged = [
        Entrant(
            f"swift sft, best flags, batches of {size}",
            partial(trainers.swift, work, per_device_train_batch_size=size, **tuned),
            same,
        )
        for size in options.swift_batches
    ]
    unpacked = Entrant("longhaul, one chat a row", partial(trainers.longhaul, work), same)
    rows_a_step = math.ceil(work.tokens / work.row_tokens / work.steps * 1.1)  # so as to take as many steps
    packed = Entrant(
        "longhaul, packed",
        partial(trainers.longhaul, work, packing=True, global_batch_size=rows_a_step),
        1 if work.steps == 1 else 0,
    )
    contest = table.contest(work)
    contest.epochs([*([] if options.alone else [defaults, *flagged]), unpacked, packed], table.rounds)
    table.report(contest)
    if options.alone:
        return
    best = max(flagged, key=Entrant.speed)
    table.say(f"  Against its defaults, which recompute: {contest.ratios(packed, defaults)}")
    table.say(f"  Against its best flags: {contest.ratios(packed, best)}")
    table.say(f"  Without packing, against its best flags: {contest.ratios(unpacked, best)}")
    table.say("  None of these is equal work: both skip unlabelled logits, and longhaul pads nothing.")
    # The first run fills swift's data cache.
    by_round = zip(*(entrant.launches for entrant in flagged), strict=True)
    theirs = [min(launch.launch_seconds for launch in launches) for launches in by_round]
    own = [launch.launch_seconds for launch in packed.launches]
    ratio = spread((first / second for first, second in zip(own, theirs, strict=True)), 3)
    table.say(f"  Launch to first step, data cached: {spread(own)} s against {spread(theirs)} s, {ratio} of its time")
