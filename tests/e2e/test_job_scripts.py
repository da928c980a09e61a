"""Every branch of jobs/, against stand-ins. test_slurm.py runs the main ones on a real Slurm."""

import signal

import pytest
from fake_slurm import FakeJob, write_program

WARNED = 'stands stopped {} "SIGUSR1 on rank 0"; exit 75'
FINISHED = "stands finished 9"


@pytest.fixture
def job(tmp_path):
    return FakeJob(tmp_path)


@pytest.mark.parametrize(
    ("script", "launcher"),
    [
        ("train-gpu.sbatch", "srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task=3 "),
        ("train-cpu.sbatch", "srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task=3 "),
        ("train-mpirun.sbatch", "mpirun --bind-to none "),
    ],
)
def test_the_arguments_reach_longhaul_unchanged(job, script, launcher):
    arguments = ["my run.yaml", "--system", "Say * -- $x", "--", ""]
    launch = f"((OMP_NUM_THREADS == 3)) && {FINISHED}"
    assert job.run(launch, script=script, arguments=arguments, SLURM_CPUS_PER_TASK="3") == (0, False)
    assert job.calls[0].startswith(launcher)
    assert (job.home / "arguments").read_text().splitlines() == ["train", *arguments]


@pytest.mark.parametrize(
    ("asked", "unbound"),
    [
        ({"SLURM_GPUS_PER_TASK": "1"}, True),
        ({"SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=1"}, True),
        ({"SLURM_TRES_PER_TASK": "cpu=8"}, False),
    ],
)
def test_gpus_that_were_asked_for_by_task_are_not_bound(job, asked, unbound):
    assert job.run(FINISHED, **asked) == (0, False)
    assert ("--gpu-bind=none" in job.calls[0]) == unbound


@pytest.mark.parametrize(
    ("nodes", "placed", "threads"),
    [
        (["n1,n2 CPU_IDs=0-63 Mem=0 GRES=gpu:h100:8(IDX:0-7)"], "", 8),
        (["n1,n2 CPU_IDs=0-63 Mem=0 GRES=gpu:4(IDX:0-3)"], "--nodes=2 --ntasks=8 --gpus=8 --ntasks-per-node=4 ", 8),
        (
            [
                "n1 CPU_IDs=0-3,8,10-11 Mem=9 GRES=nic:2,gpu:a_3g.20gb:2(IDX:0,2),gpu:v100:1(IDX:3)",
                "n2 CPU_IDs=0-7 Mem=9 GRES=gpu:1(IDX:5)",
            ],
            "--nodes=2 --ntasks=4 --gpus=4 --distribution=arbitrary --nodelist=n1,n1,n1,n2 ",
            2,
        ),
    ],
)
def test_each_gpu_gets_a_rank(job, nodes, placed, threads):
    given = dict(SLURM_GPUS_ON_NODE="1", SLURM_NTASKS_PER_NODE="8", SLURM_CPUS_PER_TASK="8")
    details = "\n".join(f"     Nodes={line}" for line in nodes)
    launch = f"((OMP_NUM_THREADS == {threads})) && {FINISHED}"
    assert job.run(launch, script="train-gpu.sbatch", DETAILS=details, **given) == (0, False)
    assert job.calls[0].startswith(f"srun --mpi=pmix --kill-on-bad-exit=1 {placed}--cpus-per-task={threads} ")


@pytest.mark.parametrize("asked", ["gres:gpu:4", "gres/gpu:a100:4", "gres/gpu=4"])
def test_mpirun_starts_a_rank_for_each_gpu_of_a_node(job, asked):
    given = dict(JOB_trespernode=asked, SLURM_JOB_NUM_NODES="3", SLURM_CPUS_ON_NODE="8", SLURM_CPUS_PER_TASK="4")
    launch = f'[[ $SLURM_TASKS_PER_NODE == "4(x3)" && $OMP_NUM_THREADS == 2 ]] && {FINISHED}'
    assert job.run(launch, script="train-mpirun.sbatch", **given) == (0, False)


