"""Checks that each objective's loss and gradient are TRL's, on a tiny model with one micro-batch a step: a minute."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from common import Json, flags, output_of
from peers import BENCH
from safetensors.torch import load_file
from trl_peer import run_trl
from workloads import write_lines

INPUTS = BENCH.parent / "inputs"
BATCH = 4
EPSILON = 0.01  # AdamW's: small enough that float32 weights show the updates of small gradients
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 1e-4, 1e-3  # relative; for float32 sums over a hundred tokens

# TRL also scores whatever follows an answer's stop token, so this template writes nothing there.
TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


@dataclass(frozen=True)
class Case:
    keys: Json  # longhaul's
    arguments: Json = field(default_factory=dict)  # TRL's, where they are not the same
    ours_only: tuple[str, ...] = ()

    @property
    def trainer(self) -> str:
        return "cpo" if self.keys["rlhf_type"] == "simpo" else str(self.keys["rlhf_type"])


CASES = [
    Case(dict(rlhf_type="dpo", beta=0.05)),
    Case(dict(rlhf_type="dpo", beta=0.05, loss_type="hinge")),
    Case(dict(rlhf_type="dpo", beta=0.5, loss_type="ipo")),
    Case(dict(rlhf_type="dpo", beta=0.05, loss_type="robust", label_smoothing=0.2)),
    Case(
        dict(rlhf_type="dpo", beta=0.05, rpo_alpha=0.5),
        dict(loss_type=["sigmoid", "sft"], loss_weights=[1, 0.5]),
        ours_only=("rpo_alpha",),
    ),
    Case(dict(rlhf_type="cpo", beta=0.02, cpo_alpha=0.7, label_smoothing=0.1)),
    Case(dict(rlhf_type="simpo", beta=2.0, simpo_gamma=0.8, cpo_alpha=0), dict(loss_type="simpo")),
    Case(dict(rlhf_type="orpo", beta=0.5)),
    Case(dict(rlhf_type="kto", beta=0.05, desirable_weight=1.5, undesirable_weight=0.5)),
    *(Case(dict(rlhf_type="gkd", beta=beta, temperature=1.5, lmbda=0)) for beta in (0, 0.3, 1)),
]


def save_model(directory: Path, seed: int, spread: float) -> Path:
    shutil.copytree(INPUTS / "tiny-model", directory)
    (directory / "chat_template.jinja").write_text(TEMPLATE)
    torch.manual_seed(seed)
    config = transformers.AutoConfig.from_pretrained(directory, initializer_range=spread)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return directory


def write_datasets(folder: Path) -> dict[str, Path]:
    """By trainer. TRL's distillation is right only where a batch has no padding, so it gets one record."""
    records = [json.loads(line) for line in (INPUTS / "helpdesk-pairs.jsonl").read_text().splitlines()[:BATCH]]
    roles = dict(prompt="user", chosen="assistant", rejected="assistant")
    pairs = [{name: [dict(role=role, content=record[name])] for name, role in roles.items()} for record in records]
    rated = [
        dict(prompt=pair["prompt"], completion=pair["chosen" if index else "rejected"], label=index > 0)
        for index, pair in enumerate(pairs)
    ]
    chats = [dict(messages=pairs[0]["prompt"] + pairs[0]["chosen"])]
    by_trainer: dict[str, list[Json]] = dict(dpo=pairs, cpo=pairs, orpo=pairs, kto=rated, gkd=chats)
    return {name: write_lines(folder / f"{name}.jsonl", lines) for name, lines in by_trainer.items()}


def step_of_longhaul(keys: Json, folder: Path) -> tuple[Json, dict[str, torch.Tensor]]:
    """Its log line and its gradient. At a rate of 1, AdamW's first update is g / (|g| + epsilon)."""
    run = folder / "run"
    keys = keys | dict(output_dir=run, cache_dir=folder / "cache", device="cpu", packing=False, dataset_shuffle=False)
    keys |= dict(global_batch_size=BATCH, max_steps=1, lr_scheduler_type="constant", learning_rate=1)
    output_of(
        ["longhaul", "train", *flags(keys | dict(adam_epsilon=EPSILON, weight_decay=0, max_grad_norm=0))], threads=1
    )
    before, after = (load_file(directory / "model.safetensors") for directory in (keys["model"], run / "final"))
    updates = {name: before[name].double() - after[name].double() for name in before}
    line = json.loads((run / "logging.jsonl").read_text().splitlines()[0])
    shutil.rmtree(run)
    return line, {name: EPSILON * update / (1 - update.abs()) for name, update in updates.items()}


def relative_gap(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> float:
    """Of the tensor that differs most."""
    return max(float((ours[name] - wanted).norm() / wanted.norm()) for name, wanted in theirs.items())


def main(folder: Path) -> bool:
    transformers.logging.disable_progress_bar()
    # The second model is the worse one, so that KTO's baseline is above 0.
    model, second = save_model(folder / "model", 0, 0.05), save_model(folder / "second", 1, 0.08)
    second_models = dict(dpo=dict(ref_model=second), kto=dict(ref_model=second), gkd=dict(teacher_model=second))
    datasets = write_datasets(folder)
    inputs = [dict(model=model, dataset=datasets[case.trainer]) | second_models.get(case.trainer, {}) for case in CASES]
    jobs = []
    for index, case in enumerate(CASES):
        same = {key: value for key, value in case.keys.items() if key not in ("rlhf_type", *case.ours_only)}
        arguments = same | case.arguments | dict(per_device_train_batch_size=BATCH, gradient_checkpointing=False)
        jobs.append(inputs[index] | dict(trainer=case.trainer, arguments=arguments, gradient=folder / f"{index}.grad"))
    agrees = True
    for case, given, job, theirs in zip(CASES, inputs, jobs, run_trl(folder, jobs, threads=1), strict=True):
        line, gradient = step_of_longhaul(case.keys | given, folder)
        loss_gap = abs(line["loss"] / theirs["loss"] - 1)
        gradient_gap = relative_gap(gradient, load_file(job["gradient"]))
        is_same = loss_gap < LOSS_TOLERANCE and gradient_gap < GRADIENT_TOLERANCE and line.get("kl", 1) > 0
        agrees &= is_same
        gaps = f"loss {line['loss']:.5f}, off by {loss_gap:.0e}; gradient off by {gradient_gap:.0e}"
        print("ok  " if is_same else "FAIL", f"{' '.join(flags(case.keys))}: {gaps}", flush=True)
    return agrees


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
