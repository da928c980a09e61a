"""The shapes that are trained: real ones on a GPU, and small ones on a CPU."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from commands import Record


def shape(family: str, *, vocabulary: int, hidden: int, mlp: int, layers: int, heads: int, kv_heads: int) -> Record:
    return dict(
        model_type=family,
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=131072,
        rms_norm_eps=1e-6,
        rope_theta=1e6,
        tie_word_embeddings=family == "qwen2",
        dtype="bfloat16",
    )


QWEN_1_5B = shape("qwen2", vocabulary=151936, hidden=1536, mlp=8960, layers=28, heads=12, kv_heads=2)
LLAMA_8B = shape("llama", vocabulary=128256, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8)
SMALL_QWEN = shape("qwen2", vocabulary=4099, hidden=256, mlp=768, layers=2, heads=4, kv_heads=2)
SMALL_LLAMA = SMALL_QWEN | dict(model_type="llama", tie_word_embeddings=False)


@dataclass(frozen=True)
class Workload:
    model: Record
    lengths: Sequence[int]  # of a step's documents
    lora: bool = False

    def write(self, folder: Path, steps: int) -> None:
        """Writes model/config.json, a step's documents as step.jsonl, and those for every step as steps.jsonl."""
        (folder / "model").mkdir()
        (folder / "model/config.json").write_text(json.dumps(self.model))
        rng = random.Random(0)
        words = rng.sample(range(self.model["vocab_size"]), 50)  # few, so that the loss soon falls
        step = "".join(json.dumps(dict(input_ids=rng.choices(words, k=length))) + "\n" for length in self.lengths)
        (folder / "step.jsonl").write_text(step)
        (folder / "steps.jsonl").write_text(step * steps)


# On a GPU the job's heads and its longest documents are those that cuDNN takes.
JOB = dict(
    cuda=Workload(
        shape("llama", vocabulary=4099, hidden=512, mlp=1408, layers=4, heads=4, kv_heads=2), (9001, 4500, 777, 130, 3)
    ),
    cpu=Workload(shape("llama", vocabulary=259, hidden=64, mlp=176, layers=2, heads=4, kv_heads=2), (201, 77, 30, 3)),
)
SPEED = {
    "speed-1.5b-8k": dict(cuda=Workload(QWEN_1_5B, [8192] * 4), cpu=Workload(SMALL_QWEN, [256] * 4)),
    "speed-1.5b-64k": dict(cuda=Workload(QWEN_1_5B, [65536]), cpu=Workload(SMALL_QWEN, [2048])),
    "speed-8b-lora": dict(cuda=Workload(LLAMA_8B, [8192], lora=True), cpu=Workload(SMALL_LLAMA, [512], lora=True)),
}
