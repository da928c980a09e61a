"""What PEFT makes of a job with adapters."""

import peft
import torch
from harness import longhaul, weights
from reference import assert_trained_as_transformers, load

LORA = dict(tuner_type="lora", learning_rate=1e-2)


def with_adapter(keys, directory):
    return peft.PeftModel.from_pretrained(load(keys["model"]), directory, is_trainable=True)


def save_adapter(keys, directory, **fields):
    torch.manual_seed(1)
    fields = dict(r=3, lora_alpha=5, target_modules="all-linear", init_lora_weights=False) | fields
    peft.get_peft_model(load(keys["model"]), peft.LoraConfig(**fields)).save_pretrained(directory)
    return directory


def logits(model, sample):
    with torch.no_grad():
        return model.eval()(torch.tensor([sample["input_ids"]])).logits


def assert_trained_as_peft_and_merges(keys, samples, to):
    """For a run that began with `adapters`. Merges into `to`, and returns PEFT's trained model."""
    reference = with_adapter(keys, keys["adapters"])
    assert_trained_as_transformers(keys, samples, reference, lambda final: with_adapter(keys, final))
    final = keys["output_dir"] / "final"
    assert weights(final).keys() == weights(keys["adapters"]).keys()

    longhaul(f"export {keys['output_dir']}/checkpoint-{keys['max_steps']}", dict(to=to, merge_lora=True))
    merged, wanted = logits(load(to), samples[2]), logits(with_adapter(keys, final), samples[2])
    torch.testing.assert_close(merged, wanted, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(merged, logits(load(keys["model"]), samples[2]), atol=1e-2)
    return reference
