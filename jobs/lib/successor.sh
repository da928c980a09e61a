# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# Submitting a job like this one.

# Prints --nodes as it was asked for, if that was a range. A running job shows only the count that it got, so the range
# comes from the script, and from the command line as the accounting has it.
node_range() {
  local words range='' form='[[:space:]](--nodes[= ]|-N ?)([0-9][-0-9,:]*)(.*)'
  words=$(sacct --allocations --noheader --parsable2 --jobs="$(own_job)" --format=SubmitLine 2>/dev/null)
  words="$(grep '^#SBATCH' "$0") ${words%%"${original##*/} "*}"
  while [[ $words =~ $form ]]; do range=${BASH_REMATCH[2]} words=${BASH_REMATCH[3]}; done
  [[ $range != *[-,]* ]] || echo "$range"
}

# submit_like_this_job [sbatch option ...]   Slurm does not keep sbatch's command line, so it is put together again.
submit_like_this_job() {
  local options=() script=$0 pair value stream range
  range=$(node_range)
  for pair in job-name=JOB_NAME partition=JOB_PARTITION account=JOB_ACCOUNT qos=JOB_QOS reservation=JOB_RESERVATION \
    nodes=JOB_NUM_NODES ntasks=NTASKS ntasks-per-node=NTASKS_PER_NODE cpus-per-task=CPUS_PER_TASK array=ARRAY_TASK_ID \
    gpus=GPUS gpus-per-node=GPUS_PER_NODE gpus-per-task=GPUS_PER_TASK \
    mem=MEM_PER_NODE mem-per-cpu=MEM_PER_CPU mem-per-gpu=MEM_PER_GPU; do
    value=SLURM_${pair#*=}
    [[ -z $range || $pair != ntasks=* || -z ${SLURM_NTASKS_PER_NODE:-} ]] || continue # they follow from the nodes
    [[ -z $range || $pair != nodes=* ]] || value=range
    [[ -z ${!value:-} ]] || options+=("--${pair%=*}=${!value}")
  done
  for pair in time=TimeLimit constraint=Feature nodelist=ReqNodes licenses=Licenses comment=Comment wckey=WCKey; do
    value=$(job_field "${pair#*=}") || return 1
    [[ -z $value ]] || options+=("--${pair%=*}=$value")
  done
  value=$(job_field tres-per-node)
  [[ -z $value || -n ${SLURM_GPUS_PER_NODE:-} ]] || options+=("--gres=${value//gres[:\/]/}")
  [[ $(job_field MinMemory) != 0 || -n ${SLURM_MEM_PER_GPU:-} ]] || options+=(--mem=0)
  [[ $(job_field OverSubscribe) != NO ]] || options+=(--exclusive)
  [[ $(job_field TimeLimit) != ?:?? ]] || options+=(--signal=B:USR1@10) # the script's own warning would come at once
  [[ $(job_field Requeue) != 0 ]] || options+=(--no-requeue)
  for stream in output=1 error=2; do
    value=$(readlink "/proc/$$/fd/${stream#*=}")
    [[ $value != /* ]] || options+=("--${stream%=*}=${value//%/%%}")
  done
  [[ ! -f ${original:-} ]] || script=$original
  # Slurm 22.05 would leave an inherited count of tasks as it is.
  env -u SLURM_RESTART_COUNT -u SLURM_NTASKS -u SLURM_NPROCS LONGHAUL_HANDOVER="$(progress)" \
    sbatch "${options[@]}" --export=ALL --open-mode=append ${excluded:+"--exclude=$excluded"} "$@" \
    "$script" "${arguments[@]}"
}

# Sets $successor, unless there is one already. It starts when this job has ended.
submit_successor() {
  [[ -z $successor ]] || return 0
  local answer
  answer=$(submit_like_this_job --parsable --dependency="afterany:$(own_job)") || return 1
  successor=${answer%%;*}
}
