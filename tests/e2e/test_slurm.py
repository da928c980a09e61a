"""The scripts in jobs/ on a real Slurm."""

import json
import math
import re
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest
from fake_slurm import write_program
from harness import command_line, longhaul, roomy_job, tiny_job
from launches import TP, assert_same_run, fault_variables
from private_slurm import GPUS, HOST, Job, obstacle, private_slurm

ROOT = Path(__file__).parents[2]
STEPS = 500  # enough that the run is still going when the test sees its first step
ENDLESS = 1_000_000
BETWEEN_NODES = dict(OMPI_MCA_pml="ob1", OMPI_MCA_btl="^sm", OMPI_MCA_btl_tcp_if_include="lo")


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
        self.held, self.jobs = home / "held", shutil.copytree(ROOT / "jobs", home / "a:b.sbatch c")
        shutil.copytree(ROOT / "inputs", home / "inputs")

    def arguments(self, steps):
        return ["inputs/tiny.yaml", "--output_dir", "out", "--cache_dir", "cache", "--max_steps", steps]

    def submit(self, script, steps, *flags, options=(), **variables):
        return self.sbatch(*options, self.jobs / script, *self.arguments(steps), *flags, **variables)

    def submit_keys(self, script, keys, *options, **variables):
        """With these keys in place of the example."""
        flags = command_line("", keys | dict(output_dir=self.output))[1:]
        return self.sbatch(*options, self.jobs / script, *flags, **variables)

    def sbatch(self, *words, **variables):
        exported = ",".join(["--export=ALL", *(f"{name}={value}" for name, value in variables.items())])
        return self.slurm.submit(self.home, exported, *words)

    def holding(self):
        """The variables with which each launch waits at its third step, for as long as `held` exists."""
        return fault_variables(f"hold={self.held} path=logging.jsonl call=pwrite at=3 rank=0")

    def preempt(self, job, grace_s):
        """Lets the launch go on only when Slurm has acted."""
        job.wait_until(self.held.exists)
        signals = job.log().count("signalled")
        job.preempt(grace_s)
        if grace_s:
            job.wait_until(lambda: job.facts()["PreemptTime"] != "None")
            time.sleep(1)  # for the signal to reach the ranks
        else:
            job.wait_until(lambda: job.log().count("signalled") > signals)
        self.held.unlink()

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
    yield Run(slurm, tmp_path)
    slurm.run("scancel", "--name=longhaul")  # what a failed test leaves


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


def test_a_job_that_is_preempted_seven_times_ends_with_the_same_weights(run, uninterrupted):
    job = run.submit("train-cpu.sbatch", STEPS, "--hub_token", "hf_secret", SQUEUE_PARTITION="urgent", **run.holding())
    for grace_s in (120, 0, 120, 120, 0, 120, 120):
        run.preempt(job, grace_s)
    job.wait_until(run.held.exists)
    run.held.unlink()

    state, restarts = job.ending()
    assert (state, restarts >= 7) == ("COMPLETED", True), job.log()  # from 24.05 Slurm adds an empty launch
    assert len(run.status()["allocations"]) == 8, job.log()
    assert run.result() == uninterrupted
    assert "secret" not in job.log()
    assert "squeue did not say" not in job.log()


def test_scancel_in_a_grace_time_does_not_requeue(slurm, run):
    job = run.submit("train-cpu.sbatch", ENDLESS, **run.holding())
    job.wait_until(run.held.exists)
    job.preempt(120)
    job.wait_until(lambda: job.facts()["PreemptTime"] != "None")
    slurm.run("scancel", job.number)
    run.held.unlink()
    assert job.ending() == ("CANCELLED", 0), job.log()
    assert not slurm.run("squeue", "--noheader", "--name=longhaul")


