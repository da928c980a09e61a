"""One measured run of longhaul, of the transformers loop, or of `swift sft`."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from common import Json, flags, mpirun, output_of
from peers import BENCH, PEER_LOOP, peer_python
from workloads import Work

LEARNING_RATE = 1e-5  # the default of PEER_LOOP


@dataclass
class Run:
    command: str
    steps: list[Json]  # loss, step_seconds, peak_host_bytes and peak_device_bytes, at least
    launch_seconds: float  # until the first step began
    peak_bytes: int  # of the fullest rank: resident on a CPU, of tensors on a GPU
    gemm_flops: float  # a second, on all its cores or GPUs: the better of the probes before and after


def logged_steps(file: Path) -> list[Json]:
    lines = file.read_text(errors="replace").split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines if line.startswith('{"') and '"step_seconds"' in line]


def tuned_allocator(device: str) -> tuple[str, dict[str, str]]:
    """Its name, and the variables that put it to use."""
    library = peer_python(device).parents[1] / "lib/libtcmalloc_minimal.so"
    if library.exists():
        return "tcmalloc that keeps its memory", dict(LD_PRELOAD=str(library), TCMALLOC_RELEASE_RATE="0")
    tunables = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}"
    return "glibc's malloc told to keep its memory", dict(GLIBC_TUNABLES=tunables)


class Trainers:
    """Runs them on the cores that this process may use, with their files in `folder`."""

    def __init__(self, folder: Path, device: str, keys: Json) -> None:
        self.folder, self.device, self.keys = folder, device, keys
        self.on_gpu = device == "cuda"
        self.cores = len(os.sched_getaffinity(0))
        self.python = peer_python(device)
        self.adapter = folder / "adapter"
        self.probe = subprocess.Popen(
            [self.python, BENCH / "peer/gemm_rate.py", device],
            env=os.environ | dict(OMP_NUM_THREADS=str(self.cores)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.last_rate = self.gemm_rate()

    def close(self) -> None:
        self.probe.communicate()

    def gemm_rate(self) -> float:
        assert self.probe.stdin and self.probe.stdout
        print(file=self.probe.stdin, flush=True)
        return float(self.probe.stdout.readline())

    def measure(self, command: Sequence[object], ranks: int, variables: dict[str, str], log: Path | None = None) -> Run:
        """The steps are read from `log`, or else from standard output."""
        words, out, errors = list(map(str, command)), self.folder / "stdout", self.folder / "stderr"
        variables = variables | dict(OMP_NUM_THREADS=str(max(1, self.cores // ranks)))
        offline = dict(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo", USE_HF="1")
        caches = {name: str(self.folder / name) for name in ("MODELSCOPE_CACHE", "HF_DATASETS_CACHE")}
        environment = os.environ | offline | caches | variables | ({} if self.on_gpu else dict(CUDA_VISIBLE_DEVICES=""))
        with out.open("w") as stdout, errors.open("w") as stderr:
            start = time.perf_counter()
            with subprocess.Popen(
                words, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            ) as job:
                while job.poll() is None and not logged_steps(log or out):
                    time.sleep(0.02)
                first_step_end = time.perf_counter() - start
        steps = logged_steps(log or out)
        if job.returncode != 0 or not steps:
            tail = errors.read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{shlex.join(words)}\nended with exit code {job.returncode}:\n{tail}")
        before, self.last_rate = self.last_rate, self.gemm_rate()
        return Run(
            shlex.join([f"{name}={value}" for name, value in variables.items()] + words),
            steps,
            first_step_end - steps[0]["step_seconds"],
            steps[-1]["peak_device_bytes" if self.on_gpu else "peak_host_bytes"],
            max(before, self.last_rate) * (ranks if self.on_gpu else 1),
        )

    def longhaul(self, work: Work, ranks: int = 1, **changes: object) -> Run:
        output = self.folder / "longhaul"
        keys: Json = dict(model=work.model.directory, dataset=work.dataset, device=self.device, output_dir=output)
        keys |= dict(cache_dir=self.folder / "cache", max_length=work.row_tokens, packing=False, dataset_shuffle=False)
        keys |= dict(global_batch_size=work.rows_a_step, num_train_epochs=1, logging_steps=1, save_only_model=True)
        keys |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", report_to="none", micro_batch_size=1)
        keys |= dict(tuner_type="lora" if work.lora else "full", tensor_model_parallel_size=1) | changes | self.keys
        shutil.rmtree(output, ignore_errors=True)
        output_of(["longhaul", "prepare", *flags(keys)])
        return self.measure([*mpirun(ranks), "longhaul", "train", *flags(keys)], ranks, {}, output / "logging.jsonl")

    def transformers(self, work: Work, *switches: str, ranks: int = 1, allocator: bool = False) -> Run:
        """On a GPU it has Liger's kernels, unless it is compiled. A LoRA run leaves its first values in `adapter`."""
        command = [*(mpirun(ranks) if ranks > 1 else []), self.python, PEER_LOOP, work.model.directory]
        command += [f"--dataset={work.dataset}", f"--rows-a-step={work.rows_a_step}", f"--device={self.device}"]
        command += [*switches, *["--liger"] * (self.on_gpu and "--compile" not in switches)]
        command += [f"--lora={self.adapter}"] * work.lora
        return self.measure(command, ranks, tuned_allocator(self.device)[1] if allocator else {})

    def swift(self, work: Work, **changes: object) -> Run:
        """With its defaults, but for what makes it comparable, and keeps it off the network."""
        keys: Json = dict(model=work.model.directory, model_type=work.model.config["model_type"], dataset=work.dataset)
        keys |= dict(external_plugins=BENCH / "peer/swift_plugin.py", callbacks="print_steps", logging_steps=1)
        keys |= dict(template="chatml_to_end_of_turn", tuner_type="lora" if work.lora else "full", num_train_epochs=1)
        keys |= dict(dataset_shuffle=False, train_dataloader_shuffle=False, load_from_cache_file=True)
        keys |= dict(learning_rate=LEARNING_RATE, lr_scheduler_type="constant", check_model=False, report_to="none")
        keys |= dict(output_dir=self.folder / "swift", save_strategy="no")
        keys |= {} if self.on_gpu else dict(use_cpu=True, torch_dtype="float32", fp16=False)
        command = [self.python.with_name("swift"), "sft", *flags(keys | changes)]
        return self.measure(command, 1, dict(CUDA_VISIBLE_DEVICES=first_gpu()) if self.on_gpu else {})


def first_gpu() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
