"""How fast data is prepared and streamed, how full its rows are, and whether rows of over 2 GiB reach every rank.

It makes its own data, and writes up to 4 GiB below TMPDIR.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import GIB, Json, flags, mpirun, output_of, spread
from peers import BENCH, peer_python

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW_TOKENS = 4096
ROUNDS = 3
CHATS = 12_000


class Prose:
    """Seeded text: a tokenizer's words by Zipf's law, with punctuation, numbers and a long tail of made-up words."""

    def __init__(self, model: Path) -> None:
        self.rng = np.random.default_rng(0)
        vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
        words = [token[1:] for token in sorted(vocabulary, key=vocabulary.get) if re.fullmatch("[Ġ▁][A-Za-z]+", token)]
        words += [first + second.lower() for first, second in self.rng.choice(words, (200_000, 2))]
        for rank in range(4, len(words), 7):
            words[rank] += str(self.rng.choice([",", ".", ".\n", "'s", f" {rank}"]))
        shares = 1 / np.arange(3, len(words) + 3)
        self.words = np.array(words, dtype=object)[self.rng.choice(len(words), 4_000_000, p=shares / shares.sum())]

    def text(self, usual_words: int) -> str:
        count = int(np.clip(usual_words * self.rng.lognormal(0, 0.8), 1, 20 * usual_words))
        start = self.rng.integers(len(self.words) - count)
        return " ".join(self.words[start : start + count]).strip()

    def chat(self) -> Json:
        turns = [("user", 25), ("assistant", 100)] * int(self.rng.choice([1, 1, 1, 2, 2, 3, 5]))
        return dict(messages=[dict(role=role, content=self.text(words)) for role, words in turns])


@dataclass
class Prepared:
    seconds: float
    peak_bytes: int
    summary: str

    def number(self, pattern: str) -> int:
        return int(re.findall(pattern, self.summary)[0].replace(",", ""))

    @property
    def tokens(self) -> int:
        return self.number(r"kept, with ([\d,]+) tokens")


def prepare(model: Path, dataset: Path, **keys: object) -> Prepared:
    """The whole command, from its start to the synced cache file."""
    cache = dataset.with_name("cache")
    keys |= dict(global_batch_size=16, max_dropped_share=1)  # rows of the full length, whatever the scale
    command = ["longhaul", "prepare", *flags(dict(model=model, dataset=dataset, cache_dir=cache) | keys)]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        summary = "".join(process.stderr or ())
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"longhaul prepare failed:\n{summary}")
    shutil.rmtree(cache)
    return Prepared(seconds, usage.ru_maxrss * 1024, summary)


def write_chats(folder: Path, model: Path, scale: float) -> Path:
    prose, file = Prose(model), folder / "chats.jsonl"
    file.write_text("".join(json.dumps(prose.chat()) + "\n" for _ in range(int(CHATS * scale))))
    return file


def speed(folder: Path, model: Path, scale: float) -> None:
    file, cores = write_chats(folder, model, scale), len(os.sched_getaffinity(0))
    ours, theirs = [], []
    for turn in range(ROUNDS):
        own = prepare(model, file, max_length=ROW_TOKENS, truncation_strategy="split")
        peer = json.loads(output_of([peer_python(), BENCH / "data_peer.py", model, file, folder / str(turn), cores]))
        if abs(own.tokens - peer["tokens"]) > own.tokens / 1000:  # a part without a target is dropped
            sys.exit(f"longhaul made {own.tokens} tokens, and the peer {peer['tokens']}")
        ours.append(own.seconds)
        theirs.append(min(peer["seconds"].values()))
    print(f"speed    {file.stat().st_size / 1e6:.0f} MB of chats, {own.tokens:,} tokens, on {cores} cores")
    print(f"speed    longhaul prepare {spread(ours)} s, datasets.map {spread(theirs)} s")
    print(f"speed    times as fast: {spread(other / own for own, other in zip(ours, theirs, strict=True))}")


def fill(folder: Path, model: Path, scale: float) -> None:
    done = prepare(model, write_chats(folder, model, scale), max_length=ROW_TOKENS)
    rows, samples = done.number(r"([\d,]+) rows? of up to"), done.number(r"([\d,]+) samples kept")
    print(f"fill     {samples:,} chats in {rows:,} rows of {ROW_TOKENS:,}: {done.tokens / rows / ROW_TOKENS:.2%} full")


def pack(_folder: Path, _model: Path, scale: float) -> None:
    print(output_of(["data_rows", "pack", int(1e6 * scale)]), end="")


def growing_text(file: Path, model: Path, scale: float) -> Iterator[int]:
    """Yields the file's size at 100 MB, and again at 1 GB."""
    prose, size = Prose(model), 0
    with file.open("w") as out:
        for wanted in (1e8 * scale, 1e9 * scale):
            while size < wanted:
                size += out.write(json.dumps(dict(text=prose.text(600))) + "\n")
            out.flush()
            os.fsync(out.fileno())
            yield size


def linear(folder: Path, model: Path, scale: float) -> None:
    file, rates = folder / "texts.jsonl", []
    for size in growing_text(file, model, scale):
        done = prepare(model, file, max_length=ROW_TOKENS, packing_strategy="concat")
        rates.append(done.seconds / size)
        print(
            f"linear   {size / 1e6:,.0f} MB of text, {done.tokens:,} tokens: {done.seconds:.1f} s,",
            f"{size / 1e6 / done.seconds:.1f} MB/s, {done.peak_bytes / GIB:.2f} GiB resident",
        )
    print(f"linear   time a byte, large against small: {rates[1] / rates[0]:.2f}")


def stream(folder: Path, model: Path, scale: float) -> None:
    file = folder / "texts.jsonl"
    for _ in growing_text(file, model, scale):
        print(output_of(["data_rows", "stream", file, model]), end="")


def large(folder: Path, _model: Path, scale: float) -> None:
    file = folder / "rows.jsonl"
    records = ([(record * 193 + at * 7) % 49152 for at in range(ROW_TOKENS)] for record in range(251))
    file.write_text("".join(json.dumps(dict(input_ids=ids)) + "\n" for ids in records))
    print(output_of([*mpirun(2), "data_rows", "share", file, int(70_000 * scale), folder / "cache"]), end="")


def main() -> None:
    parts = {part.__name__: part for part in (speed, fill, pack, linear, stream, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--model", type=Path, help=f"a directory with a tokenizer and template; by default {MODEL}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of all data")
    given = parser.parse_args()
    if not set(given.parts) <= parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    model = given.model or Path(output_of(["longhaul", "fetch", MODEL]).strip())
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), model, given.scale)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
