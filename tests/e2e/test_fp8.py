"""fp8_format, with the CPU's stand-in for a GPU's products."""

import json
import random

import pytest
from harness import VOCABULARY, logged, longhaul, save_model

STEPS = 200


@pytest.fixture
def job(tmp_path):
    """No sample comes twice. In each, a token has four possible successors, so there is a rule to learn."""
    save_model(tmp_path / "model", num_hidden_layers=2)
    rng = random.Random(0)
    successors = [rng.sample(range(VOCABULARY), 4) for _ in range(VOCABULARY)]
    lines = []
    for _ in range(STEPS):
        ids = [rng.randrange(VOCABULARY)]
        while len(ids) < 128:
            ids.append(rng.choice(successors[ids[-1]]))
        lines.append(json.dumps(dict(input_ids=ids)))
    (tmp_path / "data.jsonl").write_text("\n".join(lines))
    keys = dict(model=tmp_path / "model", dataset=tmp_path / "data.jsonl", cache_dir=tmp_path / "cache", device="cpu")
    keys |= dict(model_init="random", torch_dtype="bfloat16", max_length=128, global_batch_size=1, max_steps=STEPS)
    return keys | dict(learning_rate=3e-3, warmup_steps=10, logging_steps=1, report_to="none")


def losses(output_dir):
    return [line["loss"] for line in logged(output_dir) if "loss" in line]


def test_it_tracks_bfloat16_over_200_steps_and_a_stop(job, tmp_path):
    longhaul("train", job | dict(output_dir=tmp_path / "plain"))
    wanted = losses(tmp_path / "plain")
    assert len(wanted) == STEPS and wanted[-1] < 0.5 * wanted[0]

    longhaul("train", job | dict(output_dir=tmp_path / "e4m3", fp8_format="e4m3"))
    hybrid = job | dict(output_dir=tmp_path / "hybrid", fp8_format="hybrid")
    longhaul("train", hybrid | dict(exit_interval=120), code=75)
    assert "fp8_format" in longhaul("train", hybrid | dict(fp8_format="none"), code=2).stderr
    longhaul("train", hybrid)

    assert losses(tmp_path / "e4m3") != losses(tmp_path / "hybrid")
    for name in ("e4m3", "hybrid"):
        errors = [abs(loss / right - 1) for loss, right in zip(losses(tmp_path / name), wanted, strict=True)]
        print(f"{name}: loss {wanted[0]:.2f} to {wanted[-1]:.2f}, off by at most {max(errors):.2%}")
        assert 0 < max(errors) < 0.01


def test_megatrons_other_keys_are_refused_by_name_unless_they_say_what_happens(job):
    keys = job | dict(fp8_format="hybrid", tuner_type="full", ranks=1)
    longhaul("plan", keys | dict(fp8_param_gather=False, fp8_margin=0, no_fp8_wgrad=True))
    others = dict(fp8_recipe="delayed", fp8_amax_history_len=1024, fp8_param_gather=True, fp8_wgrad=True)
    said = longhaul("plan", keys | others, code=2).stderr
    assert all(name in said for name in others)


def test_plan_counts_the_casts_and_refuses_a_gpu_without_fp8(tmp_path):
    sizes = dict(hidden_size=4096, intermediate_size=14336, num_hidden_layers=32, vocab_size=1024)
    heads = dict(num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192)
    (tmp_path / "config.json").write_text(json.dumps(dict(model_type="llama") | sizes | heads))
    keys = dict(model=tmp_path, max_length=8192, ranks=8, gpu="h100", zero_stage=3, gradient_checkpointing=True)
    keys |= dict(tensor_model_parallel_size=1, micro_batch_size=1, json=True)
    plain, fp8 = (json.loads(longhaul("plan", keys | dict(fp8_format=name)).stdout) for name in ("none", "e4m3"))
    assert 1.1 < plain["step_seconds"] / fp8["step_seconds"] < 1.4
    gate_up_and_its_gradient = 2 * 14336 * (4096 + 8192)  # a byte a value
    assert fp8["total_bytes"] - plain["total_bytes"] == pytest.approx(gate_up_and_its_gradient, abs=1)
    said = longhaul("plan", keys | dict(fp8_format="e4m3", gpu="a100"), code=2).stderr
    assert "fp8_format" in said and "a100" in said
