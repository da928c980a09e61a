# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# A job array that runs one config over several values.

is_sweep() {
  local word
  for word in "${arguments[@]}"; do [[ $word != --sweep && $word != --sweep=* ]] || return 0; done
  return 1
}

# take_variant INDEX   Makes $arguments those of that run. A successor is given these, and so is no sweep any more.
take_variant() {
  local words
  mapfile -d '' words < <("$longhaul" sweep "${arguments[@]}" --index="$1")
  ((${#words[@]} > 0)) && arguments=("${words[@]}")
}

take_own_variant() {
  is_sweep || return 0
  if [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
    "$longhaul" sweep "${arguments[@]}" >&2
    end_job 2 "--sweep needs a job array"
  fi
  # If an earlier launch could read the config, this node may lack a mount, and the launch is to fail like any other.
  take_variant "$SLURM_ARRAY_TASK_ID" || ! is_first_launch || end_job 2 "not requeueing: the config or an input is bad"
}

# One after another, so that runs which differ in no key of the data find the first one's rows.
prepare_variants() {
  local all=("${arguments[@]}") runs index
  runs=$("$longhaul" sweep "${all[@]}") || exit
  while read -r index _; do
    arguments=("${all[@]}")
    take_variant "$index" || exit 2
    "$longhaul" prepare "${arguments[@]}" </dev/null || exit
  done <<<"$runs"
}
