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

# Fewer layers let one GPU tune all of these two. Their vocabularies are small, so that the head keeps its share.
LLAMA_8B_PART = LLAMA_8B | dict(num_hidden_layers=10, vocab_size=40064)
QWEN_30B_PART = shape("qwen3_moe", vocabulary=12672, hidden=2048, mlp=6144, layers=4, heads=32, kv_heads=4) | dict(
    head_dim=128, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768, norm_topk_prob=True
)
SMALL_MIXTURE = SMALL_LLAMA | dict(
    model_type="qwen3_moe", head_dim=64, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=64
)


def with_delta_net(model: Record, *, heads: int, head_size: int) -> Record:
    """As in Qwen3.5: three layers of gated DeltaNet for each of attention, whose heads are twice as large."""
    return model | dict(
        model_type="qwen3_5_text",
        tie_word_embeddings=True,
        head_dim=2 * head_size,
        linear_num_key_heads=heads,
        linear_num_value_heads=heads,
        linear_key_head_dim=head_size,
        linear_value_head_dim=head_size,
    )


QWEN_2B = with_delta_net(
    shape("qwen3", vocabulary=248320, hidden=2048, mlp=6144, layers=24, heads=8, kv_heads=2), heads=16, head_size=128
)
SMALL_HYBRID = with_delta_net(SMALL_LLAMA | dict(num_hidden_layers=4), heads=2, head_size=32)


@dataclass(frozen=True)
class Workload:
    model: Record
    lengths: Sequence[int]  # of a step's documents
    lora: bool = False
    aim: float | None = None  # on an H100, of the share of the bfloat16 peak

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
DENSE_AIM, EXPERTS_AIM = 0.6, 0.3
SPEED = {
    "speed-1.5b-8k": dict(cuda=Workload(QWEN_1_5B, [8192] * 4, aim=DENSE_AIM), cpu=Workload(SMALL_QWEN, [256] * 4)),
    "speed-1.5b-64k": dict(cuda=Workload(QWEN_1_5B, [65536], aim=DENSE_AIM), cpu=Workload(SMALL_QWEN, [2048])),
    "speed-8b-lora": dict(
        cuda=Workload(LLAMA_8B, [8192], lora=True, aim=DENSE_AIM), cpu=Workload(SMALL_LLAMA, [512], lora=True)
    ),
    "speed-hybrid": dict(cuda=Workload(QWEN_2B, [8192] * 2), cpu=Workload(SMALL_HYBRID, [128])),
    "speed-experts": dict(
        cuda=Workload(QWEN_30B_PART, [8192] * 8, aim=EXPERTS_AIM), cpu=Workload(SMALL_MIXTURE, [128])
    ),
}


@dataclass(frozen=True)
class Format:
    """Keys that change a number format. longhaul is measured without them and with them."""

    keys: Record
    cuda: Workload
    cpu: Workload
    loss_tolerance: float  # between the two runs, at any step
    aim: float | None = None  # on an H100, of the ratio of the speeds


FORMATS = {
    "speed-fp8": Format(
        keys=dict(fp8_format="e4m3"),
        cuda=Workload(LLAMA_8B_PART, [8192] * 4, aim=DENSE_AIM),
        cpu=Workload(SMALL_LLAMA, [128]),
        loss_tolerance=0.02,
        aim=1.15,
    ),
    "speed-qlora": Format(
        keys=dict(quant_method="bnb", quant_bits=4),
        cuda=Workload(LLAMA_8B, [8192], lora=True),
        cpu=Workload(SMALL_LLAMA, [128], lora=True),
        loss_tolerance=0.05,
    ),
}
