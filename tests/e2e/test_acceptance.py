"""bin/acceptance on this machine's CPUs, and the scripts by which the slim tarball finds PyTorch."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

BUILD = Path(shutil.which("longhaul")).parents[1]


def acceptance(out, *words, first_on_path="", code=0):
    folders = [first_on_path or BUILD / "tests/cuda", BUILD / "tests/comm", os.environ["PATH"]]
    env = os.environ | dict(PATH=":".join(map(str, folders)), OMP_NUM_THREADS="1", TERM="xterm")
    line = [sys.executable, ROOT / "acceptance", out, "--device", "cpu", *words]
    done = subprocess.run(line, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    assert [file.name for file in out.iterdir()] == ["acceptance.json"]
    return done.stdout, json.loads((out / "acceptance.json").read_text())["parts"]


def program(file, script):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


def test_every_part_passes_and_is_compared_with_transformers(tmp_path):
    table, parts = acceptance(tmp_path / "out", "--patience", "5")
    assert "12 passed, 0 failed" in table
    assert len(parts["job"]["figures"]["transformers"]) == len(parts["job"]["figures"]["resumed"]) == 8
    for name in ("speed-1.5b-8k", "speed-1.5b-64k", "speed-8b-lora", "speed-hybrid", "speed-experts"):
        figures = parts[name]["figures"]
        assert figures["longhaul"]["kernels"] and figures["transformers"]["tokens_per_second"] > 0
    for label in ("fp8", "qlora"):
        figures = parts[f"speed-{label}"]["figures"][label]
        assert figures["speed_ratio"] > 0 and 0 < figures["loss_error"] < 0.01 and "aims" not in figures


@pytest.mark.parametrize("card", ["H100", "A100"])
def test_an_h100_is_held_to_the_aims_and_a_card_without_fp8_fails_nothing(tmp_path, card):
    step = '{"loss": 5, "step_seconds": %s, "mfu": 0.61, "peak_device_bytes": 1}\\n'
    script = f"""echo 'layout: data 1 on 1 node, NVIDIA {card}, nccl'
    case "{card} $*" in
      A100*fp8_format*) echo 'error: fp8_format needs a GPU of compute capability 8.9 or later'; exit 2;;
      *fp8_format*) run=fp8 seconds=1;;
      *) run=longhaul seconds=1.1;;
    esac
    mkdir $run; for _ in 1 2 3 4 5; do printf '{step}' $seconds; done >$run/logging.jsonl"""
    program(tmp_path / "bin/mpirun", script)
    table, _ = acceptance(tmp_path / "out", "--only", "speed-fp8", "--device", "cuda", first_on_path=tmp_path / "bin")
    if card == "H100":
        assert "meets the aim of 60%" in table and "1.10 times the speed; MISSES the aim of 1.15" in table
    else:
        assert "not measured: this GPU has no FP8 products" in table and " aim " not in table


def test_a_part_that_fails_or_hangs_is_told_and_stops_no_other(tmp_path):
    program(tmp_path / "bin/cuda_kernels_test", f"echo $$ >{tmp_path}/pid; echo so far; exec sleep 600")
    program(tmp_path / "bin/mpirun", "echo 'ok   kernel norm'; echo 'FAIL kernel rope'; echo more; exit 1")
    only = ("--only", "tests", "selftest-1", "--patience", "0.02")
    table, parts = acceptance(tmp_path / "out", *only, first_on_path=tmp_path / "bin", code=1)
    assert [part["summary"] for part in parts.values()] == ["out of time", "exit code 1: FAIL kernel rope"]
    assert "so far" in parts["tests"]["commands"][0]["output"] and "0 passed, 2 failed" in table
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


@pytest.fixture
def unpacked(tmp_path):
    """The tarball's scripts around a program that prints its library path, and a machine with PyTorch 2.11.0+cu130."""
    programs, packages = tmp_path / "a folder/libexec/longhaul", tmp_path / "site packages"
    program(programs / "longhaul", 'echo "$LD_LIBRARY_PATH" "$@"')
    finder = (ROOT / "modules/slim/find-torch.sh.in").read_text()
    (programs / "find-torch.sh").write_text(finder.replace("@LONGHAUL_WHEEL_VERSION@", "2.11.0+cu130"))
    (tmp_path / "a folder/bin").mkdir()
    (tmp_path / "longhaul").symlink_to(shutil.copy(ROOT / "modules/slim/longhaul", tmp_path / "a folder/bin"))
    for folder in ("torch/lib", "nvidia/nccl/lib"):
        (packages / folder).mkdir(parents=True)
    (packages / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (packages / "torch/version.py").write_text("__version__ = '2.11.0+cu130'\n")

    def start(**variables):
        line = [tmp_path / "longhaul", "train", "a b"]
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    return start, packages


def test_the_tarball_finds_pytorch_through_python_or_the_variable(unpacked):
    start, packages = unpacked
    for variables in (dict(PYTHONPATH=str(packages)), dict(LONGHAUL_TORCH_DIR=f"{packages}/torch/")):
        said = start(LD_LIBRARY_PATH="/site", **variables).stdout
        assert said == f"{packages}/torch/lib:{packages}/nvidia/nccl/lib:/site train a b\n"


def test_the_tarball_refuses_another_pytorch_by_name(unpacked, tmp_path):
    start, packages = unpacked
    (packages / "torch/version.py").write_text("__version__ = '2.11.0+cu128'\n")
    program(tmp_path / "bare/python3", "exit 1")
    for variables, cause in [
        (dict(PYTHONPATH=str(packages)), "is PyTorch 2.11.0+cu128"),
        (dict(LONGHAUL_TORCH_DIR=str(packages)), "is not PyTorch"),
        (dict(PATH=f"{tmp_path}/bare:/usr/bin:/bin"), "no python3 with PyTorch"),
    ]:
        done = start(**variables)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr and "needs PyTorch 2.11.0+cu130" in done.stderr
