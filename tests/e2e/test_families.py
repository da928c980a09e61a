"""Every row of the table of families against transformers. A new row needs no entry here to be tested."""

import json
import re
import shutil
import subprocess

import peft
import pytest
import torch
import transformers
from harness import ROOT, command_line, edit_config, logged, longhaul, save_samples, weights
from launches import PP, SP, TP, train
from reference import assert_trained_as_transformers, batch_loss, load, model_class
from safetensors.torch import save_file
from test_generate import QUESTION, TINY, as_read, greedy_reply

S, F, L = "sliding_attention", "full_attention", "linear_attention"
SIZES = dict(vocab_size=384, hidden_size=48, intermediate_size=70, num_hidden_layers=4, max_position_embeddings=256)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=2, pad_token_id=5, bos_token_id=1, eos_token_id=2)
SHORT = dict(original_max_position_embeddings=60)
YARN = dict(rope_type="yarn", rope_theta=3e4, factor=4.0) | SHORT
GEMMA = dict(head_dim=8, sliding_window=13, layer_types=[S, F, S, F], final_logit_softcapping=4.0)
GEMMA3 = GEMMA | dict(query_pre_attn_scalar=20)
GEMMA4 = GEMMA | dict(global_head_dim=16, vocab_size_per_layer_input=384, hidden_size_per_layer_input=6)
MINISTRAL3 = dict(head_dim=8, rope_parameters=YARN | dict(llama_4_scaling_beta=0.3, mscale=1.0, mscale_all_dim=0.5))
LONGROPE = dict(rope_type="longrope", short_factor=[1.0, 1.5, 2.0], long_factor=[2.0, 5.0, 9.0], rope_theta=100.0)
MROPE = dict(rope_type="default", rope_theta=90.0, partial_rotary_factor=0.5, mrope_section=[2, 1, 1])
QWEN3_5 = dict(head_dim=16, layer_types=[L, L, L, F], rope_parameters=MROPE | dict(mrope_interleaved=True))
QWEN3_5 |= dict(linear_num_key_heads=2, linear_num_value_heads=4, linear_key_head_dim=16, linear_value_head_dim=8)
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=12, num_hidden_layers=2)
HYBRID_EXPERTS = QWEN3_5 | EXPERTS | dict(layer_types=[L, F], shared_expert_intermediate_size=10)
LOCAL_EXPERTS = dict(num_local_experts=4, num_experts_per_tok=2, intermediate_size=12, num_hidden_layers=2)
GROUPS = dict(n_routed_experts=6, n_group=3, topk_group=2, num_experts_per_tok=3, routed_scaling_factor=1.5)
GROUPS |= dict(moe_intermediate_size=12, first_k_dense_replace=1, num_hidden_layers=2, attention_bias=True)
LATENTS = dict(q_lora_rank=20, kv_lora_rank=12, qk_nope_head_dim=6, qk_rope_head_dim=8, v_head_dim=10)
GRANITE = dict(embedding_multiplier=2.0, attention_multiplier=0.1, residual_multiplier=0.6, logits_scaling=1.5)
TOWER = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, patch_size=4)

