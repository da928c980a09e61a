# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# Starting one rank for each GPU, whatever count of tasks reserved the CPUs.

cpus_per_rank=${SLURM_CPUS_PER_TASK:-}

# count_listed 0-3,8   Prints 5.
count_listed() {
  local span count=0
  for span in ${1//,/ }; do count=$((count + ${span#*-} - ${span%-*} + 1)); done
  echo "$count"
}

# count_gpus gpu:2(IDX:0-1),gpu:h100:1(IDX:2)   Prints 3.
count_gpus() {
  local rest=$1 count=0 form='gpu(:[^:,(]+)?[:=]([0-9]+)([(,].*|$)'
  while [[ $rest =~ $form ]]; do count=$((count + BASH_REMATCH[2])) rest=${BASH_REMATCH[3]}; done
  echo "$count"
}

# Prints "NODE GPUS CPUS" for each node on which this job has GPUs.
list_gpu_nodes() {
  local line node gpus cpus form='^Nodes=([^ ]+) CPU_IDs=([-0-9,]+) .*GRES=(.*)'
  while read -r line; do
    [[ $line =~ $form ]] || continue
    gpus=$(count_gpus "${BASH_REMATCH[3]}") cpus=$(count_listed "${BASH_REMATCH[2]}")
    ((gpus > 0)) || continue
    for node in $(scontrol show hostnames "${BASH_REMATCH[1]}"); do echo "$node $gpus $cpus"; done
  done < <(patiently scontrol --details show job "$(own_job)")
}

# share_cpus CPUS RANKS   Lowers $cpus_per_rank to what such a node can give each.
share_cpus() { ((${cpus_per_rank:-1} * $2 <= $1)) || cpus_per_rank=$(($1 > $2 ? $1 / $2 : 1)); }

# Adds to $srun_line what places the ranks, unless the job's tasks are already one for each GPU.
place_ranks_for_srun() {
  ((${SLURM_GPUS_ON_NODE:-0} > 0)) || return 0
  local node gpus cpus ranks all_gpus=0 nodes=0 hosts=() counts=()
  while read -r node gpus cpus; do
    ranks=$((gpus * ${LONGHAUL_RANKS_PER_GPU:-1})) all_gpus=$((all_gpus + gpus)) nodes=$((nodes + 1))
    counts[ranks]=yes
    share_cpus "$cpus" "$ranks"
    while ((ranks-- > 0)); do hosts+=("$node"); done
  done < <(list_gpu_nodes)
  ((nodes > 0)) || return 0
  [[ ${!counts[*]} != "${SLURM_NTASKS_PER_NODE:-}" || ${#hosts[@]} != "${SLURM_NTASKS:-${#hosts[@]}}" ]] || return 0

  # srun would take these for its own options. Without --gpus, it leaves out the GPUs that came with a whole node.
  srun_line=(env -u SLURM_NTASKS_PER_NODE -u SLURM_GPUS_PER_NODE -u SLURM_GPUS_PER_TASK -u SLURM_TRES_PER_TASK
    "${srun_line[@]}" --nodes="$nodes" --ntasks="${#hosts[@]}" --gpus="$all_gpus")
  if ((${#counts[@]} == 1)); then
    srun_line+=(--ntasks-per-node="${!counts[*]}")
  else
    srun_line+=(--distribution=arbitrary --nodelist="$(IFS=, && echo "${hosts[*]}")")
  fi
}

# mpirun's daemons get the GPUs that were asked for on each node, and it reads a node's count of ranks from here.
place_ranks_for_mpirun() {
  local ranks
  ranks=$(($(count_gpus "$(job_field tres-per-node)") * ${LONGHAUL_RANKS_PER_GPU:-1}))
  ((ranks > 0)) || return 0
  export SLURM_TASKS_PER_NODE="$ranks(x$SLURM_JOB_NUM_NODES)"
  share_cpus "$SLURM_CPUS_ON_NODE" "$ranks"
}
