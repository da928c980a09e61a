"""Stand-ins for Slurm's commands, the launchers and longhaul, so that a test decides how each launch goes."""

import os
import shutil
import subprocess
from pathlib import Path

JOBS = Path(__file__).parents[2] / "jobs"

# Both launchers pass USR1 on, and die of TERM and INT.
LAUNCHER = """
echo "${0##*/} $*" >>calls
while [[ $1 != */longhaul ]]; do shift; done
exec "$@"
"""
# A variable JOB_field overrides a field.
SQUEUE = """
[[ -z ${SQUEUE_PARTITION:-} ]] || exit 0
[[ $1 != --version ]] || { echo "slurm ${VERSION:-24.05.1}" && exit; }
field=${*: -1} field=${field#*=} field=JOB_${field//[%:-]/}
JOB_o=$SUBMITTED
: "${JOB_State:=RUNNING}" "${JOB_TimeLeft:=4:10}" "${JOB_TimeLimit:=4:00:00}" "${JOB_Requeue:=1}"
: "${JOB_RestartCnt:=$SLURM_RESTART_COUNT}"
echo "${!field:-N/A}"
"""
SBATCH = """
[[ $* != *--test-only* ]] || exit "${TEST_ONLY_CODE:-0}"
echo "sbatch $*" >>calls
echo "$LONGHAUL_HANDOVER" >handover
echo 8
exit "${SBATCH_CODE:-0}"
"""
SCONTROL = """
[[ $1 != --details ]] || { echo "$DETAILS" && exit; }
[[ $1 != show ]] || { echo "${3//,/ }" && exit; }
echo "scontrol $*" >>calls
exit "${SCONTROL_CODE:-0}"
"""
COMMANDS = {
    "srun": LAUNCHER,
    "mpirun": LAUNCHER,
    "squeue": SQUEUE,
    "sbatch": SBATCH,
    "sinfo": "echo n1 host1.example; echo n2 host2.example",
    "scontrol": SCONTROL,
    "sacct": 'echo "${SUBMIT_LINE:-}"',
    "sleep": "exec /bin/sleep 0.01",
}
LONGHAUL = """
stands() { printf '{"state": "%s", "global_step": 99, "checkpoint_step": %d, "reason": "%s"}' "$@" >status; }
[[ $1 != status ]] || exec cat status
[[ $1 != postmortem ]] || { echo "longhaul $*" >>calls && echo "${POSTMORTEM:-}" >&2 && exit; }
printf '%s\\n' "$@" >arguments
eval "$LAUNCH"
"""


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


class FakeJob:
    """Job 7, with the scripts and longhaul installed under one prefix that is not on PATH."""

    def __init__(self, home):
        self.home, self.prefix, self.restarts = home, home / "the prefix:1.sbatch", 0
        (home / "run.yaml").touch()
        self.jobs = shutil.copytree(JOBS, self.prefix / "share/longhaul/jobs")
        write_program(self.prefix / "bin/longhaul", LONGHAUL)
        for name, body in COMMANDS.items():
            write_program(home / "slurm" / name, body)
        for tool in ("cat", "dirname", "env", "grep", "readlink", "rm", "setsid", "stat", "tail"):
            (home / "slurm" / tool).symlink_to(shutil.which(tool))

    def start(self, launch, script="train-cpu.sbatch", arguments=("run.yaml",), **variables):
        """`launch` is the shell code of this launch. `stands STATE STEP REASON` sets what `status` prints."""
        for file in ("calls", "log"):
            (self.home / file).write_text("")
        spooled = shutil.copy(self.jobs / script, self.home / "slurm_script")
        env = {
            "PATH": str(self.home / "slurm"),
            "SUBMITTED": str(self.jobs / script),
            "SLURM_JOB_ID": "7",
            "SLURMD_NODENAME": "n1",
            "SLURM_RESTART_COUNT": str(self.restarts),
            "LAUNCH": launch,
        }
        self.restarts += 1
        with (self.home / "log").open("a") as log:
            streams = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, text=True)
            return subprocess.Popen(
                [spooled, *arguments], cwd=self.home, env=env | variables, start_new_session=True, **streams
            )

    def finish(self, process):
        """Returns the exit code, and whether the job requeued itself."""
        process.communicate(timeout=60)
        self.log = (self.home / "log").read_text()
        self.calls = (self.home / "calls").read_text().splitlines()
        return process.returncode, any(call.startswith("scontrol requeue") for call in self.calls)

    def run(self, launch, **options):
        return self.finish(self.start(launch, **options))

    def signal_when_running(self, launch, sent, **variables):
        """Signals the script's whole process group; `launch` runs when USR1 reaches longhaul."""
        process = self.start(f"trap '{launch}' USR1; echo running; for _ in {{1..3000}}; do sleep; done", **variables)
        assert process.stdout.readline() == "running\n"
        os.killpg(process.pid, sent)
        return process
