"""Stores stopped runs of the `longhaul` on PATH, and the log lines that it goes on to write for them.

Usage, once for each release: record.py NAME. It writes NAME.tar.gz and NAME.json beside itself.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import ROOT, edit_config, longhaul, save_model
from test_released_runs import go_on, working_in

HOME = Path("/tmp/released-runs")  # stored in the runs, and gone when the tests resume them
EVERY_RUN = dict(model="model", dataset="chats.jsonl", cache_dir="cache", device="cpu", logging_steps=1, max_steps=6)
EVERY_RUN |= dict(learning_rate=5e-3)
SMALL_ROWS = dict(max_length=256, global_batch_size=3)
LORA = dict(tuner_type="lora", lora_rank=2)
STREAM = dict(streaming=True, shuffle_buffer_size=8)
EVALUATION = dict(split_dataset_ratio=0.1, eval_steps=2)
RUNS = {
    "full-defaults": {},
    "full-evaluated": SMALL_ROWS | EVALUATION,
    "full-device-batch": dict(max_length=512, per_device_train_batch_size=2, gradient_accumulation_steps=1),
    "full-many-dropped": SMALL_ROWS | dict(dataset="mixed.jsonl"),
    "full-streamed": SMALL_ROWS | STREAM | dict(val_dataset="chats.jsonl#6", eval_steps=2),
    "full-streamed-defaults": STREAM | dict(global_batch_size=1, dataset="mixed.jsonl"),
    "lora-concat": LORA | dict(dataset="text.jsonl", packing_strategy="concat", use_chat_template=False),
    "lora-evaluated": SMALL_ROWS | LORA | EVALUATION | dict(rope_scaling=dict(rope_type="yarn", factor=2)),
    "lora-streamed-versions": SMALL_ROWS | LORA | STREAM | dict(add_version=True, system="Be brief."),
}


def write_inputs():
    shape = dict(vocab_size=384, hidden_size=8, intermediate_size=16, num_hidden_layers=2, head_dim=4)
    heads = dict(num_attention_heads=2, num_key_value_heads=2, max_position_embeddings=1024)
    save_model("model", **shape, **heads, tie_word_embeddings=True)
    edit_config("model", bos_token_id=None, eos_token_id=2, pad_token_id=0)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(ROOT / "inputs/tiny-model" / name, "model")
    chats = (ROOT / "inputs/helpdesk.jsonl").read_text()
    Path("chats.jsonl").write_text(chats)
    Path("mixed.jsonl").write_text('{"messages": [{"role": "narrator", "content": "Once."}]}\n' * 9 + chats)
    texts = (dict(text=json.loads(line)["messages"][-1]["content"]) for line in chats.splitlines())
    Path("text.jsonl").write_text("".join(json.dumps(text) + "\n" for text in texts))


def main(release):
    stored = Path(__file__).resolve().with_name(release)
    runs = {name: EVERY_RUN | keys | dict(output_dir=name) for name, keys in RUNS.items()}
    HOME.mkdir()
    with working_in(HOME):
        write_inputs()
        for keys in runs.values():
            longhaul("train", keys | dict(exit_interval=3), ranks=2, code=75)
        with tarfile.open(f"{stored}.tar.gz", "w:gz") as archive:
            archive.add(".")
        cases = {name: dict(keys=keys, lines=go_on(keys)) for name, keys in runs.items()}
    rows = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    Path(f"{stored}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
    shutil.rmtree(HOME)


if __name__ == "__main__":
    main(sys.argv[1])
