"""What each parallel axis does to memory and speed on CPU ranks. Name some parts, or none for all."""

import json
import sys
import tempfile
from pathlib import Path

from common import SHAPES, Json, flags, job, mpirun, output_of, shape, spread, steady, train

MIB = 2**20
SMALL = shape(8192, 512, 1536, 4, 8, 4, True)
MIXTURE = SMALL | dict(model_type="qwen3_moe", head_dim=64, num_experts=32, num_experts_per_tok=4)
MIXTURE |= dict(moe_intermediate_size=128)


def activation_bytes(folder: Path, model: Json, tokens: int, ranks: int) -> int:
    """A rank's peak of tensors, less that of a run on next to no tokens."""

    def peak(length: int) -> int:
        keys = job(folder, model, length, 1, 1) | dict(sequence_parallel_size=ranks)
        return int(train(keys, ranks)[0]["peak_device_bytes"])

    return peak(tokens) - peak(8)


def sequence(folder: Path) -> None:
    for name, kv_heads in (("Ulysses", 4), ("ring", 1)):
        model = shape(2048, 256, 768, 12, 4, kv_heads, True)
        whole, split = (activation_bytes(folder, model, 4096, ranks) for ranks in (1, 4))
        print(f"activations a rank, {name} 4: {split / MIB:.0f} of {whole / MIB:.0f} MiB, {split / whole:.3f}")


def length(folder: Path) -> None:
    for tokens in (4096, 10240, 20480, 40960):
        size = activation_bytes(folder, shape(256, 64, 192, 2, 2, 2, True), tokens, 1)
        print(f"activations at {tokens} tokens: {size / MIB:.1f} MiB, {size / tokens:.0f} bytes a token")


def zero3(folder: Path) -> None:
    model = SHAPES["smollm2"]
    keys = job(folder, model, 8, 4, 2) | dict(zero_stage=3)
    parameters = json.loads(output_of(["longhaul", "plan", "--ranks=4", "--json", *flags(keys)]))["parameters"]
    embedding = model["vocab_size"] * model["hidden_size"]
    layer = (parameters - embedding) / model["num_hidden_layers"]
    for ranks in (2, 4):
        bound = 1.1 * 16 * parameters / ranks + 8 * (embedding + layer)
        peak = train(keys, ranks)[-1]["peak_device_bytes"]
        print(f"ZeRO-3 on {ranks} ranks: {peak / MIB:.0f} MiB a rank, {peak / bound:.3f} of the bound")


def ring(_: Path) -> None:
    print(output_of([*mpirun(4), "ring_work"]), end="")


def speed(folder: Path) -> None:
    keys = job(folder, SMALL, 2048, 2, 3)
    axes = {"data": {}, "Ulysses": dict(sequence_parallel_size=2), "ring": dict(context_parallel_size=2)}
    shares: dict[str, list[float]] = {name: [] for name in axes}
    for _ in range(3):
        one_core = steady(train(keys, 1, threads=1))
        for name, layout in axes.items():
            shares[name].append(steady(train(keys | layout, 2, threads=1)) / (2 * one_core))
    for name, values in shares.items():
        print(f"two one-core ranks, {name}: {spread(values)} of twice one core's tokens/s")


def plan(folder: Path) -> None:
    cases: list[tuple[Json, int, int, Json]] = [
        (SHAPES["smollm2"], 512, 1, {}),
        (SHAPES["smollm2"], 256, 2, dict(zero_stage=3)),
        (SMALL, 4096, 1, dict(gradient_checkpointing=True)),
        (SMALL, 4096, 4, dict(sequence_parallel_size=4, context_parallel_size=2, zero_stage=2)),
        (SMALL, 2048, 4, dict(tensor_model_parallel_size=2, pipeline_model_parallel_size=2)),
        (MIXTURE, 2048, 1, {}),
        (MIXTURE, 2048, 2, dict(expert_model_parallel_size=2)),
        # The routers' scores round to a tie, so all tokens take the first rank's experts.
        (MIXTURE | dict(initializer_range=1e-44), 2048, 2, dict(expert_model_parallel_size=2, learning_rate=0)),
        (MIXTURE, 2048, 4, dict(expert_model_parallel_size=2, sequence_parallel_size=2, zero_stage=3)),
    ]
    for model, tokens, ranks, layout in cases:
        keys = job(folder, model, tokens, min(ranks, 2), 2) | layout
        planned = json.loads(output_of(["longhaul", "plan", f"--ranks={ranks}", "--json", *flags(keys)]))
        estimate, measured = planned["memory"]["total"], train(keys, ranks)[-1]["peak_host_bytes"]
        print(
            f"plan, {planned['layout']}, ZeRO {planned['zero_stage']}, {tokens} tokens: "
            f"{estimate / MIB:.0f} MiB for {measured / MIB:.0f} resident, {estimate / measured - 1:+.1%}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (sequence, length, zero3, ring, speed, plan)}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(f"{__doc__}\nThe parts: {' '.join(parts)}")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
