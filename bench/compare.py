"""Runs longhaul and its peers in turn on the same model, tokens and cores, and compares speed and memory.

Name some rows, or none for all. The first use installs the peers (see install-peers). Figures are medians, with the
lowest and highest. Models and checkpoints go below TMPDIR: about 100 GB for the 8b shape.
"""

import argparse
import dataclasses
import inspect
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from common import GIB, SHAPES, Json, output_of, spread
from contest import Contest, Entrant
from peers import BENCH
from trainers import Run, Trainers, tuned_allocator
from workloads import CHATS_A_STEP, Model, Work, random_rows, real_chats, stage_model

FORMAT_VERSION = 1
TARGET_LENGTH_RATIO = 8


class Table:
    """One method a row. Its docstring is its help, with the time of a round of SmolLM2 on two AVX2 cores."""

    def __init__(self, options: argparse.Namespace, folder: Path, trainers: Trainers) -> None:
        self.options, self.folder, self.trainers = options, folder, trainers
        self.results: dict[str, Json] = {}
        self.result: Json = {}

    def short(self) -> None:
        """1,024-token rows, no recomputation, against transformers. 3 rounds of 1 minute."""
        work = self.rows(1024, steps=3)
        peer = Entrant("transformers", partial(self.trainers.transformers, work))
        self.at_equal_work(work, [peer], 3, gradient_checkpointing=False)

    def best(self) -> None:
        """The same, against transformers with a tuned allocator and torch.compile. 2 rounds of 2 minutes."""
        work, on_cpu = self.rows(1024, steps=3), not self.trainers.on_gpu
        train = partial(self.trainers.transformers, work, allocator=on_cpu)
        tuning = f"The allocator is {tuned_allocator('cpu')[0]}" if on_cpu else "Uncompiled, it has Liger's kernels"
        self.say(f"  {tuning}. torch.compile takes each layer, the last norm and the loss.")
        peers = [
            Entrant("transformers, tuned", train),
            Entrant("transformers, tuned and compiled", partial(train, "--compile")),
        ]
        self.at_equal_work(work, peers, 2, gradient_checkpointing=False)

    def long(self) -> None:
        """8,192-token rows, recomputation, against gradient checkpointing. 1 round of 6 minutes: one step each."""
        work = self.rows(8192, steps=1)
        peer = Entrant("transformers", partial(self.trainers.transformers, work, "--recompute"))
        self.at_equal_work(work, [peer], 1, gradient_checkpointing=True)

    def lora(self) -> None:
        """1,024-token rows, rank 8 on all linear modules, no dropout, against PEFT. 2 rounds of 1 minute."""
        work = self.rows(1024, steps=3, lora=True)
        peer = Entrant("transformers with PEFT", partial(self.trainers.transformers, work))
        start: Json = {} if self.options.alone else dict(adapters=self.trainers.adapter)
        self.at_equal_work(work, [peer], 2, gradient_checkpointing=False, lora_dropout=0, **start)

    def ranks(self) -> None:
        """Two ranks of one core or GPU, 1,024-token rows, against DDP. 1 round of 2 minutes."""
        work = self.rows(1024, steps=3, ranks=self.options.ranks)
        peer = Entrant("transformers under DDP", partial(self.trainers.transformers, work, ranks=self.options.ranks))
        self.at_equal_work(work, [peer], 1, ranks=self.options.ranks, gradient_checkpointing=False)

    def chat(self) -> None:
        """One epoch of --chats against `swift sft`, and the time from launch to first step. 1 round of 4 minutes."""
        self.against_swift(lora=False)

    def chat_lora(self) -> None:
        """The same with the default LoRA of both. 1 round of 4 minutes."""
        self.against_swift(lora=True)

    def longest(self) -> None:
        """The longest row that trains in --memory with --layers, against gradient checkpointing. 10 minutes."""
        model = stage_model(self.options.model, self.folder / "few-layers", self.trainers.device, self.options.layers)
        limit, probe = self.options.memory * GIB, self.options.tokens or 2048
        self.say(f"  {self.options.layers} of the model's layers, one step, {self.options.memory:g} GiB")
        rows = partial(random_rows, self.folder, model, rows_a_step=1, steps=1)

        def trial(name: str, train: Callable[[Work], Run], length: int) -> tuple[int, Run]:
            run = train(rows(length))
            self.record(name, run)
            self.say(f"  {name:<14}{length:>9,} tokens  {run.peak_bytes / GIB:.2f} GiB")
            return length, run

        def reach(first: tuple[int, Run], second: tuple[int, Run]) -> int:
            """Where the line through two trials' peaks meets the limit."""
            slope = (second[1].peak_bytes - first[1].peak_bytes) / (second[0] - first[0])
            if slope <= 0 or (length := second[0] + (limit - second[1].peak_bytes) / slope) < 2:
                raise RuntimeError("the trials give no length; change --tokens, the shortest trial's, or --memory")
            return int(length)

        theirs = partial(trial, "transformers", lambda work: self.trainers.transformers(work, "--recompute"))
        ours = partial(trial, "longhaul", partial(self.trainers.longhaul, gradient_checkpointing=True))
        short, own_short = theirs(probe), ours(probe)
        self.check_losses(abs(own_short[1].steps[0]["loss"] / short[1].steps[0]["loss"] - 1))
        bound = reach(short, theirs(reach(short, theirs(2 * probe))))
        length, run = confirmed = ours(int(self.options.times * bound))
        verdict = "trained" if run.peak_bytes <= limit else "DID NOT FIT"
        self.say(f"  transformers reaches the limit at {bound:,} tokens.")
        self.say(f"  At {length / bound:.1f} times that, longhaul {verdict}.")
        estimate = reach(own_short, confirmed)
        self.say(
            f"  By extrapolation, not run, it reaches the limit at {estimate:,} tokens, {estimate / bound:.0f} times."
        )

    @cached_property
    def model(self) -> Model:
        return stage_model(self.options.model, self.folder / "model", self.trainers.device)

    def rows(self, length: int, steps: int, ranks: int = 1, lora: bool = False) -> Work:
        options, on_gpu = self.options, self.trainers.on_gpu
        rows_a_step = (options.rows or (4 if on_gpu else 1)) * ranks
        steps = options.steps or (6 if on_gpu else steps)
        work = random_rows(self.folder, self.model, options.tokens or length, rows_a_step, steps, lora)
        self.say(f"  {work.steps} x {rows_a_step} x {work.row_tokens:,} tokens (steps, rows, length), all labelled")
        return work

    def at_equal_work(self, work: Work, peers: list[Entrant], rounds: int, ranks: int = 1, **keys: object) -> None:
        ours = Entrant("longhaul", partial(self.trainers.longhaul, work, ranks, **keys))
        contest = self.hold(Contest(work, [*peers, ours]), rounds)
        if not self.options.alone:
            peer = contest.fastest(peers)
            self.say(f"  At equal work, against {peer.name}: {contest.ratios(ours, peer)}")

    def against_swift(self, lora: bool) -> None:
        options, trainers = self.options, self.trainers
        if not (self.model.directory / "tokenizer.json").exists():
            self.say("  skipped: the model has no tokenizer")
            return
        work = real_chats(self.folder, self.model, options.chats, options.chat_tokens, options.tokens or 1024, lora)
        self.say(f"  {work.tokens:,} tokens of {options.chats.name} in {work.steps} x {CHATS_A_STEP} chats, or fewer")
        tuned: Json = dict(gradient_checkpointing=False, optim="adamw_torch_fused", dataloader_num_workers=0)
        tuned |= dict(attn_impl="sdpa") | (dict(use_liger_kernel=True) if trainers.on_gpu else {})
        self.say(f"  swift's best flags are {tuned} and the best batch size; its packing needs FlashAttention")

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
        contest = self.hold(Contest(work, [defaults, *flagged, unpacked, packed], whole_epoch=True), 1)
        if options.alone:
            return
        best = contest.fastest(flagged)
        self.say(f"  Against its defaults, which recompute: {contest.ratios(packed, defaults)}")
        self.say(f"  Against its best flags: {contest.ratios(packed, best)}")
        self.say(f"  Without packing, against its best flags: {contest.ratios(unpacked, best)}")
        self.say("  None of these is equal work: both skip unlabelled logits, and longhaul pads nothing.")
        # The first run fills swift's data cache.
        theirs = [
            min(run.launch_seconds for run in runs) for runs in zip(*(each.runs for each in flagged), strict=True)
        ]
        own = [run.launch_seconds for run in packed.runs]
        ratio = spread((first / second for first, second in zip(own, theirs, strict=True)), 3)
        self.say(
            f"  Launch to first step, data cached: {spread(own)} s against {spread(theirs)} s, {ratio} of its time"
        )

    def hold(self, contest: Contest, rounds: int) -> Contest:
        contest.entrants = [entrant for entrant in contest.entrants if entrant.is_ours or not self.options.alone]
        self.result |= dict(tokens=contest.work.tokens, flops=contest.work.flops)
        for _ in range(self.options.rounds or (3 if self.trainers.on_gpu else rounds)):
            for entrant in contest.entrants:
                entrant.runs.append(entrant.train())
                self.record(entrant.name, entrant.runs[-1])
        self.say("\n".join(contest.table()))
        if (gap := contest.loss_gap()) is not None:
            self.check_losses(gap)
        return contest

    def check_losses(self, gap: float) -> None:
        if not gap <= (2e-2 if self.trainers.on_gpu else 1e-4):
            raise RuntimeError(f"the losses differ by {gap:.1e}, so the trainers did not do the same work")
        self.say(f"  The losses agree to {gap:.1e}")

    def record(self, name: str, run: Run) -> None:
        self.result["runs"].append(dict(name=name) | dataclasses.asdict(run))
        self.save()

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.result["report"] += text.split("\n")
        self.save()

    def save(self) -> None:
        figures = dict(format_version=FORMAT_VERSION, options=vars(self.options), rows=self.results)
        draft = self.options.json.with_suffix(".partial")
        draft.write_text(json.dumps(figures, indent=1, default=str))
        draft.replace(self.options.json)

    def run(self, name: str) -> bool:
        """Whether the row succeeded. One that fails does not cost the others."""
        self.result = self.results[name] = dict(report=[], runs=[])
        self.say(f"{name}: {help_of(name).split('. ')[0]}")
        try:
            ROWS[name](self)
        except RuntimeError as error:
            self.say(f"  FAILED: {error}")
            return False
        return True


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        Table.short,
        Table.best,
        Table.lora,
        Table.chat,
        Table.chat_lora,
        Table.ranks,
        Table.long,
        Table.longest,
    )
}


