"""Checkpoints as other programs see them, and launches that really die, played by tests/checkpoint/store_driver.cpp."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
MPIRUN = ("mpirun", "--oversubscribe", "--bind-to", "none", "-n")


def call(*command, code=0, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode != 0 if code is None else done.returncode == code, done.stderr
    return done


def status(*arguments):
    return json.loads(call("longhaul", "status", *arguments, "--json").stdout)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    call(*MPIRUN, 2, "store_driver", "run", 3, "--output_dir", run)
    return run / "checkpoint-3"


def test_the_documented_reader_reads_a_checkpoint(checkpoint):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.DOTALL)[1], names)
    wanted = 3200 + 10 * np.arange(7)[:, None] + np.arange(5)
    np.testing.assert_array_equal(names["read_tensor"](checkpoint, "matrix", "second_moment"), wanted)
    np.testing.assert_array_equal(names["read_tensor"](checkpoint, "vector"), [3000, 3010, 3020])


@pytest.mark.parametrize(("tied", "dtype", "shard_size"), [(True, "bfloat16", "5GB"), (False, "float16", "3KB")])
def test_transformers_loads_an_export_after_the_base_model_is_gone(tmp_path, tied, dtype, shard_size):
    base, exported = tmp_path / "base", tmp_path / "exported"
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=40, tie_word_embeddings=tied, eos_token_id=2, **sizes)
    transformers.LlamaForCausalLM(config).to(getattr(torch, dtype)).save_pretrained(base, max_shard_size="4KB")
    transformers.GPT2Tokenizer(vocab={"a": 0, "b": 1, "<|endoftext|>": 2}, merges=[]).save_pretrained(base)
    settings = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": "old"}))
    ids = torch.arange(9)[None]
    wanted = transformers.AutoModelForCausalLM.from_pretrained(base)(ids).logits
    call("store_driver", "save", base, tmp_path, 7, "{{ messages[0].content }}b")
    shutil.rmtree(base)

    command = ("longhaul", "export", tmp_path / "checkpoint-1", "--to", exported, "--max_shard_size", shard_size)
    call(*command)
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(exported, output_loading_info=True)
    assert not any(loading.values())
    assert model.dtype == getattr(torch, dtype)
    assert torch.equal(model(ids).logits, wanted)
    assert model.generation_config.eos_token_id == [2, 7]
    assert (exported / "model.safetensors.index.json").exists() == (shard_size == "3KB")
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    assert tokenizer.apply_chat_template([{"role": "user", "content": "a"}])["input_ids"] == [0, 1]
    assert "not an empty directory" in call(*command, code=2).stderr
    (tmp_path / "empty").mkdir()
    assert "working directory" in call("env", "-C", tmp_path / "empty", *command[:4], ".", code=2).stderr


@pytest.mark.parametrize("as_files", [True, False])
def test_an_export_keeps_the_template_for_tools_beside_its_default(tmp_path, as_files):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=40, **sizes)).save_pretrained(tmp_path / "base")
    templates = {"default": "{{ 'a' }}", "tool_use": "{{ 'b' }}"}
    tokenizer = transformers.GPT2Tokenizer(vocab={"a": 0, "b": 1, "<|endoftext|>": 2}, merges=[])
    tokenizer.chat_template = templates
    tokenizer.save_pretrained(tmp_path / "base", save_jinja_files=as_files)
    call("store_driver", "save", tmp_path / "base", tmp_path, 7, templates["default"])
    call("longhaul", "export", tmp_path / "checkpoint-1", "--to", tmp_path / "exported")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "exported").chat_template == templates


def test_every_float_type_converts_as_torch_does(tmp_path):
    every_byte = torch.arange(256, dtype=torch.uint8)
    small = ("float8_e4m3fn", "float8_e5m2")
    tensors = {name: every_byte.clone().view(getattr(torch, name)) for name in small}
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(1)) * torch.logspace(-9, 6, 4000)
    tensors |= {
        "f32": noise.half().float(),
        "f64": noise.half().double(),
        "most": torch.zeros(9000, dtype=torch.float16),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"torch_dtype": "float32"}')
    call("store_driver", "save", tmp_path, tmp_path, 1, "")
    call("longhaul", "export", tmp_path / "checkpoint-1", "--to", tmp_path / "out")
    wanted = {name: tensor.float().half() for name, tensor in tensors.items()}
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), wanted, rtol=0, atol=0, equal_nan=True)
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"torch_dtype": "float16"}


def test_verify_and_export_name_the_damaged_file(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    assert "is sound: step 3" in call("longhaul", "verify", copy).stdout
    (copy / "rank-00001.h5").write_bytes((copy / "rank-00001.h5").read_bytes()[::-1])
    assert "rank-00001.h5" in call("longhaul", "verify", copy, code=2).stderr
    assert "rank-00001.h5" in call("longhaul", "export", copy, "--to", tmp_path / "out", code=2).stderr
    assert "no manifest.json" in call("longhaul", "verify", tmp_path, code=2).stderr
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize(
    ("fault", "survivor"),
    [
        ("rank=1 path=.checkpoint-3 call=pwrite at=2", 2),
        ("rank=0 path=.checkpoint-3 call=rename at=2", 2),  # the first is of its receipt
        ("path=.h5 call=unlink at=4", 3),  # halfway through deleting checkpoint-2
        ("path=.final call=rename", 3),
    ],
)
def test_a_killed_job_is_reported_and_resumed(tmp_path, fault, survivor):
    run = tmp_path / "run"
    keys = ("--output_dir", run, "--max_steps", 3, "--save_total_limit", 1)
    library = Path(shutil.which("store_driver")).parents[1] / "lib/liblonghaul_faults.so"
    launcher = (*MPIRUN, 2, "env", f"LD_PRELOAD={library}")
    assert status(run)["state"] == "none"
    assert (
        "fault:" in call(*launcher, "store_driver", "run", 3, *keys, code=None, LONGHAUL_FAULT=f"kill {fault}").stderr
    )
    assert (status(*keys)["state"], status(run)["checkpoint_step"]) == ("failed", survivor)
    assert "nothing is running" in call("longhaul", "stop", run).stderr
    assert call("store_driver", "run", 3, *keys).stdout == f"{survivor}\n"
    assert status(run).items() >= {"state": "finished", "global_step": 3, "checkpoint_step": 3, "reason": ""}.items()
    assert [json.loads(line)["global_step"] for line in (run / "logging.jsonl").read_text().splitlines()] == [1, 2, 3]
    assert not list(run.glob(".*"))
