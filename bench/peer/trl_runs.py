"""Runs TRL's trainers on a CPU, in float32. The argument is a JSON file with a list of jobs.

A job with `gradient` stores the loss and the gradient of its first batch there. Any other trains an epoch. Each prints
one JSON line.
"""

import functools
import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl.experimental.kto import KTOConfig, KTOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

Json = dict[str, Any]


class OrpoOnTargets(ORPOTrainer):
    """TRL's cross-entropy here includes the prompt. This one, like ms-swift's and longhaul's, does not."""

    def concatenated_forward(self, model: torch.nn.Module, batch: Json) -> tuple[torch.Tensor, ...]:
        chosen, *others, _ = super().concatenated_forward(model, batch)
        targets = (batch["chosen_labels"] != -100).sum(1)
        return chosen, *others, -(chosen * targets).sum() / targets.sum()


TRAINERS = dict(
    dpo=(DPOTrainer, DPOConfig),
    cpo=(CPOTrainer, CPOConfig),
    orpo=(OrpoOnTargets, ORPOConfig),
    kto=(KTOTrainer, KTOConfig),
    gkd=(GKDTrainer, GKDConfig),
)


def load(directory: str) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32, attn_implementation="sdpa")


def make_trainer(job: Json) -> Any:
    trainer_type, config_type = TRAINERS[job["trainer"]]
    quiet = dict(report_to="none", save_strategy="no", disable_tqdm=True, logging_steps=1)
    config = config_type(use_cpu=True, bf16=False, train_sampling_strategy="sequential", **quiet, **job["arguments"])
    records = [json.loads(line) for line in Path(job["dataset"]).read_text().splitlines()]
    trainer = trainer_type(
        model=load(job["model"]),
        args=config,
        train_dataset=Dataset.from_list(records),
        processing_class=AutoTokenizer.from_pretrained(job["model"]),
        **{name: load(job[name]) for name in ("ref_model", "teacher_model") if name in job},
    )
    if job["trainer"] == "gkd":  # which otherwise uses its temperature only to generate
        trainer.generalized_jsd_loss = functools.partial(trainer.generalized_jsd_loss, temperature=config.temperature)
    return trainer


def first_gradient(job: Json) -> Json:
    trainer = make_trainer(job)
    loss = trainer.compute_loss(trainer.model.train(), next(iter(trainer.get_train_dataloader())))
    loss.backward()
    save_file({name: value.grad for name, value in trainer.model.named_parameters()}, job["gradient"])
    return dict(loss=loss.item())


def epoch(job: Json) -> Json:
    start = time.perf_counter()
    trainer = make_trainer(job)
    trainer.train()
    return dict(
        seconds=time.perf_counter() - start,
        peak_host_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        losses=[line["loss"] for line in trainer.state.log_history if "loss" in line],
    )


if __name__ == "__main__":
    for each in json.loads(Path(sys.argv[1]).read_text()):
        print(json.dumps(dict(result=first_gradient(each) if "gradient" in each else epoch(each))), flush=True)
