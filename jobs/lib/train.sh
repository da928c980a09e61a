# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# One allocation of a run: a launch, and the choice of what comes after it.

# KILL may follow before the ranks have stopped, so this leaves nothing until then. Within a trap, a bare `return` would
# give the status from before the signal: the functions that this calls name theirs.
on_termination() {
  terminated=yes
  excuse_launch
  ask_ranks_to_stop
  ! is_ended_by_preemption || submit_successor
  restore_node_range
}

# Without the run's directory, a launch would begin again at step 0.
lacks_what_earlier_launches_had() {
  ! is_first_launch || return 1
  [[ ${arguments[0]} != --* && ! -e ${arguments[0]} ]] || { ((saved_step > 0)) && [[ $(run_status state) == none ]]; }
}

# launch_once LAUNCHER...   Sets $code, and $node to the node at fault if that is known.
launch_once() {
  code=75 node=''
  ((signals == 0)) || return 0
  if lacks_what_earlier_launches_had; then
    code=1 node=$SLURMD_NODENAME
    say "$node does not see the config or the run's directory, though an earlier launch did. Is a mount missing?"
    return
  fi
  say "launch $launches: $* $longhaul train ${arguments[*]}"
  launch "$@" "$longhaul" train "${arguments[@]}"
  code=$?
  read_status
  ((code != 75)) || reason=$(stop_reason)
  # srun also exits with 0 when it could start no task, and mpirun may when it has lost a host.
  if ((code == 0)) && [[ $(run_status state) != finished ]]; then code=1; fi
  # 2 is also ENOENT, with which srun exits when a node does not have the program.
  if ((code == 2)) && [[ -n $(first_logged 'error: execve\(\): ') ]]; then code=1; fi
  ((code == 0 || code == 2 || code == 75)) || node=$(failed_node)
}

# Ends the job, or gets the run another allocation.
conclude() {
  ((code != 0)) || end_job 0 "the run is finished"
  ((code != 2)) || end_job 2 "not requeueing: the config or an input is bad"
  if [[ $reason == *"longhaul stop"* ]]; then
    [[ -z $successor ]] || scancel "$successor"
    end_job 75 "not requeueing: stopped by $reason"
  fi
  [[ $reason != *"scored by the reference"* ]] || idle_launches=0 # which is kept, as a checkpoint is
  if is_preempted; then
    say "preempted"
    excuse_launch
  elif [[ -n $terminated || $reason == *SIGTERM* || $reason == *SIGINT* ]]; then
    excuse_launch
    note_checkpoint
    leave_to_slurm "$code"
  elif ((code != 75)) && ran_out_of_memory; then
    say "the launch ran out of memory"
    ! will_plan_with_less || excuse_launch
  elif ((code != 75)); then
    say "the launch failed${node:+ on $node} with exit code $code"
    [[ -z $node ]] || blame_node "$node"
  fi
  note_checkpoint
  write_progress
  give_up_if_stuck
  go_on "$code"
}

# train_until_finished LAUNCHER... -- CONFIG.yaml [--key value ...]
train_until_finished() {
  local launcher=()
  while [[ $1 != -- ]]; do
    launcher+=("$1")
    shift
  done
  shift

  read_progress
  signals=0 terminated='' launcher_pid='' reason='' successor='' must_exclude='' idle_before=$idle_launches
  find_longhaul "$@"
  take_arguments "$@"
  trap ask_ranks_to_stop USR1 USR2
  trap on_termination TERM INT HUP
  take_own_variant
  [[ -z $cpus_per_rank ]] || export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus_per_rank}
  excluded=$(job_field %x)
  read_status
  note_checkpoint
  give_up_if_stuck
  count_launch
  launch_once "${launcher[@]}"
  conclude
}
