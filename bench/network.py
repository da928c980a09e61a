"""The row of compare.py that counts what crosses between two hosts. It times nothing."""

import json
import shutil

from common import Json, flags, job, mpirun, output_of, shape, spread
from table import Table
from two_hosts import VARIABLES, TwoHosts

MODEL = shape(vocabulary=2048, hidden=256, intermediate=512, layers=4, heads=4, kv_heads=2, tied=True)
STEPS, ROWS_A_STEP, ROW_TOKENS = 4, 8, 8  # two micro-batches a rank; the rows' length does not matter
CASES: dict[str, Json] = {
    f"{dtype}, ZeRO-{stage}": dict(torch_dtype=dtype, zero_stage=stage)
    for dtype in ("bfloat16", "float32")
    for stage in (1, 2, 3)
}


def hosts(table: Table) -> None:
    """Bytes between two hosts of two data ranks each, against --against, or else `between_nodes: direct`."""
    folder, other = table.trainers.new_folder(), table.options.against
    machines = TwoHosts(folder)
    keys: Json = job(folder, MODEL, ROW_TOKENS, ROWS_A_STEP, STEPS) | dict(report_to="none")
    table.say(f"  Whole runs of {STEPS} steps of two micro-batches, counted on the interface, both ways")

    def run(program: object, changes: Json) -> tuple[int, float]:
        """Its bytes, and its last loss."""
        before, line = machines.bytes_between(), [*mpirun(4), program, "train", *flags(keys | changes)]
        output_of(["env", *(f"{name}={value}" for name, value in VARIABLES.items()), *machines.command(line)])
        last = json.loads((keys["output_dir"] / "logging.jsonl").read_text().splitlines()[-1])
        shutil.rmtree(keys["output_dir"])
        return machines.bytes_between() - before, last["loss"]

    with machines.connected():
        for name, case in CASES.items():
            direct = (other, case) if other else ("longhaul", case | dict(between_nodes="direct"))
            rounds = [(run("longhaul", case | table.trainers.keys), run(*direct)) for _ in range(table.rounds)]
            table.result["entrants"].append(dict(name=name, bytes=[[own[0], old[0]] for own, old in rounds]))
            (own_bytes, own_loss), (old_bytes, old_loss) = rounds[-1]
            share = spread((own[0] / old[0] for own, old in rounds), 4)
            table.say(f"  {name}: {own_bytes / 1e6:.1f} MB against {old_bytes / 1e6:.1f}, {share} of them")
            table.check_losses(abs(own_loss / old_loss - 1), 1e-2 if case["torch_dtype"] == "bfloat16" else 1e-4)
