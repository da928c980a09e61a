# shellcheck shell=bash disable=SC2154 # root and flavour come from toolchain.sh
# The steps of scripts/run.

default_config=$root/inputs/smollm2-sft.yaml
default_prompt='How do I see my jobs?'

# Sets ranks (empty unless given), config, prompt and flags.
read_arguments() {
  ranks='' config='' prompt='' flags=()
  while (($# > 0)); do
    if [[ $1 == -n ]]; then
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "-n takes a number of ranks, not '${2:-}'"
      ranks=$2
      shift
    elif [[ $1 == --prompt ]]; then
      [[ -n ${2:-} ]] || die "--prompt takes a text"
      prompt=$2
      shift
    elif [[ $1 == --prompt=* ]]; then
      prompt=${1#*=}
    elif [[ $1 != -* && -z $config && ${#flags[@]} == 0 ]]; then
      [[ -e $1 ]] || die "there is no config file '$1'"
      config=$1
    else
      flags+=("$1")
    fi
    shift
  done
  if [[ -z $config && -z $prompt ]] && ! flag dataset >/dev/null; then prompt=$default_prompt; fi
}

# flag KEY: its last value among the flags. Fails if it is not there.
flag() {
  local i name value status=1
  for ((i = 0; i < ${#flags[@]}; i++)); do
    name=${flags[i]%%=*}
    [[ ${name//-/_} == "__$1" ]] || continue
    if [[ ${flags[i]} == *=* ]]; then value=${flags[i]#*=}; else value=${flags[i + 1]:-}; fi
    status=0
  done
  ((status == 0)) && printf '%s\n' "$value"
}

# setting KEY: the flag, or else the config's one-line value. A config that is a pipe is left for longhaul to read.
setting() {
  local file=${config:-$default_config}
  if flag "$1" || [[ ! -f $file ]]; then return; fi
  sed -nE "/^$1 *:/ { s/^[^:]*: *//; s/( +#.*|[[:space:]]+)$//; s/^[\"'](.*)[\"']$/\\1/; p; q }" "$file"
}

choose_ranks() {
  local gpus=0
  if [[ $flavour == cuda && $(setting device) != cpu ]]; then gpus=$(gpu_count); fi
  : "${ranks:=$((gpus > 0 ? gpus : 2))}"
  if ((gpus > 0 && ranks > gpus)) && [[ $(setting share_gpus) != [Tt]rue ]]; then
    say "$ranks ranks need a GPU each, and there are $gpus: use -n $gpus, or add --share_gpus true or --device cpu"
  fi
}

# is_cached ID WEIGHTS: WEIGHTS is false if the config is enough.
is_cached() {
  local hub=${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}}
  local repository=$hub/models--${1//\//--} place
  local -a places=("${MODELSCOPE_CACHE:-$HOME/.cache/modelscope}"{/models,/hub/models,/hub,}/{"$1","${1//./___}","${1//\//--}/snapshots/master"})
  if [[ -f $repository/refs/main ]]; then places+=("$repository/snapshots/$(<"$repository/refs/main")"); fi
  for place in "${places[@]}"; do
    [[ -f $place/config.json ]] || continue
    if [[ $2 == false || -f $place/model.safetensors || -f $place/model.safetensors.index.json ]]; then return; fi
  done
  return 1
}

# The examples name their files from the top of the checkout. Elsewhere, flags must say where those are.
locate_example_files() {
  local key value
  [[ ! . -ef $root && $(dirname "${config:-$default_config}") -ef $root/inputs ]] || return 0
  for key in model dataset val_dataset; do
    value=$(setting "$key")
    if [[ $value == inputs/* ]] && ! flag "$key" >/dev/null; then flags+=("--$key" "$root/$value"); fi
  done
}

provide_model() {
  local model weights=true status=0
  locate_example_files
  model=$(setting model)
  if [[ ! $model =~ ^[[:alnum:]_][[:alnum:]_.-]*(/[[:alnum:]_.-]+)?$ || -e $model ]]; then return; fi
  if [[ $model == */* && -d ${model%/*} ]]; then return; fi # a mistyped path, which longhaul will name
  if [[ $(setting model_init) == random ]]; then weights=false; fi
  if is_cached "$model" "$weights"; then return; fi
  longhaul fetch "$model" --weights "$weights" >&2 || status=$?
  ((status != 0)) || return 0
  if ((status != 1)) || [[ -n $config ]] || flag model >/dev/null; then exit "$status"; fi
  say "the model hub cannot be reached, so this trains inputs/tiny.yaml, which needs no download"
  config=$root/inputs/tiny.yaml
  locate_example_files
}

# On INT or TERM mpirun kills its ranks before they can save, but it passes USR1 on. So it runs in a session of its own,
# beyond the reach of Ctrl-C, and this shell turns every request to stop into USR1.
launch() {
  local launcher status=0 asked='' started=$SECONDS
  local -a orphan_guard=()
  if [[ -t 1 ]]; then : "${LONGHAUL_PROGRESS:=line}"; else : "${LONGHAUL_PROGRESS:=plain}"; fi # ranks always see a terminal
  export LONGHAUL_PROGRESS
  if setpriv --pdeathsig USR1 true 2>/dev/null; then orphan_guard=(setpriv --pdeathsig USR1); fi

  trap 'asked=yes' INT TERM HUP
  trap '' USR1 PIPE # until it has a handler, USR1 would kill mpirun, or a rank that is still loading its libraries
  setsid "${orphan_guard[@]}" mpirun -n "$ranks" --oversubscribe --bind-to none -x LONGHAUL_PROGRESS \
    sh -c 'trap "" USR1; exec "$@"' sh "$(command -v longhaul)" train "${config:-$default_config}" "${flags[@]}" </dev/null &
  launcher=$!
  trap 'asked=yes' USR1 USR2
  trap 'kill -TERM "$launcher"' QUIT

  while [[ -z $asked ]] && kill -0 "$launcher" 2>/dev/null; do wait "$launcher" || true; done
  if [[ -n $asked ]]; then
    say "saving and stopping; Ctrl-\\ stops at once, without saving" || true
    # Ranks that are still starting miss the request, so an early one is repeated.
    while kill -USR1 "$launcher" 2>/dev/null && ((SECONDS - started < 30)); do sleep 2 || true; done
  fi
  while kill -0 "$launcher" 2>/dev/null; do wait "$launcher" || true; done
  wait "$launcher" || status=$?
  if [[ -n $asked ]] && ((status == 128 + $(kill -l USR1))); then status=75; fi # a rank was only just being created
  if ((status == 75)); then say "stopped on request (exit code 75); the same command resumes" || true; fi
  ((status == 0)) || exit "$status"
  trap - INT TERM HUP QUIT USR1 USR2 PIPE
}

# The model is safe by now, so a reply that fails does not fail the run.
show_replies() {
  local final
  [[ -n $prompt ]] || return 0
  final=$(setting output_dir)
  if [[ $(setting add_version) == [Tt]rue ]]; then
    final=$(find "$final" -maxdepth 1 -name 'v[0-9]*' | sort --version-sort | tail -n 1)
  fi
  local -a ask=(longhaul generate "${config:-$default_config}" "${flags[@]}" "--prompt=$prompt" --max_new_tokens 80)
  printf '\n> %s\n\nBefore training:\n' "$prompt"
  "${ask[@]}" || true
  printf '\nAfter training:\n'
  "${ask[@]}" --model "$final/final" --model_init pretrained || true
}
