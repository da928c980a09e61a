"""Tunes the real Granite mixture with LoRA on two expert ranks, and compares it with transformers: about 2 minutes.

python bench/granite.py [STEPS]
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml  # type: ignore[import-untyped]
from common import Json, flags, mpirun, output_of

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "inputs/granite-moe-lora.yaml"
KEYS = yaml.safe_load(EXAMPLE.read_text())
QUESTION, REPLY_TOKENS = "How do I hold a job?", 24


def load(model: object) -> tuple[Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(str(model))
    return transformers.AutoModelForCausalLM.from_pretrained(str(model), dtype=torch.float32).eval(), tokenizer


def prompt_of(tokenizer: Any, question: str) -> list[int]:
    chat = [dict(role="system", content=KEYS["system"]), dict(role="user", content=question)]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"])


def loss_of(model: Any, tokenizer: Any, records: list[Json]) -> float:
    """The mean over the answers' tokens, each answer through its stop token."""
    losses = []
    for question, answer in (record["messages"] for record in records):
        targets = tokenizer(answer["content"] + tokenizer.eos_token, add_special_tokens=False).input_ids
        logits = model(torch.tensor([prompt_of(tokenizer, question["content"]) + targets[:-1]])).logits
        losses.append(
            torch.nn.functional.cross_entropy(logits[0, -len(targets) :], torch.tensor(targets), reduction="none")
        )
    return torch.cat(losses).mean().item()


def reply_of(model: Any, tokenizer: Any) -> str:
    prompt = torch.tensor([prompt_of(tokenizer, QUESTION)])
    made = model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=REPLY_TOKENS)
    return str(tokenizer.decode(made[0, prompt.shape[1] :], skip_special_tokens=True))


def check(folder: Path, steps: int) -> bool:
    records = [json.loads(line) for line in (ROOT / KEYS["dataset"]).read_text().splitlines()]
    first = records[: KEYS["global_batch_size"]]
    unseen = [record for record in records if len(record["messages"]) == 2][-4:]
    run, merged = folder / "run", folder / "merged"
    keys = dict(dataset=ROOT / KEYS["dataset"], output_dir=run, cache_dir=folder / "cache", device="cpu")
    keys |= dict(packing=False, dataset_shuffle=False, max_steps=steps)
    output_of([*mpirun(2), "longhaul", "train", EXAMPLE, *flags(keys)], threads=1)
    losses = [json.loads(line)["loss"] for line in (run / "logging.jsonl").read_text().splitlines()]
    output_of(["longhaul", "export", run / f"checkpoint-{steps}", "--merge_lora=true", "--to", merged])
    asked = dict(model=merged, device="cpu", prompt=QUESTION, max_new_tokens=REPLY_TOKENS)
    reply = output_of(["longhaul", "generate", *flags(asked)]).removesuffix("\n")

    base = load(KEYS["model"])
    wanted_loss, before = loss_of(*base, first), loss_of(*base, unseen)
    del base
    tuned = load(merged)
    after, wanted_reply = loss_of(*tuned, unseen), reply_of(*tuned)
    print(f"the first loss is {losses[0]:.7f}, and {wanted_loss:.7f} in transformers")
    print("the steps' losses:", *(f"{loss:.3f}" for loss in losses))
    print(f"on four unseen records, transformers' loss is {before:.3f} for the base and {after:.3f} for the merge")
    print(f"generate:     {reply!r}\ntransformers: {wanted_reply!r}")
    return abs(losses[0] - wanted_loss) < 1e-4 and after < before and reply == wanted_reply


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        sys.exit(0 if check(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 4) else "they do not agree")
