"""What transformers makes of a job."""

import pytest
import torch
import transformers
from harness import logged


def model_class(config):
    has_tower = getattr(config, "vision_config", None) is not None
    return transformers.AutoModelForImageTextToText if has_tower else transformers.AutoModelForCausalLM


def load(directory):
    return model_class(transformers.AutoConfig.from_pretrained(directory)).from_pretrained(
        directory, dtype=torch.float32, experts_implementation="eager"
    )


def batch_loss(model, samples, dft=False):
    total, targets = 0, 0
    for sample in samples:
        labels = torch.tensor(sample["labels"][1:])
        logits = model(torch.tensor([sample["input_ids"]])).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        factor = torch.tensor(sample["loss_scale"][1:]) if "loss_scale" in sample else 1
        total = total + (losses * factor * ((-losses).exp().detach() if dft else 1)).sum()
        targets += int((labels != -100).sum())
    return total / targets


def grown(directory, count):
    """With more tokens, and transformers' draws around the mean replaced by the mean."""
    model = load(directory)
    rows = model.get_input_embeddings().num_embeddings
    model.resize_token_embeddings(rows + count, mean_resizing=False)
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        table.weight.data[rows:] = table.weight.data[:rows].mean(0)
    return model


def assert_trained_as_transformers(keys, samples, model=None, load_final=load, loss_of=None, rates=None):
    """A packed run must take all the samples in each step. `rates` has learning rates by tests of a tensor's name."""
    model = model or load(keys["model"])
    start = {name: value.clone() for name, value in model.state_dict().items()}
    groups = [
        dict(params=[value], weight_decay=0.1 * (value.ndim > 1 and not name.endswith("bias")))
        | dict(lr=next((rate for takes, rate in (rates or {}).items() if takes(name)), keys["learning_rate"]))
        for name, value in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, keys["learning_rate"], (0.9, 0.95), keys["adam_epsilon"])
    kind = keys.get("lr_scheduler_type", "cosine")
    schedule = transformers.get_scheduler(kind, optimizer, keys["warmup_steps"], keys["max_steps"])
    lines, first = logged(keys["output_dir"]), 0
    assert [line["global_step"] for line in lines] == list(range(1, keys["max_steps"] + 1))
    for line in lines:
        batch = samples[first : first + keys["global_batch_size"]]
        loss = loss_of(model, batch) if loss_of else batch_loss(model, batch, keys.get("enable_dft_loss"))
        first = first + keys["global_batch_size"] if first + keys["global_batch_size"] < len(samples) else 0
        model.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        assert line["loss"] == pytest.approx(loss.item(), rel=2e-5)
        assert line["grad_norm"] == pytest.approx(norm.item(), rel=2e-4)
        assert line["learning_rate"] == pytest.approx(schedule.get_last_lr()[-1])
        optimizer.step()
        schedule.step()
    trained = load_final(keys["output_dir"] / "final").state_dict()
    for name, wanted in model.state_dict().items():
        assert (trained[name] - wanted).norm() <= 2e-3 * (wanted - start[name]).norm() + 1e-6 * wanted.norm(), name