@pytest.mark.parametrize(
    ("in_script", "submitted", "asked"),
    [
        ("1", "sbatch --nodes=2-8 train-cpu.sbatch run.yaml", "--nodes=2-8"),
        ("1", "sbatch -N 1 -N2-8 jobs/train-cpu.sbatch run.yaml --system -N 5-6", "--nodes=2-8"),
        ("2-8", "", "--nodes=2-8"),
        ("2-8", "sbatch --nodes 4 train-cpu.sbatch run.yaml", "--nodes=4 --ntasks=8"),
        ("1", "", "--nodes=4 --ntasks=8"),
    ],
)
def test_a_successor_keeps_a_range_of_nodes(job, in_script, submitted, asked):
    script = job.jobs / "train-cpu.sbatch"
    script.write_text(script.read_text().replace("--nodes=1", f"--nodes={in_script}"))
    given = dict(SLURM_JOB_NUM_NODES="4", SLURM_NTASKS="8", SLURM_NTASKS_PER_NODE="2")
    job.run(WARNED.format(5), JOB_Requeue="0", SUBMIT_LINE=submitted, **given)
    assert job.calls[-1].startswith(f"sbatch {asked} --ntasks-per-node=2 ")


@pytest.mark.parametrize(
    ("version", "submitted", "tasks"), [("22.05.8", "sbatch -N3-9", [6]), ("22.05.8", "", [4]), ("22.05.11", "", [])]
)
def test_an_old_slurm_is_made_to_forget_the_count_of_tasks(job, version, submitted, tasks):
    given = dict(VERSION=version, SUBMIT_LINE=submitted, SLURM_JOB_NUM_NODES="4", SLURM_NTASKS_PER_NODE="2")
    job.run(WARNED.format(5), **given)
    assert job.calls[2:] == [f"scontrol update JobId=7 NumTasks={count}" for count in tasks]


LESS = "The next launch plans with less, if any layout needs less"
CERTAIN = "longhaul postmortem run.yaml --out_of_memory=true"


@pytest.mark.parametrize(
    ("line", "asked"),
    [
        (f"error: rank 3 on host2: after step 4: out of memory. {LESS}", []),
        ("srun: error: n2: task 9: Out Of Memory", [CERTAIN]),
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.", [CERTAIN]),
        ("[2025-06-01T10:00:00.000] error: Detected 1 oom_kill event in StepId=7.0.", [CERTAIN]),
        ("srun: error: n1: task 0: Killed", ["longhaul postmortem run.yaml"]),
        ("srun: error: n2: task 9: Killed", ["--nodelist=n2", "longhaul postmortem run.yaml"]),
        ("process rank 1 with PID 5 on node host1 exited on\\nsignal 9 (Killed).", ["longhaul postmortem run.yaml"]),
    ],
)
def test_running_out_of_memory_blames_no_node_and_is_no_idle_launch(job, line, asked):
    for _ in range(4):
        assert job.run(f"printf '{line}\\n' >&2; exit 1", POSTMORTEM=LESS) == (1, True)
        assert len(job.calls) == len(asked) + 2
        assert all(part in call for part, call in zip(asked, job.calls[1:], strict=False))


def test_a_kill_that_was_not_for_memory_is_the_nodes_failure(job):
    for _ in range(2):
        job.run("echo 'srun: error: n2: task 9: Killed' >&2; exit 137")
    assert job.calls[-1] == "scontrol update JobId=7 ExcNodeList=n2"


def test_a_preemptions_kill_is_not_taken_for_a_lack_of_memory(job):
    assert job.run("echo 'srun: error: n1: task 0: Killed' >&2; exit 137", JOB_PreemptTime="100")[1]
    assert not any("postmortem" in call for call in job.calls)


def test_kills_before_any_layout_end_the_job_in_the_end(job):
    launch = "echo 'srun: error: n1: task 0: Out Of Memory' >&2; exit 1"
    assert [job.run(launch)[1] for _ in range(3)] == [True, True, False]


def test_preparing_passes_the_exit_code_on(job):
    assert job.run("exit 2", script="prepare.sbatch") == (2, False)
    assert (job.home / "arguments").read_text() == "prepare\nrun.yaml\n"


def test_a_copied_script_finds_the_installed_library(job):
    (job.home / "linked").symlink_to(job.prefix)  # PATH cannot hold the prefix's colon
    assert job.run(FINISHED, SUBMITTED="/elsewhere/mine.sh", PATH=f"{job.home}/slurm:{job.home}/linked/bin") == (
        0,
        False,
    )


def test_arguments_after_the_scripts_name_do_not_hide_the_library(job):
    assert job.run(FINISHED, SUBMITTED=f"{job.jobs}/train-cpu.sbatch a/b.yaml --system x/ y.sbatch ") == (0, False)


@pytest.mark.parametrize("script", ["train-cpu.sbatch", "prepare.sbatch"])
@pytest.mark.parametrize("flag", [["--hub_token", "hf_secret"], ["--hub-token=hf_secret"]])
def test_the_hub_token_is_not_passed_on(job, script, flag):
    job.run(WARNED.format(5), script=script, arguments=["run.yaml", *flag, "--seed", "3"], JOB_Requeue="0")
    passed = (job.home / "arguments").read_text()
    assert passed.endswith("--seed\n3\n")
    assert "secret" not in job.log + passed + "".join(job.calls)


