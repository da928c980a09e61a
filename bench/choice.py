"""Whether the layout that a launch chooses fits its memory, and on two ranks is the fastest that does.

python bench/choice.py [NUMBER ...]
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import Json, flags, job, mpirun, output_of, shape, spread

MIB = 2**20
STEPS, ROUNDS = 4, 3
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
    Case("wide", (256,) * 4, 2, 290),
    Case("deep", (64,) * 16, 2, 1024),
    Case("deep", (768, 128, 128), 2, 1024),
    Case("deep", (768,) * 2, 2, 300),
    Case("one KV head", (2048,), 2, 265),
    Case("large head", (320,) * 3, 2, 400),
    Case("wide", (512,) * 2, 2, 1024, lora=True),
    Case("deep", (2048,), 1, 380),
    Case("deep", (1024,) * 2, 3, 270),
    Case("one KV head", (2048,) * 2, 4, 245),
    Case("large head", (512,) * 4, 4, 320),
]


@dataclass
class Run:
    seconds: float  # of a step
    peak_bytes: int  # resident in the fullest rank, from start to export


def keys_of(case: Case, folder: Path) -> Json:
    keys = job(folder, MODELS[case.model], max(case.lengths), len(case.lengths), STEPS)
    rows = [json.loads(line)["input_ids"] for line in keys["dataset"].read_text().splitlines()]
    cut = (dict(input_ids=row[:length]) for row, length in zip(rows, case.lengths * STEPS, strict=True))
    keys["dataset"].write_text("".join(json.dumps(row) + "\n" for row in cut))
    keys |= {TP: "auto", "micro_batch_size": "auto", "gradient_checkpointing": "auto"}
    return keys | dict(device_memory=case.cap_mib * MIB, tuner_type="lora" if case.lora else "full")


def run(keys: Json, ranks: int) -> Run:
    command = [*mpirun(ranks), "longhaul", "train", *flags(keys)]
    with tempfile.TemporaryFile("w+") as said:
        process = subprocess.Popen(command, env=os.environ | dict(OMP_NUM_THREADS="1"), stdout=said, stderr=said)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode != 0:
            said.seek(0)
            sys.exit(said.read())
    steps = [json.loads(line) for line in (keys["output_dir"] / "logging.jsonl").read_text().splitlines()]
    shutil.rmtree(keys["output_dir"])
    return Run(statistics.median(step["step_seconds"] for step in steps[1:]), usage.ru_maxrss * 1024)


def plan(keys: Json, ranks: int) -> Json:
    return dict(json.loads(output_of(["longhaul", "plan", f"--ranks={ranks}", "--json", *flags(keys)], threads=1)))


def name_of(planned: Json) -> str:
    recomputation = planned["recomputation"].partition(",")[0]
    return (
        f"{planned['layout']}, ZeRO {planned['zero_stage']}, micro-batch {planned['micro_batch_size']}, {recomputation}"
    )


def rivals(case: Case, keys: Json, chosen: Json) -> dict[str, Json]:
    """Every mesh; and on the chosen one, other ZeRO stages, micro-batches and no recomputation. All that might fit."""
    splits_ulysses = MODELS[case.model]["num_key_value_heads"] > 1
    meshes = [(mesh, plan(keys | mesh, 2)) for mesh in MESHES if splits_ulysses or mesh.get(CP) != 1]
    own = next(mesh for mesh, planned in meshes if planned["layout"] == chosen["layout"])
    changes: list[Json] = [dict(zero_stage=1), dict(zero_stage=2), dict(gradient_checkpointing=False)]
    changes += [dict(micro_batch_size=1), dict(micro_batch_size=len(case.lengths))]
    layouts = meshes + [(own | change, plan(keys | own | change, 2)) for change in changes]
    return {
        name_of(planned): layout
        for layout, planned in layouts
        if name_of(planned) != name_of(chosen) and planned["memory"]["total"] < 1.1 * keys["device_memory"]
    }


def race(case: Case, keys: Json, chosen: Json) -> str:
    """One run of each rival finds the fastest that fits. Fresh runs then compare it, so that its luck does not count."""
    heats = {name: (run(keys | layout, 2), layout) for name, layout in rivals(case, keys, chosen).items()}
    fitting = {name: heat for name, heat in heats.items() if heat[0].peak_bytes <= keys["device_memory"]}
    if not fitting:
        return "no other layout fits"
    fastest = min(fitting, key=lambda name: fitting[name][0].seconds)
    ratios = [run(keys, 2).seconds / run(keys | fitting[fastest][1], 2).seconds for _ in range(ROUNDS)]
    return f"{spread(ratios)} of the time of the fastest of {len(fitting)} others ({fastest})"


def main() -> None:
    for number in map(int, sys.argv[1:]) if sys.argv[1:] else range(1, len(CASES) + 1):
        case = CASES[number - 1]
        with tempfile.TemporaryDirectory() as folder:
            keys = keys_of(case, Path(folder))
            chosen = plan(keys, case.ranks)
            peak = run(keys | dict(save_only_model=False, save_steps=2), case.ranks).peak_bytes
            print(f"{number}. {case}\n   {name_of(chosen)}\n   {peak / MIB:.0f} of {case.cap_mib} MiB", flush=True)
            if case.ranks == 2:
                print(f"   {race(case, keys, chosen)}", flush=True)


if __name__ == "__main__":
    main()
