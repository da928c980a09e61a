"""Runs longhaul and its peers in turn on the same model, tokens and cores, and compares speed and memory.

Name some rows, or none for all. The first use installs the peers (see install-peers). Figures are medians, with the
lowest and highest. Models and checkpoints go below TMPDIR: about 100 GB for the 8b shape.
"""

import argparse
import inspect
import os
import shutil
import sys
import tempfile
from pathlib import Path

import chat_rows
import equal_work
import network
import preferences
import qlora
import vision
from common import SHAPES, output_of
from peers import BENCH
from table import ROUNDS, Table
from trainers import Trainers

TARGET_LENGTH_RATIO = 8

ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        equal_work.short,
        equal_work.best,
        equal_work.long,
        equal_work.lora,
        qlora.qlora,
        equal_work.ranks,
        equal_work.hybrid,
        equal_work.experts,
        vision.vision,
        vision.vision_training,
        preferences.dpo,
        preferences.dpo_long_prompts,
        chat_rows.chat,
        chat_rows.chat_lora,
        network.hosts,
        equal_work.longest,
    )
}


def help_of(row: str) -> str:
    return (inspect.getdoc(ROWS[row]) or "").partition("\n")[0]


def run(table: Table, row: str) -> bool:
    """Whether the row succeeded. One that fails does not cost the others."""
    table.begin(row)
    table.say(f"{row}: {help_of(row)}")
    try:
        ROWS[row](table)
    except RuntimeError as error:
        table.say(f"  FAILED: {error}")
        return False
    finally:
        table.trainers.end_launches()
    return True


def read_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<18}{help_of(name)}" for name in ROWS)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW")
    add("--device", choices=["cpu", "cuda"], help="by default that of the build")
    add("--cores", type=int, help="2 on a CPU, all beside a GPU")
    add("--model", help=f"a hub id, a directory, or a shape with random weights: {', '.join(SHAPES)}")
    add("--layers", type=int, help="keeps only so many, and that share of a tower or of random tokens' vocabulary")
    add("--against", type=os.path.abspath, metavar="PROGRAM", help="another longhaul, for short, best, long and hosts")
    add("--peers", nargs="+", default=[""], metavar="WORD", help="lets only peers with such a word in their name race")
    add("--heat-seconds", type=float, default=300, help="that a peer may take to start, compile and warm up")
    add("--rounds", type=int, help=f"of every trainer in turn; {ROUNDS} by default")
    add("--steps", type=int, help="in a launch on GPUs, of which the first warms up; a CPU's turn is one step")
    add("--tokens", type=int, help="in a row; for longest, in the shortest trial")
    add("--rows", type=int, help="that a rank takes in a step: 1 on a CPU, 4 on a GPU")
    add("--ranks", type=int, default=2, help="of the row ranks")
    add("--chats", type=Path, default=BENCH.parent / "inputs/helpdesk.jsonl", help="OpenAI or ShareGPT records")
    add("--chat-tokens", type=int, default=3000, help="how much of that file to take")
    add("--swift-batches", type=int, nargs="+", default=[1, 4], choices=[1, 2, 4, 8, 16], help="batch sizes to try")
    add("--memory", type=float, default=8, help="for longest, in GiB")
    add("--times", type=float, default=TARGET_LENGTH_RATIO, help="for longest: the multiple of the peer's row to try")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a key for longhaul")
    add("--alone", action="store_true", help="runs no peer, except in longest")
    add("--json", type=Path, default=Path("output/compare.json"), help="gets each row's figures")
    options = parser.parse_args()
    if unknown := set(options.names) - ROWS.keys():
        parser.error(f"no such row: {', '.join(unknown)}; the rows are {', '.join(ROWS)}")
    if not all("=" in pair for pair in options.set):
        parser.error("--set takes KEY=VALUE")
    if options.against and not shutil.which(options.against):
        parser.error(f"--against: {options.against} is no program")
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
    print(f"{version}, {options.device}, {len(cores)} cores; raw figures in {options.json}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        trainers = Trainers(Path(folder), options.device, dict(pair.split("=", 1) for pair in options.set))
        table = Table(options, Path(folder), trainers)
        failed = [name for name in dict.fromkeys(options.names or ROWS) if not run(table, name)]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
