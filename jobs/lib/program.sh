# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# Finding longhaul, and asking it about the run.

# Sets $longhaul to the program on PATH, or else to the one that was installed with this file.
find_longhaul() {
  if (($# == 0)); then
    say "usage: sbatch [sbatch options] SCRIPT CONFIG.yaml [--key value ...]"
    exit 2
  fi
  longhaul=$(command -v longhaul) || longhaul=${BASH_SOURCE[0]%/*}/../../../../bin/longhaul
  # If an earlier launch had it, this node lacks a mount, and the launch is to fail like any other.
  if [[ ! -x $longhaul ]] && is_first_launch; then
    say "longhaul is not on PATH: load its module, or submit with scripts/with-env sbatch ..."
    exit 2
  fi
}

# Sets $arguments. --hub_token has no effect on training, and its value must reach no log and no list of processes.
take_arguments() {
  local word previous=''
  arguments=()
  for word; do
    if [[ $word == --hub[_-]token=* ]]; then
      word=${word%%=*}=hidden
    elif [[ $previous == --hub[_-]token && $word != --* && $word != *.yaml && $word != *.yml ]]; then
      word=hidden
    fi
    arguments+=("$word")
    previous=$word
  done
}

# Prints nothing for a bad config, which `train` reports.
read_status() { status=$("$longhaul" status "${arguments[@]}" --json 2>/dev/null); }

# run_status FIELD   Prints one field of what read_status found. The first of that name is the run's. With last_ in
# front, it is the latest launch's.
run_status() {
  local field="\"${1#last_}\": *(\"([^\"]*)\"|([0-9]+))"
  [[ $1 != last_* ]] || field=".*$field"
  [[ ! $status =~ $field ]] || echo "${BASH_REMATCH[2]}${BASH_REMATCH[3]}"
}

# A finished run that is being extended stays finished until it trains again.
stop_reason() { if [[ $(run_status state) == finished ]]; then run_status last_reason; else run_status reason; fi; }
