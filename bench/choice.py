"""Whether the layout that a launch chooses fits its memory, and on two ranks is the fastest that does.

python bench/choice.py [NUMBER ...]
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import Json, flags, job, mpirun, output_of, shape, spread
from launch import descendants, send

MIB = 2**20
STEPS, HEATS, ROUNDS = 4, 2, 7
SP, CP = "sequence_parallel_size", "context_parallel_size"
TP, PP = "tensor_model_parallel_size", "pipeline_model_parallel_size"
MESHES: list[Json] = [{SP: 1}, {SP: 2, CP: 1}, {CP: 2}, {TP: 2}, {PP: 2}]
MODELS = {
    "wide": shape(2048, 512, 1536, 2, 8, 4, True),
    "deep": shape(1024, 256, 768, 8, 4, 2, False),
    "one KV head": shape(1024, 256, 768, 4, 4, 1, True),
    "large head": shape(32768, 256, 768, 2, 4, 2, False),
}


@dataclass(frozen=True)
class Case:
    model: str
    lengths: tuple[int, ...]  # of a step's rows
    ranks: int
    cap_mib: int
    lora: bool = False


CASES = [
    Case("wide", (256,) * 4, 2, 1024),
    Case("wide", (1024,), 2, 1024),
    Case("wide", (256,) * 4, 2, 270),
    Case("deep", (64,) * 16, 2, 1024),
    Case("deep", (768, 128, 128), 2, 1024),
    Case("deep", (768,) * 2, 2, 270),
    Case("one KV head", (2048,), 2, 265),
    Case("large head", (320,) * 3, 2, 400),
    Case("wide", (512,) * 2, 2, 1024, lora=True),
    Case("deep", (2048,), 1, 380),
    Case("deep", (1024,) * 2, 3, 270),
    Case("one KV head", (2048,) * 2, 4, 245),
    Case("large head", (512,) * 4, 4, 320),
]


class Runner:
    """An endless launch on two ranks that is paused between its turns, so that layouts alternate within a second."""

    def __init__(self, keys: Json, folder: Path) -> None:
        self.log = folder / "logging.jsonl"
        endless = dict(output_dir=folder, max_steps=10**6, save_steps=0, save_minutes=0, report_to="none")
        self.process = start(keys | endless, 2)

    def __enter__(self) -> "Runner":
        self.run_to(1)
        return self

    def __exit__(self, *_: object) -> None:
        self.send(signal.SIGKILL)
        self.process.communicate()

    def send(self, number: signal.Signals) -> None:
        send(descendants(self.process.pid), number)

    def lines(self) -> list[str]:
        return self.log.read_text().split("\n")[:-1] if self.log.exists() else []

    def run_to(self, steps: int) -> Json:
        self.send(signal.SIGCONT)
        while len(self.lines()) < steps:
            if self.process.poll() is not None:
                sys.exit(self.process.communicate()[1])
            time.sleep(0.01)
        self.send(signal.SIGSTOP)
        return dict(json.loads(self.lines()[-1]))

    def turn(self) -> Json:
        """The record of a step that no pause fell into."""
        return self.run_to(len(self.lines()) + 2)


def keys_of(case: Case, folder: Path) -> Json:
    keys = job(folder, MODELS[case.model], max(case.lengths), len(case.lengths), STEPS)
    rows = [json.loads(line)["input_ids"] for line in keys["dataset"].read_text().splitlines()]
    cut = (dict(input_ids=row[:length]) for row, length in zip(rows, case.lengths * STEPS, strict=True))
    keys["dataset"].write_text("".join(json.dumps(row) + "\n" for row in cut))
    keys |= {TP: "auto", "micro_batch_size": "auto", "gradient_checkpointing": "auto"}
    return keys | dict(device_memory=case.cap_mib * MIB, tuner_type="lora" if case.lora else "full")


def start(keys: Json, ranks: int) -> subprocess.Popen[str]:
    command = [*mpirun(ranks), "longhaul", "train", *flags(keys)]
    environment = os.environ | dict(OMP_NUM_THREADS="1")
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def peak_bytes(keys: Json, ranks: int) -> int:
    """Resident in the fullest rank of a whole run, with its checkpoints and its export."""
    with start(keys | dict(save_only_model=False, save_steps=2), ranks) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(process.communicate()[1])
    return usage.ru_maxrss * 1024


def plan(keys: Json, ranks: int) -> Json:
    return dict(json.loads(output_of(["longhaul", "plan", f"--ranks={ranks}", "--json", *flags(keys)], threads=1)))


def name_of(planned: Json) -> str:
    recomputation = planned["recomputation"].partition(",")[0]
    return (
        f"{planned['layout']}, ZeRO {planned['zero_stage']}, micro-batch {planned['micro_batch_size']}, {recomputation}"
    )


def with_plans(keys: Json, layouts: list[Json]) -> list[tuple[Json, Json]]:
    with ThreadPoolExecutor(2) as pool:
        return list(zip(layouts, pool.map(lambda layout: plan(keys | layout, 2), layouts), strict=True))


def rivals(case: Case, keys: Json, chosen: Json) -> dict[str, Json]:
    """Every mesh; and on the chosen one, other ZeRO stages, micro-batches and no recomputation. All that might fit."""
    splits_ulysses = MODELS[case.model]["num_key_value_heads"] > 1
    meshes = with_plans(keys, [mesh for mesh in MESHES if splits_ulysses or mesh.get(CP) != 1])
    own = next(mesh for mesh, planned in meshes if planned["layout"] == chosen["layout"])
    changes: list[Json] = [dict(zero_stage=1), dict(zero_stage=2), dict(gradient_checkpointing=False)]
    changes += [dict(micro_batch_size=1), dict(micro_batch_size=len(case.lengths))]
    layouts = meshes + with_plans(keys, [own | change for change in changes])
    return {
        name_of(planned): layout
        for layout, planned in layouts
        if name_of(planned) != name_of(chosen) and planned["memory"]["total"] < 1.1 * keys["device_memory"]
    }


def race(keys: Json, layouts: dict[str, Json]) -> str:
    """Heats find the fastest rival that fits. Fresh rounds then time it, so that its luck does not count."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        own, *others = (
            stack.enter_context(Runner(keys | layout, folder / str(number)))
            for number, layout in enumerate([{}, *layouts.values()])
        )
        runners = dict(zip(layouts, others, strict=True))
        heats = [{name: runner.turn() for name, runner in runners.items()} for _ in range(HEATS)]
        fitting = [name for name in runners if heats[-1][name]["peak_host_bytes"] <= keys["device_memory"]]
        if not fitting:
            return "no other layout fits"
        fastest = min(fitting, key=lambda name: min(heat[name]["step_seconds"] for heat in heats))
        ratios = [own.turn()["step_seconds"] / runners[fastest].turn()["step_seconds"] for _ in range(ROUNDS)]
    return f"{spread(ratios)} of the time of the fastest of {len(fitting)} others ({fastest})"


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no paused rank is left behind
    for number in map(int, sys.argv[1:]) if sys.argv[1:] else range(1, len(CASES) + 1):
        case = CASES[number - 1]
        with tempfile.TemporaryDirectory() as folder:
            keys = keys_of(case, Path(folder))
            chosen = plan(keys, case.ranks)
            peak = peak_bytes(keys, case.ranks)
            print(f"{number}. {case}\n   {name_of(chosen)}\n   {peak / MIB:.0f} of {case.cap_mib} MiB", flush=True)
            if case.ranks == 2:
                print(f"   {race(keys, rivals(case, keys, chosen))}", flush=True)


if __name__ == "__main__":
    main()
