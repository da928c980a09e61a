"""Rows of compare.py on random tokens, all labelled, so that every trainer has the same work."""

from collections.abc import Callable
from functools import partial

from common import GIB, Json
from contest import Entrant
from launch import Launch
from table import Table
from trainers import SWIFT_AT_ITS_BEST
from workloads import SMOLLM2, Work, random_rows


def short(table: Table) -> None:
    """1,024-token rows, no recomputation, against transformers and --against."""
    against_transformers(table, rows(table, SMOLLM2, 1024))


def best(table: Table) -> None:
    """The same, and against the fastest of tuned and compiled transformers, TRL and ms-swift."""
    against_transformers(table, rows(table, SMOLLM2, 1024), holds_heat=True)


def long(table: Table) -> None:
    """8,192-token rows, recomputation, against gradient checkpointing and --against."""
    against_transformers(table, rows(table, SMOLLM2, 8192), recomputes=True)


def hybrid(table: Table) -> None:
    """As best, for four layers of Qwen3.5 on 2,048-token rows."""
    against_transformers(table, rows(table, "qwen3.5-4-layers", 2048), holds_heat=True, is_llama=False)


def experts(table: Table) -> None:
    """As best, for four layers of Qwen3 with 64 experts on 2,048-token rows."""
    against_transformers(table, rows(table, "qwen3-moe-4-layers", 2048), holds_heat=True, is_llama=False)


def lora(table: Table) -> None:
    """1,024-token rows, rank 8 on all linear modules, no dropout, against PEFT."""
    work, trainers = rows(table, SMOLLM2, 1024, lora=True), table.trainers
    start: Json = {} if table.options.alone else dict(adapters=trainers.adapter)
    ours = Entrant("longhaul", partial(trainers.longhaul, work, gradient_checkpointing=False, lora_dropout=0, **start))
    table.compare(table.contest(work), ours, [Entrant("transformers with PEFT", partial(trainers.transformers, work))])


def ranks(table: Table) -> None:
    """Two ranks of one core or GPU, 1,024-token rows, against DDP."""
    count, trainers = table.options.ranks, table.trainers
    work = rows(table, SMOLLM2, 1024, ranks=count)
    ours = Entrant("longhaul", partial(trainers.longhaul, work, count, gradient_checkpointing=False))
    peer = Entrant("transformers under DDP", partial(trainers.transformers, work, ranks=count))
    table.compare(table.contest(work, count), ours, [peer])


def longest(table: Table) -> None:
    """The longest row that trains in --memory with --layers, against gradient checkpointing."""
    options, trainers = table.options, table.trainers
    model = table.model(SMOLLM2, layers=1)
    limit, probe = options.memory * GIB, options.tokens or 2048
    table.say(f"  One step in {options.memory:g} GiB")

    def trial(name: str, start: Callable[[Work], Launch], length: int) -> tuple[int, Launch]:
        entrant = Entrant(name, partial(start, random_rows(table.folder, model, length, rows_a_step=1, steps=1)))
        launch = entrant.launch()
        launch.finish()
        table.result["entrants"].append(entrant.figures())
        table.say(f"  {name:<14}{length:>9,} tokens  {launch.peak_bytes / GIB:.2f} GiB")
        return length, launch

    def reach(first: tuple[int, Launch], second: tuple[int, Launch]) -> int:
        """Where the line through two trials' peaks meets the limit."""
        slope = (second[1].peak_bytes - first[1].peak_bytes) / (second[0] - first[0])
        if slope <= 0 or (length := second[0] + (limit - second[1].peak_bytes) / slope) < 2:
            raise RuntimeError("the trials give no length; change --tokens, the shortest trial's, or --memory")
        return int(length)

    theirs = partial(trial, "transformers", lambda work: trainers.transformers(work, "--recompute"))
    ours = partial(trial, "longhaul", partial(trainers.longhaul, gradient_checkpointing=True))
    first, own_first = theirs(probe), ours(probe)
    table.check_losses(abs(own_first[1].steps[0]["loss"] / first[1].steps[0]["loss"] - 1))
    bound = reach(first, theirs(reach(first, theirs(2 * probe))))
    length, launch = confirmed = ours(int(options.times * bound))
    table.say(f"  transformers reaches the limit at {bound:,} tokens.")
    verdict = "trained" if launch.peak_bytes <= limit else "DID NOT FIT"
    table.say(f"  At {length / bound:.1f} times that, longhaul {verdict}.")
    estimate = reach(own_first, confirmed)
    table.say(
        f"  By extrapolation, not run, it reaches the limit at {estimate:,} tokens, {estimate / bound:.0f} times."
    )


def rows(table: Table, model: str, length: int, ranks: int = 1, lora: bool = False) -> Work:
    options = table.options
    rows_a_step, length = (options.rows or (4 if table.trainers.on_gpu else 1)) * ranks, options.tokens or length
    staged = table.model(model, cuts_vocabulary=True)
    table.say(f"  {rows_a_step} x {length:,} tokens a step")
    return random_rows(table.folder, staged, length, rows_a_step, table.steps_for(rivals=3), lora)


def against_transformers(
    table: Table, work: Work, holds_heat: bool = False, recomputes: bool = False, is_llama: bool = True
) -> None:
    trainers, model = table.trainers, work.model
    count, length = recomputes * work.steps * work.rows_a_step, work.row_tokens

    def longhaul(name: str, program: object) -> Entrant:
        start = partial(trainers.longhaul, work, program=program, gradient_checkpointing=recomputes)
        return Entrant(name, start, recomputed_flops=count * model.recomputed_flops(length, is_whole=False))

    loop = partial(trainers.transformers, work, *["--recompute"] * recomputes)
    rivals = [Entrant("transformers", loop, recomputed_flops=count * model.recomputed_flops(length, is_whole=True))]
    if table.options.against and is_llama:  # earlier commits know no other family
        rivals.append(longhaul("the other longhaul", table.options.against))
    heat = [
        Entrant("tuned transformers", partial(loop, tuned=True)),
        Entrant("compiled transformers", partial(loop, "--compile", tuned=True), warming_steps=2),
        Entrant("tuned ms-swift", partial(trainers.swift, work, tuned=True, **SWIFT_AT_ITS_BEST)),
    ]
    if not trainers.on_gpu:
        trl = partial(trainers.trl, work, dict(trainer="sft"), tuned=True, gradient_checkpointing=False)
        heat.append(Entrant("tuned TRL", trl))
    table.compare(table.contest(work), longhaul("longhaul", "longhaul"), rivals, heat if holds_heat else [])