# What makes a family's own features show in a tiny model.
FEATURES = dict(
    deepseek_v3=GROUPS
    | LATENTS
    | dict(num_key_value_heads=4, rms_norm_eps=0.01, rope_parameters=YARN | dict(mscale=1.0, mscale_all_dim=0.5)),
    gemma3_text=GEMMA3 | dict(rope_parameters={S: dict(rope_theta=90.0), F: dict(rope_type="linear", factor=8.0)}),
    gemma3=GEMMA3,
    gemma4_text=GEMMA4 | dict(attention_k_eq_v=True, num_global_key_value_heads=1),
    gemma4=GEMMA4
    | dict(layer_types=[S, S, F, S, F], num_hidden_layers=5, num_kv_shared_layers=2, use_double_wide_mlp=True)
    | dict(enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=12),
    glm4_moe=GROUPS | dict(head_dim=8, use_qk_norm=True, n_shared_experts=2, norm_topk_prob=False),
    gpt_oss=LOCAL_EXPERTS | dict(head_dim=8, sliding_window=13, rope_parameters=YARN | dict(truncate=False)),
    granite=GRANITE,
    granitemoe=GRANITE | LOCAL_EXPERTS,
    idefics3=dict(model_type="llama"),
    ministral3=MINISTRAL3,
    mistral3=MINISTRAL3 | dict(model_type="ministral3"),
    mistral=dict(sliding_window=13),
    mixtral=LOCAL_EXPERTS | dict(sliding_window=13),
    olmo3=dict(num_key_value_heads=1, sliding_window=13, rope_parameters={S: dict(rope_theta=90.0), F: YARN}),
    phi3=SHORT | dict(rope_parameters=LONGROPE | dict(partial_rotary_factor=0.5), sliding_window=70),
    qwen3=dict(head_dim=8),
    qwen3_5_text=QWEN3_5 | dict(attention_bias=True),
    qwen3_5=QWEN3_5,
    qwen3_5_moe_text=HYBRID_EXPERTS,
    qwen3_5_moe=HYBRID_EXPERTS,
    qwen3_moe=EXPERTS
    | dict(num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[1], head_dim=8)
    | dict(use_sliding_window=True, sliding_window=13),
    qwen3_next=HYBRID_EXPERTS | dict(rope_parameters=dict(rope_theta=90.0, partial_rotary_factor=0.5)),
    qwen3_vl=dict(head_dim=8, rope_parameters=dict(rope_theta=90.0, mrope_section=[2, 1, 1])),
    qwen3_vl_moe=EXPERTS | dict(head_dim=8, rope_parameters=dict(rope_theta=90.0, mrope_section=[2, 1, 1])),
    smollm3=dict(no_rope_layers=[1, 0, 0, 1], use_sliding_window=True, sliding_window=13),
)
TOWERS = dict(
    gemma3=dict(vision_config=TOWER | dict(image_size=8), mm_tokens_per_image=4),
    gemma4=dict(vision_config=TOWER | dict(num_key_value_heads=2, head_dim=4, position_embedding_size=4)),
    idefics3=dict(vision_config=TOWER | dict(image_size=8), image_token_id=383, pad_token_id=5),
    mistral3=dict(vision_config=TOWER | dict(image_size=8, head_dim=4), tie_word_embeddings=False),
    qwen3_5=dict(
        vision_config=dict(
            depth=1,
            hidden_size=8,
            intermediate_size=8,
            num_heads=2,
            patch_size=4,
            out_hidden_size=48,
            num_position_embeddings=4,
        ),
        tie_word_embeddings=True,
    ),
)
TOWERS["qwen3_5_moe"] = TOWERS["qwen3_5"]
TOWERS["qwen3_vl"] = dict(vision_config=TOWERS["qwen3_5"]["vision_config"] | dict(deepstack_visual_indexes=[0]))
TOWERS["qwen3_vl_moe"] = TOWERS["qwen3_vl"]


def table():
    """Each family's file has its rows, as `.type = "name"`. One without an architecture is only a text_config."""
    text = "".join(file.read_text() for file in (ROOT / "src/arch/families").glob("*.cpp"))
    return sorted(re.findall(r'\.type = "(\w+)"[,;]\s*\w*\.architecture', text))


def config_of(family, **sizes):
    text = json.loads(json.dumps(SIZES | FEATURES.get(family, {}) | sizes))
    return transformers.AutoConfig.for_model(
        family, **TOWERS[family] | dict(text_config=text) if family in TOWERS else text
    )


def save_published(directory, config):
    """No tensor has its usual value."""
    torch.manual_seed(0)
    model = model_class(config).from_config(config)
    for name, tensor in model.state_dict().items():
        tensor.normal_(float((tensor == 1).all()), 0.15)
        if name.endswith("A_log"):  # states that last from a few tokens to a whole sample
            tensor.uniform_(-5, -1)
    model.generation_config.repetition_penalty = 3.0  # a tied model would only repeat its last token
    model.save_pretrained(directory)
    for file in TINY.iterdir():
        if not (directory / file.name).exists():
            shutil.copy(file, directory)
    if config.model_type.startswith("qwen3_5"):  # not every release of transformers imposes its class
        settings = directory / "tokenizer_config.json"
        settings.write_text(settings.read_text().replace("PreTrainedTokenizerFast", "Qwen3_5Tokenizer"))
    return directory


