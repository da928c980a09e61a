"""The scripts in jobs/ on a real Slurm."""

import json
import shutil
from pathlib import Path

import pytest
from private_slurm import obstacle, private_slurm

ROOT = Path(__file__).parents[2]
STEPS = 500  # enough that the run is still going when the test sees its first step
ENDLESS = 1_000_000


@pytest.fixture(scope="module")
def slurm():
    if reason := obstacle():
        pytest.skip(reason)
    with private_slurm() as running:
        yield running


class Run:
    """inputs/tiny.yaml on two ranks, submitted from a directory of its own."""

    def __init__(self, slurm, home):
        self.slurm, self.home, self.output = slurm, home, home / "out"
        shutil.copytree(ROOT / "inputs", home / "inputs")

    def arguments(self, steps):
        return ["inputs/tiny.yaml", "--output_dir", "out", "--cache_dir", "cache", "--max_steps", steps]

    def submit(self, script, steps, *flags, options=()):
        return self.slurm.submit(self.home, *options, ROOT / "jobs" / script, *self.arguments(steps), *flags)

    def has_begun(self):
        log = self.output / "logging.jsonl"
        return log.exists() and log.stat().st_size > 0

    def status(self):
        return json.loads(self.slurm.run("longhaul", "status", self.output, "--json"))

    def result(self):
        lines = map(json.loads, (self.output / "logging.jsonl").read_text().splitlines())
        losses = [(line["global_step"], line["loss"]) for line in lines]
        return losses, (self.output / "final/model.safetensors").read_bytes()


@pytest.fixture
def run(slurm, tmp_path):
    return Run(slurm, tmp_path)


@pytest.fixture(scope="module")
def uninterrupted(slurm, tmp_path_factory):
    run = Run(slurm, tmp_path_factory.mktemp("uninterrupted"))
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", 2]
    slurm.run(*launcher, "longhaul", "train", *run.arguments(STEPS), cwd=run.home)
    return run.result()


def test_a_job_that_slurm_warns_saves_is_requeued_and_finishes(slurm, run, uninterrupted):
    job = run.submit("train-cpu.sbatch", STEPS)
    job.wait_until(run.has_begun)
    # Slurm looks at time limits only twice a minute, so the ranks are frozen until its warning has come.
    slurm.run("scancel", "--signal=STOP", f"{job.number}.0")
    slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=5")
    job.wait_until(lambda: "signalled" in job.log())
    slurm.run("scontrol", "update", f"JobId={job.number}", "TimeLimit=60")
    slurm.run("scancel", "--signal=CONT", f"{job.number}.0")

    assert job.ending() == ("COMPLETED", 1), job.log()
    assert "SIGUSR1 on rank" in job.log()
    assert "resume after step 0" not in job.log()
    assert run.result() == uninterrupted


def test_mpirun_passes_a_warning_on(slurm, run, uninterrupted):
    job = run.submit("train-mpirun.sbatch", STEPS)
    job.wait_until(run.has_begun)
    slurm.run("scancel", "--batch", "--signal=USR1", job.number)
    assert job.ending() == ("COMPLETED", 1), job.log()
    assert "SIGUSR1 on rank" in job.log()
    assert run.result() == uninterrupted


def test_scancel_saves_and_does_not_requeue(slurm, run):
    job = run.submit("train-cpu.sbatch", ENDLESS)
    job.wait_until(run.has_begun)
    slurm.run("scancel", job.number)
    assert job.ending() == ("CANCELLED", 0), job.log()
    status = run.status()
    assert status["state"] == "stopped"
    assert status["checkpoint_step"] == status["global_step"] > 0


def test_longhaul_stop_does_not_requeue(slurm, run):
    options = ["--nodes=1", "--ntasks-per-node=2", "--gpus-per-node=0"]
    job = run.submit("train-gpu.sbatch", ENDLESS, options=options)
    job.wait_until(run.has_begun)
    slurm.run("longhaul", "stop", run.output)
    assert job.ending() == ("FAILED", 0), job.log()
    assert job.facts()["ExitCode"] == "75:0"
    assert run.status()["checkpoint_step"] > 0


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--lerning_rate", "1"], [], "lerning_rate"),
        ([], ["--export=ALL,SLURM_MPI_TYPE=none"], "srun started 2 tasks"),
    ],
)
def test_bad_input_does_not_requeue(run, flags, options, message):
    job = run.submit("train-cpu.sbatch", STEPS, *flags, options=options)
    assert job.ending() == ("FAILED", 0), job.log()
    assert job.facts()["ExitCode"] == "2:0"
    assert sum(line.startswith("error: ") and message in line for line in job.log().splitlines()) == 1


def test_training_uses_what_the_prepare_job_cached(run):
    def cached():
        return {file: file.stat().st_ino for file in (run.home / "cache").rglob("*.h5")}

    assert run.submit("prepare.sbatch", 1).ending() == ("COMPLETED", 0)
    prepared = cached()
    assert prepared
    assert run.submit("train-cpu.sbatch", 1).ending() == ("COMPLETED", 0)
    assert cached() == prepared
