"""Speed and memory of a mixture of experts on two CPU cores. About 4 minutes."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import GIB, SHAPES, Json, job, spread, steady, train

STEPS = 2  # the first warms up


@dataclass(frozen=True)
class Sizes:
    model: Json
    row_tokens: int
    rounds: int


def ranks(folder: Path, sizes: Sizes) -> None:
    """Every core has one row a step."""
    speeds, memories = [], []
    for _ in range(sizes.rounds):
        one = train(job(folder, sizes.model, sizes.row_tokens, 1, STEPS), 1, threads=1)
        keys = job(folder, sizes.model, sizes.row_tokens, 2, STEPS) | dict(expert_model_parallel_size=2, zero_stage=1)
        two = train(keys, 2, threads=1)
        speeds.append(steady(two) / (2 * steady(one)))
        memories = [run[-1]["peak_device_bytes"] / GIB for run in (two, one)]
    print(f"two one-core expert ranks: {spread(speeds)} of twice one core's tokens/s")
    print("a rank's tensors: {:.2f} GiB, against {:.2f} on one rank".format(*memories))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only shows that the benchmark works")
    options = parser.parse_args()
    sizes = Sizes(SHAPES["qwen3-moe-4-layers"], 2048, options.rounds)
    if options.tiny:
        sizes = Sizes(sizes.model | dict(vocab_size=64, hidden_size=64, moe_intermediate_size=8, head_dim=16), 128, 1)
    with tempfile.TemporaryDirectory() as folder:
        ranks(Path(folder), sizes)


if __name__ == "__main__":
    main()
