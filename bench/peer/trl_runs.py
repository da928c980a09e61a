"""Runs TRL's trainers on a CPU, in float32. The argument is a JSON file with a list of jobs.

A job with `gradient` stores the gradient of its first batch there, and prints its loss. Any other trains an epoch, and
prints each step.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peer_parts import Json, PrintSteps, has_tower, inputs_of, load, read_lines
from safetensors.torch import save_file
from transformers import AutoProcessor, AutoTokenizer
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl.experimental.kto import KTOConfig, KTOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer


class OrpoOnTargets(ORPOTrainer):
    """TRL's cross-entropy here includes the prompt. This one, like ms-swift's and longhaul's, does not."""

    def concatenated_forward(self, model: torch.nn.Module, batch: Json) -> tuple[torch.Tensor, ...]:
        chosen, *others, _ = super().concatenated_forward(model, batch)
        targets = (batch["chosen_labels"] != -100).sum(1)
        return chosen, *others, -(chosen * targets).sum() / targets.sum()


TRAINERS = dict(
    sft=(SFTTrainer, SFTConfig),
    dpo=(DPOTrainer, DPOConfig),
    cpo=(CPOTrainer, CPOConfig),
    orpo=(OrpoOnTargets, ORPOConfig),
    kto=(KTOTrainer, KTOConfig),
    gkd=(GKDTrainer, GKDConfig),
)


def make_trainer(job: Json) -> Any:
    trainer_type, config_type = TRAINERS[job["trainer"]]
    quiet = dict(report_to="none", save_strategy="no", disable_tqdm=True, logging_steps=1)
    config = config_type(use_cpu=True, bf16=False, train_sampling_strategy="sequential", **quiet, **job["arguments"])
    processor = (AutoProcessor if has_tower(job["model"]) else AutoTokenizer).from_pretrained(job["model"])
    more = {name: load(job[name], job) for name in ("ref_model", "teacher_model") if name in job}
    if job["trainer"] == "sft":  # its samples are already tokens, and come one at a time
        config.dataset_kwargs, config.remove_unused_columns = dict(skip_prepare_dataset=True), False
        more["data_collator"] = lambda samples: inputs_of(samples[0], processor)
    dataset = Dataset.from_list(read_lines(job["dataset"]))
    trainer = trainer_type(
        model=load(job["model"], job), args=config, train_dataset=dataset, processing_class=processor, **more
    )
    if job["trainer"] == "gkd":  # which otherwise uses its temperature only to generate
        trainer.generalized_jsd_loss = functools.partial(trainer.generalized_jsd_loss, temperature=config.temperature)
    return trainer


def first_gradient(job: Json) -> None:
    trainer = make_trainer(job)
    loss = trainer.compute_loss(trainer.model.train(), next(iter(trainer.get_train_dataloader())))
    loss.backward()
    save_file({name: value.grad for name, value in trainer.model.named_parameters()}, job["gradient"])
    print(json.dumps(dict(result=dict(loss=loss.item()))), flush=True)


def epoch(job: Json) -> None:
    trainer = make_trainer(job)
    trainer.add_callback(PrintSteps)
    trainer.train()


if __name__ == "__main__":
    for each in json.loads(Path(sys.argv[1]).read_text()):
        (first_gradient if "gradient" in each else epoch)(each)
