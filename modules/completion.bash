# shellcheck shell=bash
# Completes commands, flags and keys, as longhaul's help lists them, and otherwise file names.
_longhaul() {
  local word=${COMP_WORDS[COMP_CWORD]} names help
  if ((COMP_CWORD == 1)); then
    : "${_longhaul_commands:=$("$1" --help 2>/dev/null | sed -n 's/^  \([a-z]\+\) .*/\1/p')}"
    names=$_longhaul_commands
  elif [[ $word == -* ]]; then
    help=$("$1" help "${COMP_WORDS[1]}" 2>/dev/null)
    names=$(sed -n 's/^  \(--[a-z_]\+\).*/\1/p' <<<"$help")
    if [[ $help == *"help keys"* ]]; then
      # shellcheck disable=SC2016 # the backquotes are Markdown's
      : "${_longhaul_keys:=$("$1" help keys | sed -n 's/^| `\([a-z0-9_]\+\)` .*/--\1/p')}"
      names+=" $_longhaul_keys"
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "${names:-}" -- "$word")
}
complete -o default -F _longhaul longhaul
