"""Speed and memory of Qwen3.5's hybrid layers on two CPU cores. Name some parts, or none for all: about 4 minutes."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import SHAPES, Json, job, spread, steady, train

STEPS = 2  # the first warms up


@dataclass(frozen=True)
class Sizes:
    model: Json
    row_tokens: int
    one_layer: Json  # of gated DeltaNet, with next to nothing around it
    lengths: tuple[int, ...]
    rounds: int


def sizes_of(model: Json, row_tokens: int, lengths: tuple[int, ...], rounds: int) -> Sizes:
    around = dict(vocab_size=64, hidden_size=model["hidden_size"] // 4, intermediate_size=16, num_hidden_layers=1)
    heads = {key: model[key] // 2 for key in ("linear_num_key_heads", "linear_num_value_heads")}
    return Sizes(model, row_tokens, model | around | heads | dict(layer_types=["linear_attention"]), lengths, rounds)


def length(folder: Path, sizes: Sizes) -> None:
    def run(tokens: int) -> list[Json]:
        return train(job(folder, sizes.one_layer, tokens, 1, STEPS))

    idle_bytes = run(8)[-1]["peak_device_bytes"]
    rounds = [{tokens: run(tokens) for tokens in sizes.lengths} for _ in range(sizes.rounds + 1)]
    for tokens in sizes.lengths:
        microseconds = spread((1e6 / steady(runs[tokens]) for runs in rounds), 0)
        ratio = spread(steady(runs[sizes.lengths[0]]) / steady(runs[tokens]) for runs in rounds)
        size = (rounds[0][tokens][-1]["peak_device_bytes"] - idle_bytes) / tokens
        print(
            f"a token of {tokens:,}: {size:,.0f} bytes, {microseconds} microseconds, {ratio} of the shortest row's time"
        )


def ranks(folder: Path, sizes: Sizes) -> None:
    keys = job(folder, sizes.model, sizes.row_tokens, 1, STEPS)
    ring_sizes = {"Ulysses": 1, "ring": 2}
    shares: dict[str, list[float]] = {name: [] for name in ring_sizes}
    for _ in range(sizes.rounds):
        one_core = steady(train(keys, 1, threads=1))
        for name, ring in ring_sizes.items():
            layout = dict(sequence_parallel_size=2, context_parallel_size=ring)
            shares[name].append(steady(train(keys | layout, 2, threads=1)) / (2 * one_core))
    for name, values in shares.items():
        print(f"two one-core sequence ranks, {name}: {spread(values)} of twice one core's tokens/s")


def main() -> None:
    parts = {part.__name__: part for part in (length, ranks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--tiny", action="store_true", help="only shows that the benchmark works")
    options = parser.parse_args()
    if unknown := set(options.names) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    model = SHAPES["qwen3.5-4-layers"]
    sizes = sizes_of(model, 2048, (4096, 10240, 20480, 40960), 2)
    if options.tiny:
        small = dict(vocab_size=64, hidden_size=64, intermediate_size=64, head_dim=16)
        sizes = sizes_of(model | small | dict(linear_key_head_dim=16, linear_value_head_dim=16), 128, (128, 256), 1)
    for name in options.names or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), sizes)


if __name__ == "__main__":
    main()