def test_a_job_that_may_not_requeue_has_successors(slurm, run):
    options = ["--no-requeue", "--time=50", "--cpus-per-task=3", "--mem=3G", "--comment=my run", "--exclude=spare"]
    job = run.submit("train-cpu.sbatch", ENDLESS, options=options, **run.holding())
    kept = ("TimeLimit", "NumTasks", "CPUs/Task", "MinMemoryNode", "Comment", "ExcNodeList", "Requeue", "JobName")
    asked, log = [job.facts()[name] for name in kept], run.home / f"longhaul-{job.number}.out"
    for number, grace_s in enumerate((120, 0)):
        run.preempt(job, grace_s)
        job.ending()
        successors = re.findall(r"job (\d+) will resume", log.read_text())
        assert len(successors) == number + 1, log.read_text()
        job = Job(slurm, successors[-1])
        assert [job.facts()[name] for name in kept] == asked
    job.wait_until(run.held.exists)
    slurm.run("scancel", job.number)
    run.held.unlink()
    assert job.ending() == ("CANCELLED", 0), job.log()
    assert not slurm.run("squeue", "--noheader", "--name=longhaul")
    steps = [(launch["start_step"], launch["end_step"]) for launch in run.status()["allocations"]]
    assert [start for start, _ in steps] == [0, steps[0][1], steps[1][1]], job.log()


def test_the_job_keeps_off_a_node_that_failed_twice(slurm, run):
    fault = " ".join(f"{name}='{value}'" for name, value in fault_variables("unreadable path=config.json").items())
    program = f'[[ $SLURMD_NODENAME == spare ]] || export {fault}\nexec {shutil.which("longhaul")} "$@"'
    write_program(run.home / "bin/longhaul", program)
    options = [
        "--partition=all",
        "--ntasks-per-node=1",
    ]  # MPI shares no memory on a node that is not named as its host
    job = run.submit("train-cpu.sbatch", 2, options=options, PATH=f"{run.home}/bin:{slurm.env['PATH']}")
    assert job.ending() == ("COMPLETED", 2), job.log()
    assert (job.facts()["ExcNodeList"], job.facts()["NodeList"]) == (HOST, "spare")
    assert len(re.findall(f"error: rank 0 on {HOST}.*Input/output error", job.log())) == 2, job.log()


def planned(keys, ranks):
    return json.loads(longhaul(f"plan --nodes {ranks} --ranks_per_node 1 --json", keys).stdout)


def test_one_submission_goes_through_four_three_and_two_ranks_and_ends_with_the_same_model(slurm, run):
    keys = tiny_job(run.home, hidden_size=192, intermediate_size=640)[0] | dict(max_steps=12, **{TP: "auto"})
    longhaul("train", keys)
    free = [planned(keys, ranks)["total_bytes"] for ranks in (4, 3, 2)]
    least = planned(keys | dict(device_memory="1MB"), 2)["total_bytes"]
    keys |= dict(device_memory=math.ceil(least / 0.92) + 1000)

    options = ["--partition=all", "--nodes=2-4", "--gpus-per-node=1", "--cpus-per-task=1"]
    job = run.submit_keys("train-gpu.sbatch", keys, *options, **BETWEEN_NODES, **run.holding())
    try:
        for number, node in enumerate(("fourth", "third"), 1):
            job.wait_until(run.held.exists)
            slurm.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=a test")
            slurm.run("scancel", "--batch", "--signal=USR1", job.number)
            job.wait_until(lambda number=number: job.log().count("signalled") == number)
            time.sleep(1)  # for the signal to reach the ranks
            run.held.unlink()
        job.wait_until(run.held.exists)
        run.held.unlink()
        assert job.ending() == ("COMPLETED", 2), job.log()
    finally:
        for node in slurm.run("sinfo", "--noheader", "--Node", "--states=DRAIN", "--format=%N").split():
            slurm.run("scontrol", "update", f"NodeName={node}", "State=RESUME")

    launches = run.status()["allocations"]
    assert [(launch["ranks"], launch["nodes"]) for launch in launches] == [(4, 4), (3, 3), (2, 2)]
    assert all(launch["estimated_bytes"] <= 0.92 * keys["device_memory"] < free[2] for launch in launches)
    kinds = {(re.sub(r" \d+( x|,)", r"\1", launch["layout"]), launch["recomputation"]) for launch in launches}
    assert len(kinds) > 1, launches
    assert_same_run(run.output, keys["output_dir"], exact=False)


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        (["--nodes=2-4", "--gpus-per-node=2"], {HOST: 2, "spare": 2, "third": 2}),
        (["--nodes=4", "--gpus-per-node=1", "--exclusive"], GPUS),
    ],
)
def test_ranks_follow_from_the_gpus(slurm, run, options, gpus):
    program = 'echo "$SLURMD_NODENAME $SLURM_GPUS_ON_NODE" >>ranks'
    write_program(run.home / "bin/longhaul", f"""[[ $1 == status ]] && echo '"state": "finished"' || {program}""")
    options = [*options, "--partition=all", "--cpus-per-task=2"]
    job = run.submit("train-gpu.sbatch", 1, options=options, PATH=f"{run.home}/bin:{slurm.env['PATH']}")
    assert job.ending() == ("COMPLETED", 0), job.log()
    ranks = Counter((run.home / "ranks").read_text().splitlines())
    assert ranks == {f"{node} {count}": count for node, count in gpus.items()}