@pytest.fixture(scope="module", params=table())
def published(request, tmp_path_factory):
    return save_published(tmp_path_factory.mktemp(request.param), config_of(request.param))


def job(model, folder):
    """Each step packs all samples, which lie on both sides of the original length."""
    samples = save_samples(folder / "data.jsonl", [60, 2, 97, 13, 61, 7])
    keys = dict(model=model, dataset=folder / "data.jsonl", output_dir=folder / "run", cache_dir=folder / "cache")
    keys |= dict(device="cpu", packing=True, max_length=128, global_batch_size=6, max_steps=3, logging_steps=1)
    return keys | dict(learning_rate=2e-3, adam_epsilon=0.02, warmup_steps=1), samples


def evaluate(model, keys):
    shown = longhaul("eval", dict(model=model, val_dataset=keys["dataset"], cache_dir=keys["cache_dir"]))
    return json.loads(shown.stdout)["eval_loss"]


def test_the_program_knows_these_families(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(dict(model_type="unheard_of")))
    said = longhaul("plan --ranks 1", dict(model=tmp_path), code=2).stderr
    assert sorted(re.search("only (.*) are supported", said)[1].split(", ")) == table()


def test_the_manual_lists_these_families():
    page = (ROOT / "docs/models.md").read_text()
    rows = re.findall(r"^\| .*? \| (`.*?`) \|", page[: page.index("## What has been run")], re.MULTILINE)[1:]
    assert sorted(re.findall(r"\w+", " ".join(rows))) == table()


def test_training_equals_transformers_across_a_restart(published, tmp_path):
    keys, samples = job(published, tmp_path)
    train(keys | {SP: 2, "zero_stage": 3, "gradient_checkpointing": True, "exit_interval": 2}, 2, code=75)
    train(keys | {TP: 2}, 2)
    assert_trained_as_transformers(keys, samples)
    final = keys["output_dir"] / "final"
    assert weights(final).keys() == weights(published).keys()
    assert evaluate(final, keys) == pytest.approx(batch_loss(load(final), samples).item(), rel=2e-5)


def test_lora_and_its_merge_equal_peft(published, tmp_path):
    keys, samples = job(published, tmp_path)
    keys |= dict(tuner_type="lora", lora_dropout=0, learning_rate=1e-2)
    train(keys | {PP: 2, "save_steps": 1, "save_total_limit": 3}, 2)
    longhaul(f"export {keys['output_dir']}/checkpoint-1", dict(to=tmp_path / "start"))  # its learning rate was 0

    def adapted(adapter):
        return peft.PeftModel.from_pretrained(load(published), adapter, is_trainable=True)

    reference = adapted(tmp_path / "start")
    linears = [
        name
        for name, module in load(published).get_decoder().named_modules()
        if type(module) is torch.nn.Linear and "router" not in name
    ]
    assert len(weights(tmp_path / "start")) == 2 * len(linears)
    assert_trained_as_transformers(keys, samples, reference, adapted)

    longhaul(f"export {keys['output_dir']}/checkpoint-3", dict(to=tmp_path / "merged", merge_lora=True))
    assert weights(tmp_path / "merged").keys() == weights(published).keys()
    wanted = pytest.approx(batch_loss(reference, samples).item(), rel=2e-5)
    assert batch_loss(load(published), samples).item() != wanted
    assert batch_loss(load(tmp_path / "merged"), samples).item() == wanted
    assert evaluate(keys["output_dir"] / "final", keys) == wanted


def test_a_greedy_reply_is_that_of_transformers(published):
    keys = dict(model=published, device="cpu", prompt=QUESTION, max_new_tokens=45)
    model = load(published)
    model.generation_config.use_cache = False  # its cache would keep keys of LongRoPE's other frequencies
    assert longhaul("generate", keys).stdout == as_read(greedy_reply(model, keys))


