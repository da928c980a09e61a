# shellcheck shell=bash source-path=SCRIPTDIR
# What each batch script beside this file runs. docs/slurm.md describes them.

source "${BASH_SOURCE[0]%/*}/lib/slurm.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/program.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/launch.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/progress.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/successor.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/requeue.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/train.sh" || return

say() { printf 'job %s: %s\n' "$SLURM_JOB_ID" "$*" >&2; }

# Slurm 22.05 does not hand --cpus-per-task down from sbatch to srun.
srun_line=(srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
# GPUs that were asked for by task would be bound to their tasks, and NCCL needs each rank to reach them all.
if [[ -n ${SLURM_GPUS_PER_TASK:-} || ${SLURM_TRES_PER_TASK:-} == *gpu* ]]; then srun_line+=(--gpu-bind=none); fi

train_with_srun() { train_until_finished "${srun_line[@]}" -- "$@"; }

selftest_with_srun() {
  find_longhaul selftest
  "$longhaul" --version
  exec "${srun_line[@]}" "$longhaul" selftest "$@"
}

train_with_mpirun() {
  find_longhaul "$@"
  local mpirun=${longhaul%/*}/../libexec/longhaul/mpirun # an install's own, which matches its MPI
  [[ -x $mpirun ]] || mpirun=mpirun
  # Bound, a rank would get one core of its --cpus-per-task.
  train_until_finished "$mpirun" --bind-to none -- "$@"
}

prepare_data() {
  find_longhaul "$@"
  take_arguments "$@"
  exec "$longhaul" prepare "${arguments[@]}"
}