def test_a_missing_config_or_program_is_bad_input(job):
    assert job.run("", arguments=()) == (2, False)
    assert "usage" in job.log
    (job.prefix / "bin/longhaul").unlink()
    assert job.run("", SLURM_RESTART_COUNT="0") == (2, False)
    assert "not on PATH" in job.log


@pytest.mark.parametrize(
    ("reason", "code", "requeued"),
    [
        ("SIGUSR1 on rank 3", 75, True),
        ("the Slurm time limit", 75, True),
        ("exit_interval", 75, True),
        ("longhaul stop", 75, False),
        ("SIGTERM on rank 1", 75, False),
        ("SIGINT on rank 0", 75, False),
        ("", 2, False),
        ("", 1, True),
        ("", 137, True),
    ],
)
def test_what_is_requeued(job, reason, code, requeued):
    assert job.run(f'stands stopped 5 "{reason}"; exit {code}') == (code, requeued)
    assert (job.home / ".longhaul-job-7").exists() == requeued


def test_the_latest_launch_gives_the_reason_for_a_stop(job):
    extended = '{"state":"finished","reason":"","allocations":[{"reason":""},{"reason":"longhaul stop"}]}'
    assert job.run(f"echo '{extended}' >status; exit 75") == (75, False)


def test_a_launcher_that_started_nothing_has_not_finished_the_run(job):
    assert job.run("exit 0") == (1, True)


def test_a_cancelled_job_is_not_revived_before_its_signal_comes(job):
    assert job.run(WARNED.format(5), JOB_State="COMPLETING") == (75, False)


def test_one_job_of_an_array_requeues_only_itself(job):
    job.run(WARNED.format(5), SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="2")
    assert job.calls[-1] == "scontrol requeue Incomplete 7_2"


def test_a_refused_requeue_is_retried_and_reported(job):
    job.run(WARNED.format(5), SCONTROL_CODE="1", SBATCH_CODE="1")
    assert [call.split()[0] for call in job.calls[1:]] == 3 * ["scontrol", "sbatch"]
    assert "submit the same command again" in job.log


def test_a_successor_asks_for_the_same_and_goes_on_counting(job):
    given = dict(
        SLURM_JOB_PARTITION="gpu", SLURM_JOB_NUM_NODES="4", SLURM_GPUS_PER_NODE="8", JOB_x="n7", JOB_Feature="a&b"
    )
    job.run("exit 1", SCONTROL_CODE="1", **given)
    asked = "--partition=gpu --nodes=4 --gpus-per-node=8 --exclude=n7 --constraint=a&b"
    asked += " --time=4:00:00 --dependency=afterany:7"
    assert set(asked.split()) < set(job.calls[-1].split())
    assert job.calls[-1].endswith(f"{job.jobs}/train-cpu.sbatch run.yaml")
    assert "job 8 will resume" in job.log
    for _ in range(2):
        handover = (job.home / "handover").read_text()
        job.run("exit 1", JOB_Requeue="0", SLURM_RESTART_COUNT="0", LONGHAUL_HANDOVER=handover)
    assert "giving up after 3 launch" in job.log


def test_preemptions_never_count_as_idle_launches(job):
    stopped = 'stands stopped 5 "SIGTERM on rank 0"; exit 75'
    assert [job.run(stopped, JOB_PreemptTime="100", SQUEUE_PARTITION="other") for _ in range(5)] == 5 * [(75, True)]


def test_a_job_that_must_end_in_its_grace_time_keeps_slurm_from_requeueing_it(job):
    assert job.run('stands stopped 5 "longhaul stop"; exit 75', JOB_PreemptTime="100") == (75, False)
    assert job.calls[-1] == "scontrol update JobId=7 Requeue=0"


@pytest.mark.parametrize(("preempted", "succeeded"), [("100", True), ("90", False), ("", False)])
def test_without_requeueing_preemption_is_told_from_scancel(job, preempted, succeeded):
    facts = dict(JOB_Requeue="0", JOB_State="COMPLETING", JOB_PreemptTime=preempted, JOB_EndTime="100")
    assert job.finish(job.signal_when_running(WARNED.format(5), signal.SIGTERM, **facts)) == (75, False)
    assert sum(call.startswith("sbatch") for call in job.calls) == succeeded


