# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# Ending the job, or going on in another allocation.

end_job() {
  # From Slurm 24.05 a job that has once had a grace time is requeued when its script exits. A finished run needs that
  # last, empty launch: without it, the job would be listed as PREEMPTED.
  if (($1 != 0)) && { ! is_first_launch || is_preempted; }; then
    scontrol update JobId="$(own_job)" Requeue=0 2>/dev/null
  fi
  rm -f "$progress_file"
  say "$2"
  exit "$1"
}

# For a job that is no longer running: cancelled, out of time, preempted, or already requeued by Slurm.
leave_to_slurm() {
  local restarts
  restarts=$(patiently job_field RestartCnt)
  if [[ -z $restarts ]] || ((restarts > ${SLURM_RESTART_COUNT:-0})); then
    say "leaving it to Slurm to requeue this job, to resume after step $saved_step"
    exit "$1"
  fi
  ! is_ended_by_preemption || submit_successor
  [[ -z $successor ]] || hand_over "$1"
  [[ $reason != *SIGTERM* && $reason != *SIGINT* ]] || end_job "$1" "not requeueing: stopped by $reason"
  end_job "$1" "not requeueing: Slurm is ending this job"
}

hand_over() { end_job "$1" "cannot requeue, so job $successor will resume after step $saved_step"; }

give_up_if_stuck() {
  ((idle_launches < ${LONGHAUL_MAX_IDLE_LAUNCHES:-3})) ||
    end_job 1 "giving up after $idle_launches launch(es) without a new checkpoint; see the errors above, or raise --time"
}

# Adds a node to $excluded at its second failure, unless the job could never start without it.
blame_node() {
  if [[ " $failed_nodes " == *" $1 "* ]]; then
    if excluded=${excluded:+$excluded,}$1 submit_like_this_job --test-only &>/dev/null; then
      excluded=${excluded:+$excluded,}$1 must_exclude=yes
      say "$1 has failed twice, so the next launch keeps off it"
    else
      say "$1 has failed twice, but Slurm cannot run this job without it"
    fi
  fi
  failed_nodes+=" $1"
}

# Up to 22.05.8, Slurm keeps the last allocation's count of tasks, so a job that had 8 of --nodes=2-8 would wait for 8
# again. It gives enough nodes for the tasks, but no more nodes than tasks. Only a requeued job accepts the change.
restore_node_range() {
  local nodes=${SLURM_JOB_NUM_NODES:-1} range tasks
  ((nodes > 1)) && [[ -n ${SLURM_NTASKS_PER_NODE:-} && $(squeue --version) == *" 22.05."[0-8] ]] || return 0
  range=$(node_range)
  range=${range:-1} tasks=$((${range%%[-,]*} * SLURM_NTASKS_PER_NODE))
  scontrol update JobId="$(own_job)" NumTasks=$((tasks > nodes ? tasks : nodes)) 2>/dev/null
}

requeue() {
  [[ $(job_field Requeue) != 0 ]] || return 1
  say "requeueing, to resume after step $saved_step"
  # Without Incomplete, this would revive a job that has just been cancelled.
  scontrol requeue Incomplete "$(own_job)" || return 1
  restore_node_range
  # Only a waiting job may change its nodes.
  [[ -z $must_exclude ]] || scontrol update JobId="$(own_job)" ExcNodeList="$excluded" ||
    say "Slurm does not let this job exclude $excluded"
}

try_to_go_on() {
  local state
  state=$(job_field State) || return 1
  [[ $state == RUNNING ]] || leave_to_slurm "$1" # scancel's TERM may reach this shell last
  if requeue; then exit "$1"; fi
  submit_successor || return 1
  if [[ $(job_field State) =~ ^(COMPLETING|CANCELLED|PENDING)$ ]] && ! is_ended_by_preemption; then
    scancel "$successor" # scancel came meanwhile, or the requeue worked though its answer was lost
    successor=
    leave_to_slurm "$1"
  fi
  hand_over "$1"
}

# go_on EXIT_CODE   Gets the run another allocation, and exits.
go_on() {
  trap '' TERM # a requeue sends it to the commands that follow, too
  patiently try_to_go_on "$1"
  end_job "$1" "cannot requeue or submit a successor; submit the same command again to resume"
}
