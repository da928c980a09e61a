"""Launches the built longhaul, and makes tiny models and datasets for it."""

import json
import os
import random
import subprocess
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
VOCABULARY = 173

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def command_line(command, keys, ranks=0):
    """With no ranks, the command runs without a launcher."""
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks else []
    flags = []
    for key, value in keys.items():
        text = json.dumps(value) if isinstance(value, dict) else value
        flags += [f"--{key}", *map(str, value)] if isinstance(value, list) else [f"--{key}={text}"]
    return [*launcher, "longhaul", *command.split(), *flags]


def longhaul(command, keys, ranks=0, code=0, timeout=300, **environment):
    line = command_line(command, keys, ranks)
    env = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    pipes = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(line, env=env, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()  # mpirun then ends its ranks, which it cannot do when killed
            raise
    assert process.returncode == code, err
    return subprocess.CompletedProcess(line, code, out, err)


def logged(output_dir):
    return [json.loads(line) for line in (Path(output_dir) / "logging.jsonl").read_text().splitlines()]


def weights(directory):
    return {name: value for file in Path(directory).glob("*.safetensors") for name, value in load_file(file).items()}


def save_model(directory, family="llama", dtype=torch.float32, shard_size="5GB", **fields):
    sizes = dict(vocab_size=VOCABULARY, hidden_size=48, intermediate_size=70, num_hidden_layers=3, head_dim=8)
    heads = dict(num_attention_heads=6, num_key_value_heads=2, max_position_embeddings=256)
    config = transformers.AutoConfig.for_model(family, **sizes | heads | fields)
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(3)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) / 6 + ("norm" in name))
    model.to(dtype).save_pretrained(directory, max_shard_size=shard_size)


def edit_config(model, remove=(), **fields):
    file = Path(model) / "config.json"
    config = json.loads(file.read_text()) | fields
    file.write_text(json.dumps({key: value for key, value in config.items() if key not in remove}))


def write_lines(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def save_samples(file, lengths):
    rng = random.Random(len(lengths))
    samples = []
    for length in lengths:
        ids = rng.choices(range(VOCABULARY), k=length)
        hidden = rng.randrange(length)
        scales = rng.choices([0.5, 1.0, 3.0], k=length)
        samples.append(dict(input_ids=ids, labels=[-100] * hidden + ids[hidden:], loss_scale=scales))
    Path(file).write_text("\n".join(map(json.dumps, samples)))
    return samples


def tiny_job(folder, lengths=(41, 2, 97, 13, 60, 7, 3, 89, 30), **model):
    """The keys of a short run, in file order, whose update is nearly linear in the gradient; and its samples.

    One size is given, so that ranks are data-parallel unless a test gives another. Set it to auto to have them chosen.
    """
    save_model(folder / "model", **model)
    samples = save_samples(folder / "data.jsonl", lengths)
    paths = dict(model="model", dataset="data.jsonl", output_dir="run", cache_dir="cache")
    keys = dict(device="cpu", packing=False, dataset_shuffle=False, global_batch_size=4, max_steps=5, logging_steps=1)
    keys |= dict(learning_rate=2e-3, adam_epsilon=0.02, warmup_steps=1, tensor_model_parallel_size=1)
    return keys | {key: folder / name for key, name in paths.items()}, samples


def roomy_job(folder, channels=4096):
    """Its activations take 64 KiB for each channel, and it computes little."""
    sizes = dict(hidden_size=8, intermediate_size=channels, num_hidden_layers=8, num_attention_heads=2)
    keys, _ = tiny_job(folder, [256] * 4, **sizes)
    return keys | dict(micro_batch_size=4, max_steps=4)