@pytest.mark.parametrize("family", table())
@pytest.mark.parametrize("recomputes", [False, True])
def test_the_plan_foresees_the_memory(family, recomputes, tmp_path):
    config_of(family, max_position_embeddings=2048).save_pretrained(tmp_path)
    (tmp_path / "data.jsonl").write_text(json.dumps(dict(input_ids=[7] * 2048)))
    keys = dict(model=tmp_path, model_init="random", dataset=tmp_path / "data.jsonl", device="cpu", max_steps=1)
    keys |= dict(output_dir=tmp_path / "run", cache_dir=tmp_path / "cache", gradient_checkpointing=recomputes)
    memory = json.loads(longhaul("plan --ranks 1 --json", keys).stdout)["memory"]
    longhaul("train", keys)
    measured = logged(keys["output_dir"])[-1]["peak_device_bytes"]
    assert memory["total"] - memory["runtime"] == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize("published", ["gemma4"], indirect=True)
def test_what_does_not_train_is_kept_once_and_exported_untouched(published, tmp_path):
    base = shutil.copytree(published, tmp_path / "base")
    tensors = {name: value.bfloat16() for name, value in weights(base).items()}
    tensors["model.vision_tower.odd"] = torch.arange(3, dtype=torch.int8)
    tensors["model.vision_tower.wide"] = torch.rand(1, 3, 1, dtype=torch.float64)
    tensors["model.audio_tower.scalar"] = torch.tensor(0.1)
    tensors["model.language_model.layers.4.self_attn.k_proj.weight"] = torch.rand(32, 48)  # the layer borrows its keys
    save_file(tensors, base / "model.safetensors")
    (base / "preprocessor_config.json").write_text("{}")
    keys, _ = job(base, tmp_path)
    keys |= dict(add_version=True, learning_rate=0.1, max_shard_size="100KB")
    assert "share keys and values" in train(keys | {PP: 3}, 3, code=2)
    train(keys | dict(exit_interval=1), code=75)
    shutil.rmtree(base)
    train(keys)
    kept = list(keys["output_dir"].glob("*/untrained-*.safetensors"))
    assert len(kept) == 2 and kept[0].samefile(kept[1])

    (last,) = keys["output_dir"].glob("*/checkpoint-3")
    longhaul(f"export {last}", dict(to=tmp_path / "exported"))
    for model in (last.with_name("final"), tmp_path / "exported"):
        exported = weights(model)
        assert exported.keys() == tensors.keys() and (model / "preprocessor_config.json").exists()
        for name, value in tensors.items():
            if "language_model" not in name or re.search(r"layer_scalar|4.self_attn.k_proj", name):
                assert exported[name].dtype == value.dtype and torch.equal(exported[name], value), name
    for file in kept:
        file.unlink()
    assert "give a copy with --model" in longhaul(f"export {last}", dict(to=tmp_path / "other"), code=2).stderr


@pytest.mark.parametrize("published", ["gemma3"], indirect=True)
def test_the_hubs_older_spelling_of_a_nested_model(published, tmp_path):
    base = shutil.copytree(published, tmp_path / "base")
    renamed = {
        re.sub(r"^(model\.)?language_model\.(model\.)?", "language_model.model.", name): value
        for name, value in weights(base).items()
    }
    save_file(renamed, base / "model.safetensors", dict(format="pt"))
    text = SIZES | dict(model_type="gemma3_text", head_dim=8, sliding_window=13, sliding_window_pattern=3)
    edit_config(base, text_config=text | dict(rope_scaling=dict(rope_type="linear", factor=8.0)))
    keys, samples = job(base, tmp_path)
    train(keys)
    assert_trained_as_transformers(keys, samples)
    assert weights(keys["output_dir"] / "final").keys() == renamed.keys()


