"""Launches longhaul, the transformers loop, TRL or ms-swift on a piece of work."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from common import Json, flags, mpirun, output_of
from launch import Launch
from peers import BENCH, PEER_LOOP, peer_python
from workloads import Work, sides_of

LEARNING_RATE = 1e-5  # the default of PEER_LOOP
SWIFT_AT_ITS_BEST: Json = dict(
    gradient_checkpointing=False, optim="adamw_torch_fused", dataloader_num_workers=0, attn_impl="sdpa"
)


def tuned_allocator(device: str) -> tuple[str, dict[str, str]]:
    """Its name, and the variables that put it to use."""
    library = peer_python(device).parents[1] / "lib/libtcmalloc_minimal.so"
    if library.exists():
        return "tcmalloc that keeps its memory", dict(LD_PRELOAD=str(library), TCMALLOC_RELEASE_RATE="0")
    tunables = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}"
    return "glibc's malloc told to keep its memory", dict(GLIBC_TUNABLES=tunables)


class Trainers:
    """Runs them on the cores that this process may use, with their files in `folder`.

    A peer that is `tuned` has the tuned allocator on a CPU. All take longhaul's defaults for AdamW.
    """

    def __init__(self, folder: Path, device: str, keys: Json) -> None:
        self.folder, self.device, self.keys = folder, device, keys
        self.on_gpu = device == "cuda"
        self.cores = len(os.sched_getaffinity(0))
        self.adapter = folder / "adapter"
        self.launches: list[Launch] = []

    @cached_property
    def python(self) -> Path:
        return peer_python(self.device)

    @cached_property
    def probe(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.python, BENCH / "peer/gemm_rate.py", self.device],
            env=os.environ | dict(OMP_NUM_THREADS=str(self.cores)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def gemm_rate(self) -> float:
        """FLOPs a second, on all cores or on one GPU."""
        assert self.probe.stdin and self.probe.stdout
        print(file=self.probe.stdin, flush=True)
        return float(self.probe.stdout.readline())

    def end_launches(self) -> None:
        while self.launches:
            self.launches.pop().close()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def launch(
        self, command: Sequence[object], folder: Path, ranks: int = 1, tuned: bool = False, log: Path | None = None
    ) -> Launch:
        variables = dict(OMP_NUM_THREADS=str(max(1, self.cores // ranks)))
        variables |= dict(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo", USE_HF="1")
        variables |= {name: str(self.folder / name) for name in ("MODELSCOPE_CACHE", "HF_DATASETS_CACHE")}
        if not self.on_gpu:
            variables |= dict(CUDA_VISIBLE_DEVICES="") | (tuned_allocator(self.device)[1] if tuned else {})
        elif ranks == 1:
            variables |= dict(CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])
        self.launches.append(Launch(command, variables, folder, self.on_gpu, log))
        return self.launches[-1]

    def longhaul(self, work: Work, ranks: int = 1, program: object = "longhaul", **changes: object) -> Launch:
        folder = self.new_folder()
        keys: Json = dict(model=work.model.directory, dataset=work.dataset, device=self.device)
        keys |= dict(output_dir=folder / "run", cache_dir=folder / "cache", max_length=work.row_tokens, packing=False)
        keys |= dict(global_batch_size=work.rows_a_step, num_train_epochs=1, logging_steps=1, save_only_model=True)
        keys |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", report_to="none", micro_batch_size=1)
        keys |= dict(dataset_shuffle=False, save_minutes=0)  # it is paused for long
        keys |= dict(tuner_type="lora" if work.lora else "full", tensor_model_parallel_size=1) | changes | self.keys
        output_of([program, "prepare", *flags(keys)])
        command = [*mpirun(ranks), program, "train", *flags(keys)]
        return self.launch(command, folder, ranks, log=folder / "run/logging.jsonl")

    def transformers(self, work: Work, *switches: str, ranks: int = 1, tuned: bool = False) -> Launch:
        """On a GPU it has Liger's kernels, unless it is compiled. A LoRA run leaves its first values in `adapter`."""
        command = [*(mpirun(ranks) if ranks > 1 else []), self.python, PEER_LOOP, work.model.directory]
        command += [f"--dataset={work.dataset}", f"--rows-a-step={work.rows_a_step}", f"--device={self.device}"]
        command += [*switches, *["--liger"] * (self.on_gpu and "--compile" not in switches)]
        command += [f"--lora={self.adapter}"] * work.lora
        return self.launch(command, self.new_folder(), ranks, tuned)

    def script(self, name: str, job: Json, tuned: bool) -> Launch:
        """One of peer/ that takes a list of jobs."""
        folder = self.new_folder()
        (folder / "jobs.json").write_text(json.dumps([job], default=str))
        return self.launch([self.python, BENCH / "peer" / name, folder / "jobs.json"], folder, tuned=tuned)

    def trl(self, work: Work, job: Json, tuned: bool = False, **changes: object) -> Launch:
        """One sample at a time, which has the least padding and memory."""
        arguments: Json = dict(per_device_train_batch_size=1, gradient_accumulation_steps=work.rows_a_step)
        arguments |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", adam_beta2=0.95, weight_decay=0.1)
        arguments |= dict(num_train_epochs=1, max_length=None, output_dir=self.folder / "trl") | changes
        placed = dict(model=work.model.directory, dataset=work.samples or work.dataset, arguments=arguments)
        return self.script("trl_runs.py", placed | job, tuned)

    def swift(self, work: Work, command: str = "sft", tuned: bool = False, **changes: object) -> Launch:
        """With its defaults, but for what makes it comparable, and keeps it off the network."""
        folder = self.new_folder()
        keys: Json = dict(model=work.model.directory, model_type=work.model.config["model_type"], dataset=work.dataset)
        keys |= dict(external_plugins=BENCH / "peer/swift_plugin.py", callbacks="print_steps", logging_steps=1)
        keys |= dict(template="chatml_to_end_of_turn", tuner_type="lora" if work.lora else "full", num_train_epochs=1)
        keys |= dict(dataset_shuffle=False, train_dataloader_shuffle=False, load_from_cache_file=True)
        keys |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", check_model=False, report_to="none")
        keys |= dict(output_dir=folder / "swift", save_strategy="no")
        keys |= {} if self.on_gpu else dict(use_cpu=True, torch_dtype="float32", fp16=False)
        if work.samples:
            keys |= dict(template="given_tokens", dataset=as_swift_records(work.samples, folder / "records.jsonl"))
            keys |= dict(per_device_train_batch_size=1, gradient_accumulation_steps=work.rows_a_step)
        return self.launch([self.python.with_name("swift"), command, *flags(keys | changes)], folder, tuned=tuned)


def as_swift_records(samples: Path, file: Path) -> Path:
    """For the plugin's template given_tokens, whose answer is the sample itself."""
    with file.open("w") as records:
        for sample in map(json.loads, samples.read_text().splitlines()):
            answer, *rejected = map(json.dumps, sides_of(sample))
            record: Json = dict(messages=[dict(role="user", content="?"), dict(role="assistant", content=answer)])
            record |= dict(rejected_response=rejected[0]) if rejected else {}
            print(json.dumps(record), file=records)
    return file
