# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# What one allocation leaves for the next: the step of the newest checkpoint, the launches since then, all launches,
# and a node's name for each failure.

progress() { echo "$saved_step $idle_launches $launches $failed_nodes"; }

write_progress() { progress >"$progress_file"; }

read_progress() {
  progress_file=$PWD/.longhaul-job-$SLURM_JOB_ID
  local left=${LONGHAUL_HANDOVER:-0 0 0}
  if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -s $progress_file ]]; then left=$(<"$progress_file"); fi
  read -r saved_step idle_launches launches failed_nodes <<<"$left"
  ((launches >= ${SLURM_RESTART_COUNT:-0})) || launches=$SLURM_RESTART_COUNT
}

note_checkpoint() {
  local step=''
  [[ $(run_status state) == none ]] || step=$(run_status checkpoint_step)
  if ((${step:-saved_step} != saved_step)); then # a lower step counts too: resume_from_checkpoint may go back
    saved_step=$step idle_launches=0
  fi
}

# Counted beforehand, because a launch that takes its node down never returns here.
count_launch() {
  idle_before=$idle_launches idle_launches=$((idle_launches + 1)) launches=$((launches + 1))
  write_progress && return 0
  [[ -w $PWD ]] || ! is_first_launch ||
    end_job 2 "cannot count launches in $PWD; submit from a directory that you can write to"
  idle_launches=$launches # with no room for the count, any of them may have been idle
}

# A launch that Slurm cuts short is no sign that the run is stuck, nor is one that the next will differ from.
excuse_launch() {
  ((idle_launches <= idle_before)) || idle_launches=$idle_before
  write_progress
}