def test_a_step_that_slurm_kills_for_its_memory_is_followed_by_a_smaller_plan(run):
    keys = roomy_job(run.home, 8192) | dict(device_memory="8GB", save_steps=2, save_in_background=False)
    limit = int(0.9 * planned(keys, 1)["total_bytes"]) >> 20
    options = ["--ntasks-per-node=1", f"--mem={limit}M", "--acctg-freq=task=1"]
    job = run.submit_keys("train-cpu.sbatch", keys, *options, **run.holding())
    job.wait_until(lambda: "launch 2" in job.log())
    job.wait_until(lambda: run.held.unlink(missing_ok=True) or run.status()["state"] == "finished")
    assert job.ending()[0] == "COMPLETED", job.log()
    killed, after, *_ = run.status()["allocations"]
    assert killed["reason"].startswith("killed for lack of host memory"), job.log()
    assert after["estimated_bytes"] <= 0.85 * killed["estimated_bytes"]
    assert "failed on" not in job.log()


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


def test_status_tells_of_a_refused_job(run):
    job = run.submit("train-cpu.sbatch", STEPS, "--dataset", "missing.jsonl")
    assert job.ending() == ("FAILED", 0), job.log()
    assert run.status()["state"] == "failed"
    assert re.match(f"job {job.number} on {HOST}.* was refused: .*missing.jsonl", run.status()["reason"])


def test_a_sweep_waits_for_its_data_and_each_run_requeues_by_itself(slurm, run):
    flags = ["--sweep", "learning_rate=1e-4,1e-3", "--exit_interval", 2]
    data = run.submit("prepare.sbatch", 3, *flags)
    options = ["--array=0-1", f"--dependency=afterok:{data.number}", "--kill-on-invalid-dep=yes"]
    array = run.submit("train-cpu.sbatch", 3, *flags, options=options)
    assert data.ending() == ("COMPLETED", 0), data.log()
    assert [Job(slurm, f"{array.number}_{task}").ending() for task in (0, 1)] == [("COMPLETED", 1)] * 2
    assert len({file.read_bytes() for file in run.output.glob("*/final/model.safetensors")}) == 2


def test_training_uses_what_the_prepare_job_cached(run):
    def cached():
        return {file: file.stat().st_ino for file in (run.home / "cache").rglob("*.h5")}

    assert run.submit("prepare.sbatch", 1).ending() == ("COMPLETED", 0)
    prepared = cached()
    assert prepared
    assert run.submit("train-cpu.sbatch", 1).ending() == ("COMPLETED", 0)
    assert cached() == prepared
