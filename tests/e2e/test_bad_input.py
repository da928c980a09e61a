"""Bad input is exit 2 with one message, and leaves no run behind."""

import json

import pytest
import torch
from harness import VOCABULARY, edit_config, longhaul, tiny_job, weights
from safetensors.torch import save_file


def truncate(keys):
    file = keys["model"] / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])


def pickle(keys):
    torch.save(weights(keys["model"]), keys["model"] / "pytorch_model.bin")
    (keys["model"] / "model.safetensors").unlink()


def add_bias(keys):
    extra = {"model.layers.0.self_attn.q_proj.bias": torch.ones(48)}
    save_file(weights(keys["model"]) | extra, keys["model"] / "model.safetensors")


def record(**fields):
    return lambda keys: keys["dataset"].write_text(json.dumps(fields))


def config(**fields):
    return lambda keys: edit_config(keys["model"], **fields)


def key(**changes):
    return lambda keys: keys.update(changes)


CASES = {
    "did you mean warmup_steps": key(warm_steps=1),
    "global_batch_size must be a whole number": key(global_batch_size=0),
    "nowhere.jsonl": key(dataset="nowhere.jsonl"),
    "longhaul fetch": key(model="no-such/model"),
    "output_dir is not set": key(output_dir=""),
    "tensor_model_parallel_size": key(tensor_model_parallel_size=4),
    "sequence_parallel_size 3 does not divide 2 ranks": key(sequence_parallel_size=3),
    "transport": key(transport="nccl"),
    "model.safetensors": truncate,
    "pytorch_model.bin": pickle,
    "q_proj.bias": add_bias,
    "gate_proj.weight has shape": config(intermediate_size=64),
    "model.layers.3": config(num_hidden_layers=4),
    "tie_word_embeddings": config(tie_word_embeddings=True),
    "hidden_act": config(hidden_act="relu"),
    "vocabulary": record(input_ids=[1, VOCABULARY]),
    "target": record(input_ids=[1, 2], labels=[-100, -100]),
}


@pytest.mark.parametrize("words", CASES)
def test_is_refused_once(tmp_path, words):
    keys, _ = tiny_job(tmp_path)
    CASES[words](keys)
    done = longhaul("train", keys, 2, code=2)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1 and words in errors[0]
    assert not done.stdout
    assert not (tmp_path / "run").exists()
