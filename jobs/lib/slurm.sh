# shellcheck shell=bash
# What Slurm knows of this job.

unset "${!SQUEUE_@}" "${!SINFO_@}" SLURM_CLUSTERS # they would filter or decorate the answers

# The id of an array's last job also names the whole array.
own_job() {
  if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; else echo "$SLURM_JOB_ID"; fi
}

# job_field NAME|%LETTER   Prints a field of squeue, or nothing where it is not set. Fails if Slurm does not answer.
job_field() {
  local value format=--Format=$1:
  [[ $1 != %* ]] || format=--format=$1
  value=$(squeue --noheader --states=all --jobs="$(own_job)" "$format") || return 1
  [[ $value == "(null)" || $value == N/A ]] || printf '%s\n' "$value"
}

# Runs a command up to three times, in case the controller is busy.
patiently() { "$@" || { sleep 5 && "$@"; } || { sleep 20 && "$@"; }; }

# True from the start of a preemption's grace time.
is_preempted() { [[ $(patiently job_field PreemptTime) == *[0-9]* ]]; }

# Slurm gives a preempted job that it may not requeue the same state as a cancelled one, until its script has exited.
# But such a job ends at its time of preemption, and one that is cancelled in its grace time ends later.
is_ended_by_preemption() {
  local preempted ended
  [[ $(job_field Requeue) == 0 && $(job_field State) == COMPLETING ]] || return 1
  preempted=$(SLURM_TIME_FORMAT=%s job_field PreemptTime) ended=$(SLURM_TIME_FORMAT=%s job_field EndTime)
  [[ $preempted$ended =~ ^[0-9]+$ ]] && ((ended - ${preempted:-0} <= 1))
}

is_first_launch() { ((${SLURM_RESTART_COUNT:-0} == 0)) && [[ -z ${LONGHAUL_HANDOVER:-} ]]; }

# node_of HOST   Slurm's name for a node of this job may differ from its host name. Prints nothing if there is none.
node_of() {
  local node host
  while read -r node host; do
    [[ $1 != "$node" && $1 != "${host%%.*}" ]] || { echo "$node" && return; }
  done < <(sinfo --noheader --all --Node --nodes="$SLURM_JOB_NODELIST" --format='%N %n')
}