@pytest.mark.parametrize(
    ("line", "code", "excluded"),
    [
        ("error: rank 3 on host2: opening the device failed: CUDA does not start", 1, "n7,n2"),
        ("error: rank 0 on host1: a vote stalled for more than 9 s. Never arrived: ranks 8-15 on host2", 1, "n7,n2"),
        ("error: rank 0 on host1: a vote stalled for more than 9 s", 1, None),
        ("srun: error: n2: task 9: Segmentation fault", 139, "n7,n2"),
        ("error: execve(): longhaul: No such file\\nsrun: error: n2: tasks 8-15: Exited with exit code 2", 2, "n7,n2"),
        ("error: rank 3 on elsewhere: a line of some record", 1, None),
    ],
)
def test_a_node_is_excluded_at_its_second_failure(job, line, code, excluded):
    for expected in (None, excluded):
        assert job.run(f"printf '{line}\\n' >&2; exit {code}", JOB_x="n7")[1]
        assert job.calls[2:] == ([f"scontrol update JobId=7 ExcNodeList={expected}"] if expected else [])


def test_a_node_that_the_job_cannot_do_without_is_kept(job):
    for _ in range(2):
        assert job.run("echo 'error: rank 0 on host1: failed' >&2; exit 1", TEST_ONLY_CODE="1") == (1, True)
    assert "cannot run this job without it" in job.log
    assert job.calls[2:] == []


@pytest.mark.parametrize("lost", ["run.yaml", "status"])
def test_a_node_that_does_not_see_the_run_launches_nothing(job, lost):
    job.run(WARNED.format(5))
    (job.home / lost).unlink()
    (job.home / "status").write_text('{"state": "none", "checkpoint_step": 0}' if lost == "status" else "")
    assert [job.run("exit 2") for _ in range(2)] == 2 * [(1, True)]
    assert job.calls == ["scontrol requeue Incomplete 7", "scontrol update JobId=7 ExcNodeList=n1"]


def test_it_gives_up_after_three_launches_in_a_row_without_progress(job):
    launches = ["exit 1", "exit 1", WARNED.format(5), WARNED.format(5), "rm status; exit 1", WARNED.format(5)]
    assert [job.run(launch)[1] for launch in launches] == 5 * [True] + [False]
    assert "giving up after 3 launch" in job.log


def test_rows_that_the_reference_scored_are_progress(job):
    scoring = 'stands stopped 0 "the Slurm time limit, with 9 of 70 rows scored by the reference"; exit 75'
    assert [job.run(scoring) for _ in range(5)] == 5 * [(75, True)]


def test_launches_that_take_the_script_down_count_too(job):
    for _ in range(2):
        assert job.run("kill -KILL $PPID") == (-signal.SIGKILL, False)
    assert job.run("", LONGHAUL_MAX_IDLE_LAUNCHES="2") == (1, False)
    assert not any(call.startswith("srun") for call in job.calls)


def test_a_new_job_ignores_the_count_of_an_old_one_with_its_id(job):
    (job.home / ".longhaul-job-7").write_text("100 3\n")
    assert job.run(FINISHED) == (0, False)


@pytest.mark.parametrize(
    ("sent", "requeued"),
    [(signal.SIGUSR1, True), (signal.SIGUSR2, True), (signal.SIGTERM, False), (signal.SIGINT, False)],
)
def test_signals_are_relayed_as_usr1(job, sent, requeued):
    assert job.finish(job.signal_when_running(WARNED.format(5), sent)) == (75, requeued)


def test_ranks_that_hang_are_given_up_in_time_to_requeue(job):
    assert job.finish(job.signal_when_running(":", signal.SIGUSR1, JOB_TimeLeft="0:12")) == (1, True)
    assert "the time is up" in job.log


def test_an_installs_own_mpirun_comes_first(job):
    write_program(job.prefix / "libexec/longhaul/mpirun", "echo own >>calls; exit 2")
    job.run("", script="train-mpirun.sbatch")
    assert job.calls == ["own"]


def test_a_second_signal_does_not_cut_the_save_short(job):
    save = 'trap "" USR1; echo saving; /bin/sleep 0.5; ' + WARNED.format(5)
    process = job.signal_when_running(save, signal.SIGUSR1)
    assert process.stdout.readline() == "saving\n"
    process.send_signal(signal.SIGUSR1)
    assert job.finish(process) == (75, True)
    assert "resume after step 5" in job.log


def test_a_run_that_starts_over_makes_progress_below_the_old_step(job):
    job.run(WARNED.format(100))
    assert [job.run(WARNED.format(step))[1] for step in range(1, 5)] == 4 * [True]
