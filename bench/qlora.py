"""The row of compare.py for a base in 4 bits."""

import json
from functools import partial

from common import GIB, flags, output_of
from contest import Entrant
from table import Table
from workloads import Work, random_rows

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUANTIZED_LOSS_TOLERANCE = 0.1  # the two train on other weights


def held_bytes(work: Work, device: str, **keys: object) -> float:
    """Of one rank's weights and adapters. `plan` counts them by the layout in which `train` allocates them."""
    given = dict(model=work.model.directory, device=device, max_length=work.row_tokens, tuner_type="lora") | keys
    return float(json.loads(output_of(["longhaul", "plan", "--ranks=1", "--json", *flags(given)]))["memory"]["weights"])


def qlora(table: Table) -> None:
    """LoRA on Granite's experts in NF4, 1,024-token rows, against longhaul's own LoRA."""
    model, options, trainers = table.model(GRANITE), table.options, table.trainers
    rows_a_step = options.rows or (4 if trainers.on_gpu else 1)
    work = random_rows(table.folder, model, options.tokens or 1024, rows_a_step, table.steps_for(1), lora=True)
    held, plain = (
        held_bytes(work, trainers.device, quant_bits=4),
        held_bytes(work, trainers.device, torch_dtype="bfloat16"),
    )
    table.result |= dict(held_bytes=held, bfloat16_bytes=plain)
    table.say(f"  The weights take {held / GIB:.3f} GiB, {held / plain:.3f} of their size in bfloat16")
    train = partial(trainers.longhaul, work, gradient_checkpointing=False)
    ours, rival = Entrant("longhaul, 4 bits", partial(train, quant_bits=4)), Entrant("longhaul", train)
    table.compare(table.contest(work), ours, [rival], tolerance=QUANTIZED_LOSS_TOLERANCE)
