"""The preference objectives equal autograd's on transformers, and the reference scores once, whatever happens."""

import json
import random
import shutil
import signal

import pytest
import torch
from harness import VOCABULARY, logged, longhaul, save_model, tiny_job
from launches import PP, Launch, assert_same_model, status, train
from reference import load
from torch.nn.functional import logsigmoid

SCORES = "reference-training.scores"


def save_pairs(file, count, longest=30):
    rng, records = random.Random(count), []
    for _ in range(count):
        prompt, record = rng.choices(range(VOCABULARY), k=rng.randint(1, longest)), {}
        for side in ("chosen", "rejected"):
            answer = rng.choices(range(VOCABULARY), k=rng.randint(1, 12))
            record |= {f"{side}_input_ids": prompt + answer, f"{side}_labels": [-100] * len(prompt) + answer}
        records.append(record)
    file.write_text("\n".join(map(json.dumps, records)))
    return records


def score(model, ids, labels):
    logits = model(torch.tensor([ids])).logits[0, :-1]
    return -torch.nn.functional.cross_entropy(logits, torch.tensor(labels[1:]), reduction="sum")


def scores(model, records):
    sides = [[(one[f"{side}_input_ids"], one[f"{side}_labels"]) for side in ("chosen", "rejected")] for one in records]
    return torch.stack([torch.stack([score(model, *side) for side in pair]) for pair in sides])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The keys of a finished run of DPO with an evaluation, three steps to an epoch."""
    folder = tmp_path_factory.mktemp("whole")
    keys, _ = tiny_job(folder)
    save_pairs(keys["dataset"], 11)
    save_pairs(folder / "held-out.jsonl", 3)
    keys |= dict(rlhf_type="dpo", dataset_shuffle=True, val_dataset=folder / "held-out.jsonl", loss_chunk_tokens=7)
    assert "reference: scoring 14 rows" in train(keys)
    return keys


@pytest.fixture
def keys(whole, run):
    """With a copy of the model, which a test may spoil."""
    return whole | dict(output_dir=run, model=shutil.copytree(whole["model"], run.parent / "model"))


def test_a_run_begins_with_no_reward(whole):
    first = logged(whole["output_dir"])[0]
    assert (first["rewards/chosen"], first["rewards/rejected"]) == (0, 0)
    assert first["loss"] == pytest.approx(torch.tensor(2.0).log().item())


@pytest.mark.parametrize("frozen_head", [False, True])
def test_dpo_with_another_reference_equals_autograd(keys, run, frozen_head):
    save_model(run.parent / "other", "qwen2", num_hidden_layers=1)
    keys |= dict(ref_model=run.parent / "other", rpo_alpha=0.4, label_smoothing=0.1, global_batch_size=11, max_steps=1)
    train(keys | (dict(freeze_parameters=["lm_head"]) if frozen_head else {}))

    model, records = load(keys["model"]), save_pairs(run.parent / "again.jsonl", 11)
    model.lm_head.requires_grad_(not frozen_head)
    own = scores(model, records)
    rewards = 0.1 * (own - scores(load(keys["ref_model"]), records).detach())
    margins = rewards[:, 0] - rewards[:, 1]
    nll = -own[:, 0].sum() / sum(label >= 0 for record in records for label in record["chosen_labels"])
    loss = (-0.9 * logsigmoid(margins) - 0.1 * logsigmoid(-margins)).mean() + 0.4 * nll
    loss.backward()
    wanted = {"loss": loss, "grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1), "nll_loss": nll}
    wanted |= {"rewards/chosen": rewards[:, 0].mean(), "rewards/margins": margins.mean()}
    wanted |= {"rewards/accuracies": (margins > 0).float().mean(), "logps/rejected": own[:, 1].mean()}
    line = logged(run)[0]
    assert {name: line[name] for name in wanted} == pytest.approx({n: v.item() for n, v in wanted.items()}, rel=1e-4)


def test_kto_takes_its_baseline_over_the_step(keys, run):
    """All the prompts are the same, so the mismatched sequences are the examples in another order."""
    rng, prompt = random.Random(1), [5, 6, 7, 8]
    answers = [rng.choices(range(VOCABULARY), k=length) for length in (3, 9, 1, 5, 7)]
    records = [dict(input_ids=prompt + one, labels=[-100] * 4 + one, label=len(one) < 6) for one in answers]
    (run.parent / "rated.jsonl").write_text("\n".join(map(json.dumps, records)))
    save_model(run.parent / "other", hidden_size=192, num_hidden_layers=1)
    keys |= dict(rlhf_type="kto", dataset=run.parent / "rated.jsonl", val_dataset=run.parent / "rated.jsonl")
    keys |= dict(ref_model=run.parent / "other", undesirable_weight=1.5, global_batch_size=5, micro_batch_size=1)
    train(keys | dict(max_steps=1), 2)

    model, other = load(keys["model"]), load(keys["ref_model"]).requires_grad_(False)
    sides = [(one["input_ids"], one["labels"]) for one in records]
    gains = torch.stack([score(model, *side) - score(other, *side) for side in sides])
    baseline, good = gains.mean().detach(), torch.tensor([one["label"] for one in records])
    z = 0.1 * (gains - baseline)
    loss = torch.where(good, 1 - z.sigmoid(), 1.5 * (1 - (-z).sigmoid())).mean()
    loss.backward()
    wanted = {"loss": loss, "grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1), "kl": baseline}
    wanted |= {"rewards/chosen": 0.1 * gains[good].mean(), "rewards/rejected": 0.1 * gains[~good].mean()}
    line = logged(run)[0]
    assert {name: line[name] for name in wanted} == pytest.approx({n: v.item() for n, v in wanted.items()}, rel=1e-4)


def test_the_scores_stand_in_for_the_model_and_are_made_again_if_lost(whole, keys, run):
    keys |= dict(exit_interval=1)
    train(keys, code=75)
    kept = (run / SCORES).read_bytes()
    (run / SCORES).write_bytes(kept[:-1] + bytes([kept[-1] ^ 1]))
    said = train(keys, code=75)
    assert f"{SCORES} is damaged" in said and " rows; 3 more were kept" in said

    kept = (run / SCORES).read_bytes()
    (run / SCORES).write_bytes(kept.replace(b'"format_version":1', b'"format_version":2'))
    assert f"{SCORES} has format version 2" in train(keys, code=2)
    (run / SCORES).unlink()
    shutil.rmtree(keys["model"])
    assert "It is the reference" in train(keys, code=2)
    (run / SCORES).write_bytes(kept)
    assert "reference:" not in train(keys | dict(exit_interval=9))
    assert_same_model(run / "final", whole["output_dir"] / "final", exact=False)


def test_a_run_from_a_checkpoint_takes_over_its_scores_and_needs_no_ref_model(whole, keys, run):
    keys |= dict(ref_model=shutil.copytree(keys["model"], run.parent / "other"), add_version=True)
    train(keys | dict(exit_interval=2), code=75)
    shutil.rmtree(keys["ref_model"])
    (checkpoint,) = run.glob("v0-*/checkpoint-2")
    branch = run.parent / "branch"
    train(keys | dict(output_dir=branch, resume_from_checkpoint=checkpoint, add_version=False))
    assert (branch / SCORES).read_bytes() == (run / SCORES).read_bytes()
    assert_same_model(branch / "final", whole["output_dir"] / "final")


@pytest.mark.parametrize(
    ("changes", "share"), [({}, 1 / 3), (dict(tuner_type="lora", lora_rank=1), 1 / 2), (dict(rlhf_type="kto"), 1 / 2)]
)
def test_the_plan_counts_the_references_pass_over_one_epoch(keys, changes, share):
    planned = json.loads(
        longhaul("plan --ranks 1 --json", keys | changes | dict(global_batch_size=11, max_steps=5)).stdout
    )
    epoch = 2 if changes.get("rlhf_type") else 1  # KTO makes two examples of a pair
    assert planned["seconds_left"] / planned["step_seconds"] - 5 == pytest.approx(epoch * share, rel=0.1)


def test_only_rows_that_will_be_trained_are_scored(keys, run):
    assert "scoring 7 rows" in train(keys | dict(max_steps=1))
    assert "scoring 4 rows; 3 more were kept" in train(keys | dict(max_steps=2))
    save_pairs(run.parent / "new.jsonl", 5)
    keys |= dict(max_steps=4, dataset=run.parent / "new.jsonl", resume_allow_changes=["dataset"])
    assert "scoring 5 rows; 3 more were kept" in train(keys)
    assert abs(logged(run)[-2]["rewards/chosen"]) > 1e-4  # the reference is still the model of step 0
    assert "ref_model: was none" in train(keys | dict(max_steps=5, ref_model=keys["model"]), code=2)


def test_the_reference_goes_on_after_a_stop_and_a_kill_on_other_ranks(keys, run):
    save_pairs(run.parent / "many.jsonl", 400)
    keys |= dict(dataset=run.parent / "many.jsonl", global_batch_size=1, max_steps=400, exit_interval=3)
    with Launch(keys) as launch:
        launch.wait_until((run / SCORES).exists)
        launch.send(signal.SIGUSR1, 0)
        launch.ends(75)
    assert (status(run)["state"], status(run)["global_step"]) == ("stopped", 0)
    assert "of 403 rows scored by the reference" in status(run)["reason"]
    before = (run / SCORES).read_bytes()
    with Launch(keys) as launch:
        launch.wait_until(lambda: (run / SCORES).read_bytes() != before)
        launch.send(signal.SIGKILL, 0)
        assert "more were kept" in launch.ends()
    assert "more were kept" in train(keys | {PP: 2}, 2, code=75)

    train(keys | dict(output_dir=run.parent / "whole", max_steps=400), code=75)
    got, wanted = ((folder / SCORES).read_bytes().split(b"\n", 1)[1] for folder in (run, run.parent / "whole"))
    torch.testing.assert_close(
        *(torch.frombuffer(bytearray(values), dtype=torch.float64) for values in (got, wanted)), rtol=1e-5, atol=0
    )


def test_a_stream_equals_prepared_rows_and_the_reference_has_the_starting_adapter(keys, run):
    keys |= dict(tuner_type="lora", dataset_shuffle=False, learning_rate=0.05, max_steps=4)
    train(keys | dict(output_dir=run.parent / "first", lora_dropout=0.3))  # which the next runs must not take over
    keys |= dict(adapters=[run.parent / "first/final"])
    train(keys | dict(output_dir=run.parent / "prepared"))
    assert logged(run.parent / "prepared")[0]["rewards/margins"] == 0
    train(keys | dict(streaming=True, exit_interval=2), code=75)
    train(keys | dict(streaming=True, zero_stage=3), 2)
    assert not (run / SCORES).exists()
    got, wanted = (
        [line.get("loss", line.get("eval_loss")) for line in logged(one)] for one in (run, run.parent / "prepared")
    )
    assert got == pytest.approx(wanted, rel=1e-4)

    asked = {key: keys[key] for key in ("rlhf_type", "val_dataset", "cache_dir")} | dict(model=run / "final")
    assert json.loads(longhaul("eval", asked).stdout)["eval_loss"] == pytest.approx(got[-1], rel=1e-4)
    asked |= dict(model=shutil.copytree(run / "final", run.parent / "moved"))
    assert "ref_model is not set" in longhaul("eval", asked, code=2).stderr
    again = json.loads(longhaul("eval", asked | dict(ref_model=run.parent / "first/final")).stdout)
    assert again["eval_loss"] == pytest.approx(got[-1], rel=1e-4)
