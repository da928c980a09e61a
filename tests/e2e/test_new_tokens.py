"""new_special_tokens against transformers and PEFT."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from harness import ROOT, logged, longhaul, save_model, weights
from launches import PP, TP, assert_same_run, train
from reference import assert_trained_as_transformers, batch_loss, grown, load

TINY = ROOT / "inputs/tiny-model"
TOKENS = ["<|yes|>", "<|no|>", "<é>"]
ROWS = 384  # of the tiny tokenizer
CHATS = [
    [dict(role="user", content=f"Job {number} <é>?"), dict(role="assistant", content=f"{TOKENS[number % 2]} Done.")]
    for number in range(4)
]


def job(folder, vocab_size=ROWS, **fields):
    save_model(folder / "model", vocab_size=vocab_size, eos_token_id=2, num_hidden_layers=2, **fields)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TINY / name, folder / "model")
    (folder / "data.jsonl").write_text("\n".join(json.dumps(dict(messages=chat)) for chat in CHATS))
    (folder / "tokens.txt").write_text("\n".join(TOKENS[1:]))
    paths = dict(model="model", dataset="data.jsonl", output_dir="run", cache_dir="cache")
    keys = dict(device="cpu", packing=False, dataset_shuffle=False, global_batch_size=4, max_steps=3, logging_steps=1)
    keys |= dict(learning_rate=1e-2, adam_epsilon=0.02, warmup_steps=0, train_unseen_tokens=False)
    keys |= dict(new_special_tokens=[TOKENS[0], folder / "tokens.txt"])
    return keys | {key: folder / name for key, name in paths.items()}


def samples_of(keys):
    """As longhaul encodes them, which must be as transformers does after add_special_tokens."""
    samples = [json.loads(line) for line in longhaul("encode", keys).stdout.splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(keys["model"])
    tokenizer.add_special_tokens(dict(additional_special_tokens=TOKENS))
    assert [sample["input_ids"] for sample in samples] == ids_by(tokenizer)
    assert {ROWS, ROWS + 1} < {label for sample in samples for label in sample["labels"]}
    return samples


def ids_by(tokenizer):
    return [tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"] for chat in CHATS]


def assert_has_the_tokens(directory, samples):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    assert ids_by(tokenizer) == [sample["input_ids"] for sample in samples]
    assert len(tokenizer) == ROWS + 3 and set(TOKENS) <= set(tokenizer.all_special_tokens)


def evaluated(keys, model):
    shown = longhaul("eval", dict(model=model, val_dataset=keys["dataset"], cache_dir=keys["cache_dir"], device="cpu"))
    return json.loads(shown.stdout)["eval_loss"]


def test_full_tuning_grows_the_tables_and_resumes_on_another_layout(tmp_path):
    keys = job(tmp_path)
    samples, reference = samples_of(keys), grown(keys["model"], 3)
    train(keys | {"exit_interval": 1, TP: 2}, 2, code=75)
    assert "new_special_tokens" in train(keys | dict(new_special_tokens=TOKENS[::-1]), code=2)
    shutil.rmtree(keys["model"])
    train(keys)
    assert_trained_as_transformers(keys, samples, reference)
    final = keys["output_dir"] / "final"
    assert_has_the_tokens(final, samples)
    assert evaluated(keys, final) == pytest.approx(batch_loss(reference, samples).item(), rel=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_an_adapter_trains_the_new_rows_and_merges(tied, tmp_path):
    keys = job(tmp_path, tie_word_embeddings=tied) | dict(tuner_type="lora", lora_dropout=0, merge_lora=True)
    samples, run = samples_of(keys), keys["output_dir"]
    train(keys)
    assert logged(run)[0]["loss"] == pytest.approx(batch_loss(grown(keys["model"], 3), samples).item(), rel=2e-5)
    adapted, merged = peft.AutoPeftModelForCausalLM.from_pretrained(run / "final"), load(run / "final-merged")
    for model, directory in ((adapted, run / "final"), (merged, run / "final-merged")):
        assert_has_the_tokens(directory, samples)
        assert batch_loss(model, samples).item() == pytest.approx(evaluated(keys, run / "final"), rel=1e-4)
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        before, after = grown(keys["model"], 3).state_dict()[name], merged.state_dict()[name]
        assert torch.equal(after[:ROWS], before[:ROWS]) and (after[ROWS:] - before[ROWS:]).norm(dim=1).min() > 1e-4

    other = keys | dict(output_dir=tmp_path / "other")
    train(other | {"exit_interval": 1, (PP if tied else TP): 2}, 2, code=75)
    train(other | dict(merge_lora=False))
    assert_same_run(other["output_dir"], run, exact=False)
    longhaul(f"export {other['output_dir']}/final", dict(to=tmp_path / "exported", merge_lora=True))
    train(other)  # a finished run gains its merge
    for directory in (other["output_dir"] / "final-merged", tmp_path / "exported"):
        torch.testing.assert_close(weights(directory), weights(run / "final-merged"), rtol=0, atol=1e-5)
    assert_has_the_tokens(tmp_path / "exported", samples)


def test_spare_rows_serve_and_an_adapter_can_gain_tokens(tmp_path):
    keys = job(tmp_path, vocab_size=ROWS + 3) | dict(tuner_type="lora", lora_dropout=0, lr_scheduler_type="constant")
    train(keys | dict(max_steps=25, learning_rate=0.05, adam_epsilon=1e-8))
    final = keys["output_dir"] / "final"
    reply = longhaul("generate", dict(model=final, device="cpu", prompt=CHATS[0][0]["content"], max_new_tokens=1))
    assert reply.stdout.strip() in TOKENS[:2]

    more = keys | dict(adapters=final, output_dir=tmp_path / "more", max_steps=1, learning_rate=0)
    assert "must begin with those of the adapter" in train(more | dict(new_special_tokens=["<x>", *TOKENS]), code=2)
    train(more | dict(new_special_tokens=[*TOKENS, "<x>"]))
    name = "base_model.model.lm_head.token_adapter.trainable_tokens_delta"
    mean = weights(keys["model"])["lm_head.weight"].mean(0, keepdim=True)
    torch.testing.assert_close(weights(tmp_path / "more/final")[name], torch.cat([weights(final)[name], mean]))


def test_whole_tables_beside_an_adapter_load_in_peft(tmp_path):
    keys = job(tmp_path, tie_word_embeddings=True)
    assert "freeze_parameters freezes it" in train(keys | dict(freeze_parameters="model.embed_tokens"), code=2)
    train(keys | dict(tuner_type="lora", modules_to_save=["embed_tokens", "lm_head"]))
    final = keys["output_dir"] / "final"
    loss = batch_loss(peft.AutoPeftModelForCausalLM.from_pretrained(final), samples_of(keys)).item()
    assert evaluated(keys, final) == pytest.approx(loss, rel=1e-4)
