# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# Telling a launch that ran out of memory from one that failed otherwise.

# Slurm's reports of a kill by a cgroup, and by its own watch on a step.
slurm_reports_memory_kill() {
  local speaker='^(srun|slurmstepd[^ ]*|\[[^]]*\]):? '
  [[ -n $(first_logged "$speaker.*(Out Of Memory|oom.kill event|xceeded (job |virtual )?memory limit)") ]]
}

# Prints the node of the first rank that got KILL, as srun or mpirun names it.
killed_node() {
  local form='^srun: error: ([-_[:alnum:]]+)[^ ]*: tasks? [-0-9,]+: Killed'
  form+='|on node ([-_[:alnum:]]+)[^ ]* exited on( signal 9|$)'
  [[ ! $(first_logged "$form") =~ $form ]] || node_of "${BASH_REMATCH[1]}${BASH_REMATCH[2]}"
}

# True once longhaul has recorded it, so that the next launch takes a smaller layout or refuses.
will_plan_with_less() { [[ -n $(first_logged 'The next launch plans with less') ]]; }

# A rank that is killed records nothing. Without a word from Slurm, only its node's kernel knows why it was.
ran_out_of_memory() {
  local killed there=()
  ! will_plan_with_less || return 0
  if slurm_reports_memory_kill; then
    "$longhaul" postmortem "${arguments[@]}" --out_of_memory=true
    return 0
  fi
  killed=$(killed_node)
  [[ -n $killed ]] || return 1
  [[ $killed == "$SLURMD_NODENAME" ]] ||
    there=(env -u SLURM_GPUS srun --mpi=none --immediate=20 --time=1 --nodes=1 --ntasks=1 --nodelist="$killed")
  "${there[@]}" "$longhaul" postmortem "${arguments[@]}"
  will_plan_with_less
}
