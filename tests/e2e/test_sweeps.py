"""Sweeps under the job scripts, and several runs side by side."""

import json
import re
import shutil

import pytest
from fake_slurm import FakeJob, write_program
from harness import longhaul, tiny_job

SWEEP = ["--sweep", "learning_rate=1e-2,5e-3", "--sweep", "system=<b>Hi</b> $x,{a, b}"]


def variants(*words, code=0):
    result = longhaul("sweep", dict(output_dir="out", sweep=list(words)), code=code)
    return [line.split("  ")[1] for line in result.stdout.splitlines()] if code == 0 else result.stderr


def test_each_combination_has_a_directory_that_a_longer_list_leaves_it():
    assert variants("seed = 1 ,2\r", "max-steps=3, 4") == [f"out/seed={a},max_steps={b}" for a in "12" for b in "34"]
    names = variants("system=../a,.._a,./.a")
    assert len(set(names)) == 3 and all(name.count("/") == 1 for name in names)
    assert variants("system=./.a")[0] == names[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seed"], "KEY=VALUE"),
        (["seed=1,", "2"], "KEY=VALUE"),
        (["dataset=[a,b],c"], "no brackets"),
        (["seed=1,1"], "a value twice"),
        (["seed=1", "seed=2"], "given twice"),
        (["seed=1,two"], "seed=two: "),
        (["learning_rat=1"], "did you mean learning_rate"),
        (["output_dir=a,b"], "cannot be swept"),
        ([f"{key}={','.join(map(str, range(1, 41)))}" for key in ("seed", "max_steps")], "more than 1000"),
    ],
)
def test_a_bad_sweep_is_refused(words, message):
    assert message in variants(*words, code=2)


@pytest.fixture
def job(tmp_path):
    """Its stand-in for longhaul leaves `sweep` to the real one."""
    fake = FakeJob(tmp_path)
    program = fake.prefix / "bin/longhaul"
    write_program(program, f'[[ $1 != sweep ]] || exec {shutil.which("longhaul")} "$@"\n{program.read_text()}')
    (tmp_path / "run.yaml").write_text("output_dir: out")
    return fake


def test_a_task_trains_requeues_and_hands_over_its_own_run(job):
    task = dict(arguments=["run.yaml", *SWEEP], SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="2")
    stopped = 'stands stopped 5 "SIGUSR1 on rank 0"; exit 75'
    assert job.run(stopped, **task) == (75, True)
    assert "scontrol requeue Incomplete 7_2" in job.calls
    command, config, rate, directory, system = (job.home / "arguments").read_text().splitlines()
    assert (command, config, rate, system) == ("train", "run.yaml", "--learning_rate=5e-3", "--system=<b>Hi</b> $x")
    assert directory.startswith("--output_dir=out/learning_rate=5e-3,system=_b_Hi")
    job.run(stopped, JOB_Requeue="0", **task)
    (successor,) = (call for call in job.calls if call.startswith("sbatch"))
    assert " --array=2 " in successor and directory in successor and "--sweep" not in successor


@pytest.mark.parametrize("task", [{}, dict(SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="4")], ids=["none", "beyond"])
def test_a_job_that_is_no_run_of_the_sweep_names_the_array(job, task):
    assert job.run("exit 1", arguments=["run.yaml", *SWEEP], **task) == (2, False)
    assert "--array=0-3" in job.log and not (job.home / "arguments").exists()


def test_the_data_of_each_run_is_prepared(job):
    assert job.run('echo "$*" >>calls', script="prepare.sbatch", arguments=["run.yaml", *SWEEP[:2]]) == (0, False)
    assert len(set(job.calls)) == 2 and all(call.startswith("prepare run.yaml") for call in job.calls)


def test_runs_are_compared_by_their_results_and_the_keys_that_differ(tmp_path):
    keys, _ = tiny_job(tmp_path)
    keys |= dict(val_dataset=keys["dataset"], max_steps=2, sweep=["learning_rate=1e-2,5e-3"])
    for index, more in enumerate([dict(system="<b>Hi</b>"), dict(weight_decay=0.1)]):
        words = longhaul("sweep", keys | more | dict(index=index)).stdout.split("\0")[:-1]
        longhaul(" ".join(["train", *words]), {})
    assert len(list(keys["cache_dir"].glob("rows-*.h5"))) == 4  # the system message is among the data's keys
    sweep = keys["output_dir"]
    slow, fast = json.loads(longhaul(f"status {sweep} --json", {}).stdout)
    assert [slow["keys"], fast["keys"]] == [
        dict(system=None, learning_rate=5e-3),
        dict(system="<b>Hi</b>", learning_rate=1e-2),
    ]
    assert slow["baseline"]["eval_loss"] == fast["baseline"]["eval_loss"] > fast["evaluation"]["eval_loss"]

    page = longhaul(f"report {sweep}", {}).stdout.strip()
    text = (sweep / "report.html").read_text()
    assert page == str(sweep / "report.html") and "<b>" not in text and "&#60;b&#62;Hi" in text
    assert all(
        re.findall(r'<polyline class="(\w+)"', chart) == ["line0", "line1"] for chart in text.split("<figure")[1:]
    )
    table = longhaul(" ".join(["status", *map(str, sorted(sweep.iterdir())), str(sweep / "queued")]), {}).stdout
    headings, first, _, queued = (re.split(r"  +", line) for line in table.splitlines())
    assert dict(zip(headings, first, strict=True))["eval loss"] == f"{fast['evaluation']['eval_loss']:.4f}"
    assert queued[:2] == ["queued", "none"] and headings[-2:] == ["system", "learning_rate"]

    longhaul(f"report {slow['directory']}", dict(to=tmp_path / "one.html"))
    marked = set(re.findall(r'class="given"><dt>(\w+)', (tmp_path / "one.html").read_text()))
    assert marked == set(keys) - {"sweep"} | {"weight_decay"}
