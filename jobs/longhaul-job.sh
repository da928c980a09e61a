# shellcheck shell=bash source-path=SCRIPTDIR
# What each batch script beside this file runs. docs/slurm.md describes them.

source "${BASH_SOURCE[0]%/*}/lib/slurm.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/program.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/ranks.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/launch.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/memory.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/progress.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/successor.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/requeue.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/sweep.sh" &&
  source "${BASH_SOURCE[0]%/*}/lib/train.sh" || return

say() { printf 'job %s: %s\n' "$SLURM_JOB_ID" "$*" >&2; }

srun_line=(srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1)
# GPUs that were asked for by task would be bound to their tasks, and NCCL needs each rank to reach them all.
if [[ -n ${SLURM_GPUS_PER_TASK:-} || ${SLURM_TRES_PER_TASK:-} == *gpu* ]]; then srun_line+=(--gpu-bind=none); fi

# Slurm 22.05 does not hand --cpus-per-task down from sbatch to srun.
train_with_srun() { train_until_finished "${srun_line[@]}" --cpus-per-task="${cpus_per_rank:-1}" -- "$@"; }

train_on_gpus() {
  place_ranks_for_srun
  train_with_srun "$@"
}

selftest_with_srun() {
  find_longhaul selftest
  "$longhaul" --version
  place_ranks_for_srun
  exec "${srun_line[@]}" --cpus-per-task="${cpus_per_rank:-1}" "$longhaul" selftest "$@"
}

train_with_mpirun() {
  find_longhaul "$@"
  local mpirun=${longhaul%/*}/../libexec/longhaul/mpirun # an install's own, which matches its MPI
  [[ -x $mpirun ]] || mpirun=mpirun
  place_ranks_for_mpirun
  # Bound, a rank would get one core of its --cpus-per-task.
  train_until_finished "$mpirun" --bind-to none -- "$@"
}

prepare_data() {
  find_longhaul "$@"
  take_arguments "$@"
  is_sweep || exec "$longhaul" prepare "${arguments[@]}"
  prepare_variants
}
