"""The parts that measure: longhaul, and then transformers or another number format on the same card and shape."""

import json
import re
import statistics

from commands import Commands, Failure, Record, missing_packages, require
from shapes import FORMATS, SPEED, Workload

STEPS = 5
TIMED = (1, 3, 4)  # the first step warms up, and the third is profiled
KERNELS_SHOWN = 3
GENTLE_RATE = 1e-7
LACKS_FP8 = "fp8_format needs a GPU"


def summary(steps: list[Record], work: Workload, on_gpu: bool) -> Record:
    seconds = statistics.median(steps[index]["step_seconds"] for index in TIMED)
    memory = max(step["peak_device_bytes" if on_gpu else "peak_host_bytes"] for step in steps)
    return dict(tokens_per_second=sum(work.lengths) / seconds, peak_bytes=memory, steps=steps)


def measure_longhaul(commands: Commands, work: Workload, name: str = "longhaul", **more: object) -> Record:
    """The launch is ended after the timed steps, so that it never spends time and disk on a checkpoint."""
    keys: Record = dict(model="model", model_init="random", dataset="step.jsonl", output_dir=name, cache_dir="cache")
    keys |= dict(max_length=work.lengths[0], global_batch_size=len(work.lengths), max_steps=1_000_000, logging_steps=1)
    keys |= dict(save_steps=0, save_minutes=0, save_only_model=True, save_total_limit=1, report_to="none")
    keys |= dict(tuner_type="lora", lora_dropout=0) if work.lora else dict(tuner_type="full")
    profile = commands.folder / f"{name}-profile.json"
    said = commands.longhaul(
        "train",
        1,
        keys | more,
        until=lambda: len(commands.logged(name)) >= STEPS,
        variables=dict(LONGHAUL_PROFILE=str(profile)),
    )
    steps = commands.logged(name)[:STEPS]
    require(all("loss" in step for step in steps), "a step was not finite")
    figures = summary(steps, work, commands.on_gpu)
    if "mfu" in steps[-1]:
        figures["share_of_peak"] = statistics.median(steps[index]["mfu"] for index in TIMED)
    figures["kernels"] = json.loads(profile.read_text())["kernels"] if profile.exists() else []
    figures["on_h100"] = bool(re.search(r"^.*layout: .*\bH100\b", said, re.MULTILINE))
    commands.figures[name] = figures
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


def with_aim(figures: Record, name: str, aim: float | None, form: str) -> str:
    """The aims are an H100's. To miss one is a finding, and fails no part."""
    if aim is None or not figures["on_h100"] or name not in figures:
        return ""
    is_met = figures[name] >= aim
    figures.setdefault("aims", {})[name] = dict(aim=aim, met=is_met)
    return f"; {'meets' if is_met else 'MISSES'} the aim of {aim:{form}}"


def longest_kernels(figures: Record) -> list[str]:
    total = sum(kernel["seconds"] for kernel in figures["kernels"])
    return [f"{kernel['seconds'] / total:4.0%} {kernel['name'][:80]}" for kernel in figures["kernels"][:KERNELS_SHOWN]]


def measure_plainly(commands: Commands, work: Workload, **more: object) -> tuple[Record, str]:
    work.write(commands.folder, STEPS)
    commands.figures.update(model=work.model, lengths=work.lengths)
    ours = measure_longhaul(commands, work, "longhaul", **more)
    return ours, f"longhaul      {describe(ours)}{with_aim(ours, 'share_of_peak', work.aim, '.0%')}"


def measure(commands: Commands, name: str) -> str:
    work = SPEED[name][commands.device]
    ours, line = measure_plainly(commands, work)
    theirs = commands.figures["transformers"] = measure_transformers(commands, work)
    if "tokens_per_second" in theirs:
        line += f"; {ours['tokens_per_second'] / theirs['tokens_per_second']:.2f} times the speed"
    return "\n".join([line, f"transformers  {describe(theirs)}", *longest_kernels(ours)])


def measure_format(commands: Commands, name: str) -> str:
    """The learning rate is so low that the runs' losses differ by the format, not by where each has wandered."""
    form, label = FORMATS[name], name.removeprefix("speed-")
    work = form.cuda if commands.on_gpu else form.cpu
    plain, first_line = measure_plainly(commands, work, learning_rate=GENTLE_RATE)
    try:
        ours = measure_longhaul(commands, work, label, learning_rate=GENTLE_RATE, **form.keys)
    except Failure as failure:
        if LACKS_FP8 not in str(failure):
            raise
        commands.figures[label] = dict(not_measured="this GPU has no FP8 products")
        return f"{first_line}\n{label:14}{describe(commands.figures[label])}"
    ours["speed_ratio"] = ours["tokens_per_second"] / plain["tokens_per_second"]
    pairs = zip(ours["steps"], plain["steps"], strict=True)
    ours["loss_error"] = max(abs(step["loss"] / right["loss"] - 1) for step, right in pairs)
    require(ours["loss_error"] <= form.loss_tolerance, f"with {form.keys} a loss is off by {ours['loss_error']:.1%}")
    line = (
        f"{label:14}{describe(ours)}; loss off by {ours['loss_error']:.2%}; {ours['speed_ratio']:.2f} times the speed"
    )
    return "\n".join([first_line, line + with_aim(ours, "speed_ratio", form.aim, ".2f"), *longest_kernels(ours)])
