"""Runs longhaul and a transformers loop in turn on the same weights and tokens, and compares speed and memory.

On a GPU the peer has Liger's kernels and bfloat16 autocast, and longhaul's model-FLOP utilisation is printed too.
With several ranks only longhaul runs. Models and checkpoints go below TMPDIR: about 50 GB for the 8b shape.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from common import GIB, SHAPES, Json, job, output_of, spread, steady, train

PEER = Path(__file__).with_name("peer.py")
GPU_PEER_PACKAGES = ["torch==2.10.0", "transformers==5.9.0", "liger-kernel==0.8.7"]


def gpu_python() -> Path:
    """The tests' Python has no CUDA, so the peer gets an environment of its own. The first use needs the network."""
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "longhaul/gpu-peer"
    if not (home / "complete").exists():
        output_of([sys.executable, "-m", "venv", home])
        output_of([home / "bin/pip", "install", *GPU_PEER_PACKAGES])
        (home / "complete").touch()
    return home / "bin/python"


def describe(name: str, runs: list[list[Json]], memory: str) -> None:
    speeds = spread(map(steady, runs), 1)
    print(f"{name:<14}{speeds} tokens/s, peak {spread(run[-1][memory] / GIB for run in runs)} GiB")
    if "mfu" in runs[0][0]:
        print(f"{'':<14}{spread((100 * steady(run, 'mfu') for run in runs), 1)}% of the bfloat16 peak")


def compare(options: argparse.Namespace, folder: Path) -> None:
    on_gpu = options.device == "cuda"
    model = SHAPES[options.shape or ("smollm2" if not on_gpu else "1.7b" if options.ranks < 4 else "8b")]
    rows = options.rows or (4 if on_gpu else 1) * options.ranks
    keys = job(folder, model, options.tokens or (8192 if on_gpu else 1024), rows, options.steps)
    keys |= dict(device=options.device, gradient_checkpointing="auto", zero_stage=options.zero_stage)
    memory = "peak_device_bytes" if on_gpu else "peak_host_bytes"
    if options.ranks > 1:
        describe("longhaul", [train(keys, options.ranks) for _ in range(options.rounds)], memory)
        return

    peer = [gpu_python() if on_gpu else sys.executable, PEER, keys["model"]]
    output_of(peer)
    peer += ["--dataset", keys["dataset"], "--rows-a-step", rows, "--device", options.device]
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(train(keys | dict(model_init="pretrained"), threads=options.threads))
        theirs.append([json.loads(line) for line in output_of(peer, options.threads).splitlines() if line[:1] == "{"])
    gap = max(abs(own["loss"] / other["loss"] - 1) for own, other in zip(ours[0], theirs[0], strict=True))
    if gap > (1e-2 if on_gpu else 1e-4):
        sys.exit(f"the losses differ by {gap:.1e}, so the two did not do the same work")
    describe("longhaul", ours, memory)
    describe("transformers", theirs, memory)
    pairs = list(zip(ours, theirs, strict=True))
    print(f"speed ratio   {spread(steady(own) / steady(other) for own, other in pairs)}")
    print(f"memory ratio  {spread(own[-1][memory] / other[-1][memory] for own, other in pairs)}")
    print(f"losses agree to {gap:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shape", choices=SHAPES, help="smollm2 on a CPU, 1.7b on GPUs, 8b on four or more")
    parser.add_argument("--tokens", type=int, help="in a row: 1024 on a CPU, 8192 on GPUs")
    parser.add_argument("--rows", type=int, help="in a step")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--zero-stage", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
