"""The parts that measure: longhaul, and then transformers on the same card and shape."""

import json
import statistics

from commands import Commands, Failure, Record, missing_packages, require
from shapes import SPEED, Workload

STEPS = 5
TIMED = (1, 3, 4)  # the first step warms up, and the third is profiled
KERNELS_SHOWN = 3


def summary(steps: list[Record], work: Workload, on_gpu: bool) -> Record:
    seconds = statistics.median(steps[index]["step_seconds"] for index in TIMED)
    memory = max(step["peak_device_bytes" if on_gpu else "peak_host_bytes"] for step in steps)
    return dict(tokens_per_second=sum(work.lengths) / seconds, peak_bytes=memory, steps=steps)


def measure_longhaul(commands: Commands, work: Workload) -> Record:
    """The launch is ended after the timed steps, so that it never spends time and disk on a checkpoint."""
    keys: Record = dict(model="model", model_init="random", dataset="step.jsonl", output_dir="run", cache_dir="cache")
    keys |= dict(max_length=work.lengths[0], global_batch_size=len(work.lengths), max_steps=1_000_000, logging_steps=1)
    keys |= dict(save_steps=0, save_minutes=0, save_only_model=True, save_total_limit=1, report_to="none")
    keys |= dict(tuner_type="lora", lora_dropout=0) if work.lora else dict(tuner_type="full")
    profile = commands.folder / "profile.json"
    commands.longhaul(
        "train",
        1,
        keys,
        until=lambda: len(commands.logged("run")) >= STEPS,
        variables=dict(LONGHAUL_PROFILE=str(profile)),
    )
    steps = commands.logged("run")[:STEPS]
    require(all("loss" in step for step in steps), "a step was not finite")
    figures = summary(steps, work, commands.on_gpu)
    if "mfu" in steps[-1]:
        figures["share_of_peak"] = statistics.median(steps[index]["mfu"] for index in TIMED)
    figures["kernels"] = json.loads(profile.read_text())["kernels"] if profile.exists() else []
    return figures


def measure_transformers(commands: Commands, work: Workload) -> Record:
    """It recomputes only if it must. What keeps it from running is a finding, and no failure of longhaul."""
    if absent := missing_packages("transformers", *["peft"] * work.lora):
        return dict(not_measured=absent)
    words = ["model", "--random", "--dataset", "steps.jsonl", "--rows-a-step", len(work.lengths)]
    words += ["--lora", "adapter"] * work.lora
    for recomputes in (False, True):
        try:
            steps = commands.peer(*words, *["--recompute"] * recomputes)
            return summary(steps, work, commands.on_gpu) | dict(recomputes=recomputes)
        except Failure as failure:
            if "OutOfMemoryError" not in str(failure):
                return dict(not_measured=str(failure))
    return dict(not_measured="out of memory, also with recomputation")


def describe(figures: Record) -> str:
    if "not_measured" in figures:
        return f"not measured: {figures['not_measured']}"
    share = f"{figures['share_of_peak']:.1%} of peak, " if "share_of_peak" in figures else ""
    return f"{figures['tokens_per_second']:,.0f} tokens/s, {share}{figures['peak_bytes'] / 2**30:.2f} GiB"


def measure(commands: Commands, name: str) -> str:
    work = SPEED[name][commands.device]
    work.write(commands.folder, STEPS)
    commands.figures.update(model=work.model, lengths=work.lengths)
    ours = commands.figures["longhaul"] = measure_longhaul(commands, work)
    theirs = commands.figures["transformers"] = measure_transformers(commands, work)
    lines = [f"longhaul      {describe(ours)}", f"transformers  {describe(theirs)}"]
    if "tokens_per_second" in theirs:
        lines[0] += f"; {ours['tokens_per_second'] / theirs['tokens_per_second']:.2f} times the speed"
    total = sum(kernel["seconds"] for kernel in ours["kernels"])
    lines += [f"{kernel['seconds'] / total:4.0%} {kernel['name'][:80]}" for kernel in ours["kernels"][:KERNELS_SHOWN]]
    return "\n".join(lines)
