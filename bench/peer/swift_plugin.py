"""For `swift sft`: a callback that prints each step as loop.py does, and a template with longhaul's targets."""

import json
import resource
import time
from typing import Any

import torch
from swift.callbacks import TrainerCallback, callbacks_map
from swift.template import register_template
from swift.template.templates.utils import ChatmlTemplateMeta


class PrintSteps(TrainerCallback):
    """A step lasts from the end of the one before, so that only the first batch's loading counts as start-up."""

    start: float | None = None

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = self.start or time.perf_counter()

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if "loss" not in logs or self.start is None:
            return
        now = time.perf_counter()
        step = dict(loss=float(logs["loss"]), step_seconds=now - self.start)
        step["peak_host_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        step["peak_device_bytes"] = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
        print("\n" + json.dumps(step), flush=True)
        self.start = now


callbacks_map["print_steps"] = PrintSteps
# The stock chatml template also trains on the line feed after a turn, so its loss could not be compared.
register_template(ChatmlTemplateMeta("chatml_to_end_of_turn", suffix=["<|im_end|>"]), exist_ok=True)