def help_of(row: str) -> str:
    return inspect.getdoc(ROWS[row]) or ""


def read_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<11}{help_of(name)}" for name in ROWS)
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"rows, with times for SmolLM2 on two AVX2 cores:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW")
    add("--device", choices=["cpu", "cuda"], help="by default that of the build")
    add("--cores", type=int, help="2 on a CPU, all beside a GPU")
    shapes = f"a hub id, a directory, or a shape with random weights: {', '.join(SHAPES)}"
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help=shapes)
    add("--rounds", type=int, help="of every trainer in turn")
    add("--steps", type=int, help="in a run; the first of several warms up")
    add("--tokens", type=int, help="in a row; for longest, in the shortest trial")
    add("--rows", type=int, help="that a rank takes in a step: 1 on a CPU, 4 on a GPU")
    add("--ranks", type=int, default=2, help="of the row ranks")
    add("--chats", type=Path, default=BENCH.parent / "inputs/helpdesk.jsonl", help="OpenAI or ShareGPT records")
    add("--chat-tokens", type=int, default=3000, help="how much of that file to take")
    add("--swift-batches", type=int, nargs="+", default=[1, 4], choices=[1, 2, 4, 8, 16], help="batch sizes to try")
    add("--memory", type=float, default=8, help="for longest, in GiB")
    add("--layers", type=int, default=1, help="for longest")
    add("--times", type=float, default=TARGET_LENGTH_RATIO, help="for longest: the multiple of the peer's row to try")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a key for longhaul")
    add("--alone", action="store_true", help="runs no peer, except in longest")
    add("--json", type=Path, default=Path("output/compare.json"), help="gets every figure as soon as it is measured")
    options = parser.parse_args()
    if unknown := set(options.names) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}; the rows are {', '.join(ROWS)}")
    if not all("=" in pair for pair in options.set):
        parser.error("--set takes KEY=VALUE")
    program = shutil.which("longhaul")
    if not program:
        parser.error("longhaul is not on PATH; run this through scripts/with-env")
    options.device = options.device or ("cuda" if Path(program).parents[1].name.startswith("cuda") else "cpu")
    return options


def main() -> None:
    options = read_options()
    cores = sorted(os.sched_getaffinity(0))[: options.cores or (2 if options.device == "cpu" else None)]
    os.sched_setaffinity(0, cores)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    version = ", ".join(output_of(["longhaul", "--version"]).splitlines()[:2])
    print(
        f"{version}, {options.model}, {options.device}, {len(cores)} cores; raw figures in {options.json}", flush=True
    )
    with tempfile.TemporaryDirectory() as folder:
        trainers = Trainers(Path(folder), options.device, dict(pair.split("=", 1) for pair in options.set))
        table = Table(options, Path(folder), trainers)
        failed = [name for name in dict.fromkeys(options.names or ROWS) if not table.run(name)]
        trainers.close()
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