def test_the_plan_counts_the_host_copies_of_borrowed_keys(tmp_path):
    def offloaded(borrowers):
        sizes = dict(layer_types=[F] * 3, num_hidden_layers=3, num_kv_shared_layers=borrowers)
        config_of("gemma4_text", **sizes).save_pretrained(tmp_path)
        keys = dict(model=tmp_path, max_length=256, micro_batch_size=1, torch_dtype="float32", gpu_memory="80GB")
        keys |= dict(offload_activations=True, gradient_checkpointing=False)
        return json.loads(longhaul("plan --ranks 1 --json", keys).stdout)["memory"]["offloaded"]

    keys_and_values = 2 * 256 * 16 * 4
    assert offloaded(0) - offloaded(2) == 2 * keys_and_values  # a borrower lacks only those from before the norms


@pytest.mark.parametrize("published", ["gemma3"], indirect=True)
def test_the_room_for_the_model_includes_its_towers(published, tmp_path):
    base = shutil.copytree(published, tmp_path / "base")
    limit = 2 * (base / "model.safetensors").stat().st_size  # on a file's size, which stands for the disk's
    save_file(weights(base) | {"vision_tower.large": torch.zeros(limit // 4)}, base / "model.safetensors")
    keys, _ = job(base, tmp_path)
    keys |= dict(freeze_parameters="model.language_model.norm", save_steps=0, save_minutes=0)
    line = ["prlimit", f"--fsize={limit}", *command_line("train", keys)]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180, check=False)
    assert (done.returncode, "Make room, or use another output_dir" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("published", ["gemma3"], indirect=True)
def test_an_adapter_with_a_tower_or_older_names_is_refused_and_the_advice_works(published, tmp_path):
    keys, samples = job(published, tmp_path)
    adapter, config = tmp_path / "adapter", peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    reference = peft.get_peft_model(load(published), config)
    reference.save_pretrained(adapter)
    whole = weights(adapter)
    text = {name: value for name, value in whole.items() if "vision_tower" not in name}
    older = {name.replace("model.language_model.", "language_model.model."): value for name, value in text.items()}
    for tensors, advice in ((whole, "vision_tower.* remove its tensors"), (older, "replace 'language_model.model.'")):
        save_file(tensors, adapter / "adapter_model.safetensors")
        assert re.search(advice, train(keys | dict(adapters=adapter, tuner_type="lora"), code=2))
        assert re.search(advice, longhaul("generate", dict(model=adapter, prompt="a"), code=2).stderr)
    save_file(text, adapter / "adapter_model.safetensors")
    assert evaluate(adapter, keys) == pytest.approx(batch_loss(reference, samples).item(), rel=2e-5)


def test_a_bfloat16_gradient_of_gemma4_is_as_close_to_float32_as_that_of_transformers(tmp_path):
    """With large unscaled scores, or a norm after a gate of a few values, both would give mostly noise."""
    base, config = tmp_path / "base", config_of("gemma4_text", hidden_size_per_layer_input=48)
    torch.manual_seed(0)
    exact = model_class(config).from_config(config)
    for name, tensor in exact.state_dict().items():
        tensor.copy_(tensor.normal_(float((tensor == 1).all()), 0.15).bfloat16() / (4 if "q_norm" in name else 1))
    exact.save_pretrained(base)
    keys, samples = job(base, tmp_path)
    keys |= dict(max_steps=1, warmup_steps=0, learning_rate=1, adam_epsilon=1, weight_decay=0, max_grad_norm=1e9)
    train(keys | dict(torch_dtype="bfloat16"))
    rounded = type(exact).from_pretrained(base, dtype=torch.bfloat16)
    rounded.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits.float())
    for model in (exact, rounded):
        batch_loss(model, samples).backward()
    wanted, theirs = (torch.cat([value.grad.flatten() for value in model.parameters()]) for model in (exact, rounded))
    final = weights(keys["output_dir"] / "final")
    update = torch.cat([(value - final[name]).flatten() for name, value in exact.named_parameters()])
    ours = update / (1 - update.abs())  # AdamW's first step is g / (|g| + epsilon)
    assert (ours - wanted).norm() < 1.5 * (theirs - wanted).norm() < 0.15 * wanted.norm()
