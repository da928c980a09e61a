"""How long a save of SmolLM2's state stalls training, against torch.save with fsync; and what the vote costs.

It writes below TMPDIR, so point that at the file system in question.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import SHAPES, job, output_of, spread, steady, train
from peers import PEER_LOOP

ROUNDS = 3
STEPS_BETWEEN_SAVES = 4  # enough for the save before to have been written


def compare(folder: Path) -> None:
    keys = job(folder, SHAPES["smollm2"], 256, 1, 2 * STEPS_BETWEEN_SAVES + 2)
    keys |= dict(model_init="pretrained", save_only_model=False, save_steps=STEPS_BETWEEN_SAVES)
    peer = [sys.executable, PEER_LOOP, keys["model"]]
    output_of(peer)
    peer += ["--dataset", job(folder, SHAPES["smollm2"], 16, 1, 2)["dataset"], "--save-to", folder / "state.pt"]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(sum(step["timers"]["save"] for step in train(keys, threads=2)) / 2)
        theirs.append(sum(json.loads(line)["save_seconds"] for line in output_of(peer, 2).splitlines()) / 2)
    print(f"a save stalls longhaul     {spread(ours)} s")
    print(f"torch.save with fsync      {spread(theirs)} s")
    print(f"ratio                      {spread(own / other for own, other in zip(ours, theirs, strict=True))}")

    steps = train(job(folder, SHAPES["smollm2"], 256, 2, 5), ranks=2, threads=1)
    vote = max(step["timers"]["vote"] for step in steps[1:])
    print(f"slowest vote on two ranks  {1e6 * vote:.0f} us, {vote / steady(steps, 'step_seconds'):.4%} of a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch))
