"""Checks and measures longhaul on this machine's first GPU, or on its CPUs, with random weights and no network.

It prints a table, and writes OUT/acceptance.json with every command's output. Exit code 1 means that a part failed.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import checks
import speed
from commands import Commands, Failure, Record
from shapes import FORMATS, SPEED

FORMAT_VERSION = 1
TELLING_PACKAGES = ("torch", "transformers", "peft", "nvidia")
TELLING_VARIABLES = ("CUDA_", "NCCL_", "OMP_", "PYTORCH_", "LONGHAUL_", "LD_")


def machine(commands: Commands) -> str:
    names = {package.name: package.version for package in metadata.distributions()}
    commands.figures.update(
        system=platform.platform(),
        python=platform.python_version(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        free_disk_bytes=shutil.disk_usage(commands.folder).free,
        packages={name: version for name, version in names.items() if str(name).startswith(TELLING_PACKAGES)},
        variables={name: value for name, value in os.environ.items() if name.startswith(TELLING_VARIABLES)},
    )
    if commands.on_gpu and shutil.which("nvidia-smi"):
        commands.run(["nvidia-smi"])
    return "; ".join(commands.run(["longhaul", "--version"]).splitlines()[1:])


@dataclass(frozen=True)
class Part:
    run: Callable[[Commands], str]
    limit_s: int


PARTS = {
    "machine": Part(machine, limit_s=60),
    "tests": Part(checks.tests, limit_s=240),
    "selftest-1": Part(partial(checks.selftest, ranks=1), limit_s=120),
    "selftest-4": Part(partial(checks.selftest, ranks=4), limit_s=240),
    "job": Part(checks.job, limit_s=120),
}
PARTS |= {name: Part(partial(speed.measure, name=name), limit_s=180) for name in SPEED}
PARTS |= {name: Part(partial(speed.measure_format, name=name), limit_s=240) for name in FORMATS}


def run_part(part: Part, options: argparse.Namespace) -> Record:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.out.resolve()) as folder:
        commands = Commands(Path(folder), options.device == "cuda", started + part.limit_s * options.patience)
        try:
            outcome = dict(passed=True, summary=part.run(commands))
        except Failure as failure:
            outcome = dict(passed=False, summary=str(failure))
        except Exception as error:  # a missing program, or output of another form
            outcome = dict(passed=False, summary=repr(error), traceback=traceback.format_exc())
    return outcome | dict(seconds=time.monotonic() - started, figures=commands.figures, commands=commands.history)


def default_device() -> str:
    """By the device files, so that a GPU which does not work fails the checks instead of being passed over."""
    has_gpu = any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/dxg").exists()
    return "cuda" if has_gpu and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else "cpu"


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="acceptance", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="a directory for the results and for scratch files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", choices=("cuda", "cpu"), default=default_device())
    parser.add_argument("--patience", type=float, default=1, help="multiplies each part's time limit")
    options = parser.parse_args()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.out).close()
    except OSError as error:
        parser.error(f"cannot write in {options.out}: {error.strerror}")
    return options


def main() -> int:
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running command is ended too
    parts: dict[str, Record] = {}
    file = options.out / "acceptance.json"
    print(
        f"{'part':16}{'result':8}{'time':>6}  on {'one GPU' if options.device == 'cuda' else 'CPUs, with small shapes'}"
    )
    for name in options.only:
        result = parts[name] = run_part(PARTS[name], options)
        file.write_text(json.dumps(dict(format_version=FORMAT_VERSION, device=options.device, parts=parts), indent=1))
        start = f"{name:16}{'ok' if result['passed'] else 'FAIL':8}{result['seconds']:4.0f} s  "
        print(start + textwrap.indent(result["summary"], " " * len(start)).lstrip(), flush=True)
    failed = sum(not result["passed"] for result in parts.values())
    print(f"\n{len(parts) - failed} passed, {failed} failed; the details are in {file}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
