"""For `swift sft` and `swift rlhf`: a callback that prints each step, and templates with longhaul's targets."""

import json
from typing import Any

from peer_parts import Json, PrintSteps, pixels_of
from swift.callbacks import callbacks_map
from swift.model import ModelMeta, register_model
from swift.template import Template, register_template
from swift.template.templates.utils import ChatmlTemplateMeta


class GivenTokens(Template):
    """The answer is a sample as `longhaul encode` writes it, so that any model trains on just the same tokens."""

    def _encode(self, inputs: Any) -> Json:
        sample = json.loads(inputs.messages[-1]["content"])
        encoded = dict(input_ids=sample["input_ids"], labels=sample.get("labels", [-100, *sample["input_ids"][1:]]))
        return encoded | (dict(pixel_values=pixels_of(sample, self.processor)) if "images" in sample else {})


callbacks_map["print_steps"] = lambda *_: PrintSteps()
# The stock chatml template also trains on the line feed after a turn, so its loss could not be compared.
register_template(ChatmlTemplateMeta("chatml_to_end_of_turn", suffix=["<|im_end|>"]), exist_ok=True)
register_template(ChatmlTemplateMeta("given_tokens", template_cls=GivenTokens), exist_ok=True)
register_model(ModelMeta("qwen3_5_text", []), exist_ok=True)  # it knows Qwen3.5 only with a tower
