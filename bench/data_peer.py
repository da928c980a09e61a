"""Usage: data_peer.py MODEL FILE CACHE_DIR CORES. Tokenizes chats with datasets.map, and prints JSON.

It makes no labels and packs nothing, and its imports are not timed.
"""

import json
import os
import sys
import time
from typing import Any

import datasets
import pyarrow.compute
import transformers


def main(model: str, file: str, cache_dir: str, cores: str) -> None:
    datasets.disable_progress_bars()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def encode(batch: dict[str, Any]) -> dict[str, Any]:
        return dict(input_ids=tokenizer.apply_chat_template(batch["messages"], tokenize=True, return_dict=False))

    seconds = {}
    for way, processes in (("processes", int(cores)), ("threads", None)):
        os.environ["TOKENIZERS_PARALLELISM"] = "false" if processes else "true"
        start = time.perf_counter()
        chats = datasets.load_dataset("json", data_files=file, split="train", cache_dir=f"{cache_dir}/{way}")
        encoded = chats.map(encode, batched=True, num_proc=processes, remove_columns=chats.column_names)
        seconds[way] = time.perf_counter() - start
    tokens = pyarrow.compute.sum(pyarrow.compute.list_value_length(encoded.data["input_ids"])).as_py()
    print(json.dumps(dict(seconds=seconds, tokens=tokens)))


if __name__ == "__main__":
    main(*sys.argv[1:])
