# shellcheck shell=bash
# What the batch scripts beside this file share. docs/slurm.md describes it.

say() { printf 'job %s: %s\n' "$SLURM_JOB_ID" "$*" >&2; }

# The id of an array's last job also names the whole array.
own_job() {
  if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; else echo "$SLURM_JOB_ID"; fi
}

# Sets $longhaul to the program on PATH, or else to the one that was installed with this file.
find_longhaul() {
  if (($# == 0)); then
    say "usage: sbatch [sbatch options] SCRIPT CONFIG.yaml [--key value ...]"
    exit 2
  fi
  longhaul=$(command -v longhaul) || longhaul=${BASH_SOURCE[0]%/*}/../../../bin/longhaul
  if [[ ! -x $longhaul ]]; then
    say "longhaul is not on PATH: load its module, or submit with scripts/with-env sbatch ..."
    exit 2
  fi
}

# run_status FIELD ARGUMENT...   Prints one field of `longhaul status`, or nothing: `train` reports a bad config.
# The first of that name is the run's. With last_ in front, it is the latest launch's.
run_status() {
  local field="\"${1#last_}\": *(\"([^\"]*)\"|([0-9]+))"
  [[ $1 != last_* ]] || field=".*$field"
  shift
  if [[ $("$longhaul" status "$@" --json 2>/dev/null) =~ $field ]]; then
    echo "${BASH_REMATCH[2]}${BASH_REMATCH[3]}"
  fi
}

# TERM or INT makes srun and mpirun kill the ranks at once, but both pass USR1 on.
ask_ranks_to_stop() {
  signals=$((signals + 1))
  [[ -z $launcher_pid ]] || kill -USR1 "$launcher_pid" 2>/dev/null
  say "signalled, so the ranks are to save and stop"
}

# A job that reaches its time limit cannot requeue itself, so ranks that hang are given up just before.
await_stop() {
  local polls=0
  while kill -0 "$launcher_pid" 2>/dev/null; do
    if ((++polls % 5 == 0)) && [[ $(squeue --noheader --jobs="$(own_job)" --format=%L) =~ ^0:(0.|1[0-5])$ ]]; then
      say "the time is up and the ranks have not stopped"
      kill "$launcher_pid"
      return 1
    fi
    sleep 1
  done
  wait "$launcher_pid"
}

# launch COMMAND...   Returns its exit code, however many signals come in between.
launch() {
  ((signals == 0)) || return 75
  setsid "$@" & # a signal to this shell's process group must not reach the launcher
  launcher_pid=$!
  ((signals == 0)) || ask_ranks_to_stop
  local code
  if ((signals == 0)); then
    wait "$launcher_pid" # a signal ends the wait, not the launcher
    code=$?
  fi
  if ((signals > 0)); then
    await_stop
    code=$?
  fi
  launcher_pid=
  return "$code"
}

# Keeps the step of the newest checkpoint and the launches since then in a file, for the next allocation.
note_launches() {
  local step
  step=$(run_status checkpoint_step "$@")
  if ((${step:-saved_step} != saved_step)); then # a lower step counts too: resume_from_checkpoint may go back
    saved_step=$step idle_launches=0
  fi
  echo "$saved_step $idle_launches" >"$progress_file"
}

end_job() {
  rm -f "$progress_file"
  say "$2"
  exit "$1"
}

give_up_if_stuck() {
  ((idle_launches < ${LONGHAUL_MAX_IDLE_LAUNCHES:-3})) ||
    end_job 1 "giving up after $idle_launches launch(es) without a new checkpoint; see the errors above, or raise --time"
}

requeue() {
  local job state pause
  job=$(own_job)
  for pause in 0 5 20; do
    sleep "$pause"
    # scontrol would revive a cancelled job, and scancel's TERM may reach this shell last.
    state=$(squeue --noheader --jobs="$job" --format=%T) || continue
    [[ $state == RUNNING && -z $cancelled ]] || end_job "$1" "not requeueing: Slurm is ending this job"
    say "requeueing, to resume after step $saved_step"
    scontrol requeue "$job" && exit "$1"
  done
  end_job "$1" "cannot requeue; submit the same command again to resume"
}

# train_until_finished LAUNCHER... -- CONFIG.yaml [--key value ...]
train_until_finished() {
  local launcher=() code reason
  while [[ $1 != -- ]]; do
    launcher+=("$1")
    shift
  done
  shift

  signals=0 cancelled='' launcher_pid=''
  trap ask_ranks_to_stop USR1 USR2
  trap 'cancelled=yes; ask_ranks_to_stop' TERM INT HUP
  find_longhaul "$@"
  [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}

  progress_file=$PWD/.longhaul-job-$SLURM_JOB_ID saved_step=0 idle_launches=0
  if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -s $progress_file ]]; then
    read -r saved_step idle_launches <"$progress_file"
  fi
  note_launches "$@" || end_job 2 "cannot count launches in $PWD; submit from a directory that you can write to"
  give_up_if_stuck
  # Counted beforehand, because a launch that takes its node down never returns here.
  idle_launches=$((idle_launches + 1))
  echo "$saved_step $idle_launches" >"$progress_file"

  say "launch $((${SLURM_RESTART_COUNT:-0} + 1)): ${launcher[*]} $longhaul train $*"
  launch "${launcher[@]}" "$longhaul" train "$@"
  code=$?

  if ((code == 0)); then
    [[ $(run_status state "$@") != finished ]] || end_job 0 "the run is finished"
    code=1 # srun also exits with 0 when it could start no task, and mpirun may when it has lost a host
  fi
  ((code != 2)) || end_job 2 "not requeueing: the config or an input is bad"
  [[ -z $cancelled ]] || end_job "$code" "not requeueing: Slurm is ending this job"
  if ((code == 75)); then
    reason=$(run_status reason "$@")
    # A finished run that is being extended stays finished until it trains again.
    [[ $(run_status state "$@") != finished ]] || reason=$(run_status last_reason "$@")
    case $reason in
      *"longhaul stop"* | *SIGTERM* | *SIGINT*) end_job 75 "not requeueing: stopped by $reason" ;;
    esac
  else
    say "the launch failed with exit code $code"
  fi
  note_launches "$@"
  give_up_if_stuck
  requeue "$code"
}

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
  exec "$longhaul" prepare "$@"
}
