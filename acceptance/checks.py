"""The parts that ask whether results are right. Each returns a line for the table, or raises Failure."""

import json
import re
from collections.abc import Sequence

from commands import Commands, Record, json_lines, missing_packages, require
from shapes import JOB

STEPS, LEARNING_RATE = 8, 1e-3
TOLERANCE = 0.01  # of a loss: bfloat16 rounds by up to 0.4%, and each layout in other places


def tests(commands: Commands) -> str:
    """On a CPU, the CUDA kernels' source runs on the host and NCCL is a stand-in."""
    kernels, collectives = ("*RealGpu*:*/gpu*", "*/gpu_*") if commands.on_gpu else ("*Attention*/host", "*/fake_nccl")
    commands.run(["cuda_kernels_test", f"--gtest_filter={kernels}", "--gtest_brief=1", "--gtest_output=json:own.json"])
    suites = json.loads((commands.folder / "own.json").read_text())["testsuites"]
    results = [test["result"] for suite in suites for test in suite["testsuite"]]
    require("COMPLETED" in results, "every test of the kernels was skipped")
    # mpirun gives each rank a terminal, where the counts would come in colour.
    said = commands.on_ranks(4, ["comm_test", f"--gtest_filter={collectives}", "--gtest_color=no"])
    passed = min(map(int, re.findall(r"\[  PASSED  \] (\d+)", said)), default=0)
    require(passed, "every test of the collectives was skipped")
    return f"{results.count('COMPLETED')} of the kernels and {passed} of the collectives pass"


def selftest(commands: Commands, ranks: int) -> str:
    lines = commands.longhaul("selftest", ranks, dict(collective_timeout_s=60)).splitlines()
    return "; ".join(line for line in lines if re.match(r"\d+ (ranks? on|passed,)", line))


def difference(losses: Sequence[float], wanted: Sequence[float], what: str) -> str:
    require(len(losses) == len(wanted), f"{what}: {len(losses)} losses, not {len(wanted)}")
    errors = [abs(loss / right - 1) for loss, right in zip(losses, wanted, strict=True)]
    require(all(error <= TOLERANCE for error in errors), f"{what}: the losses are {losses}, not {wanted}")
    return f"{what} {max(errors):.2%}"


def job(commands: Commands) -> str:
    """Trains in bfloat16; stops, resumes on two sequence ranks and exports; compares each with the unbroken run."""
    work = JOB[commands.device]
    work.write(commands.folder, STEPS)
    keys: Record = dict(
        model="base/final", dataset="step.jsonl", cache_dir="cache", torch_dtype="bfloat16", logging_steps=1
    )
    keys |= dict(max_length=sum(work.lengths), global_batch_size=1, max_steps=STEPS, report_to="none")
    keys |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant")

    def losses(name: str, output_dir: str) -> list[float]:
        commands.figures[name] = [line["loss"] for line in commands.logged(output_dir) if "loss" in line]
        return list(commands.figures[name])

    unchanged = dict(model="model", model_init="random", learning_rate=0, max_steps=1)
    commands.longhaul("train", 1, keys | unchanged | dict(output_dir="base"))
    commands.longhaul("train", 1, keys | dict(output_dir="whole", max_steps=STEPS + 1))
    *whole, afterwards = losses("unbroken", "whole")
    require(afterwards < 0.95 * whole[0], f"the loss does not fall: {whole}")

    commands.longhaul("train", 1, keys | dict(output_dir="run", exit_interval=STEPS // 2), code=75)
    commands.longhaul("train", 2, keys | dict(output_dir="run", sequence_parallel_size=2))
    found = [difference(losses("resumed", "run"), whole, "resumed")]

    commands.run(["longhaul", "export", f"run/checkpoint-{STEPS}", "--to", "exported"])
    scoring = dict(model="exported", val_dataset="step.jsonl", cache_dir="cache", max_length=keys["max_length"])
    commands.figures["exported"] = json_lines(commands.longhaul("eval", 1, scoring))[-1]["eval_loss"]
    found.append(difference([commands.figures["exported"]], [afterwards], "exported"))

    if not (absent := missing_packages("transformers")):
        batch = ("--rows-a-step", len(work.lengths), "--learning-rate", LEARNING_RATE)
        steps = commands.peer("base/final", "--dataset", "steps.jsonl", *batch)
        commands.figures["transformers"] = [step["loss"] for step in steps]
        found.append(difference(commands.figures["transformers"], whole, "transformers"))
    return f"loss {whole[0]:.2f} to {afterwards:.2f}; off by: {', '.join(found)}" + (f"; {absent}" if absent else "")
