# shellcheck shell=bash
# Completes commands and keys, as `longhaul --help` lists them, and otherwise file names.
_longhaul() {
  local word=${COMP_WORDS[COMP_CWORD]} names
  : "${_longhaul_help:=$("$1" --help 2>/dev/null)}"
  if ((COMP_CWORD == 1)); then
    names=$(sed -n 's/^  \([a-z]\+\) .*/\1/p' <<<"$_longhaul_help")
  elif [[ $word == -* ]]; then
    # shellcheck disable=SC2016 # the backquotes are Markdown's
    names=$(sed -n 's/^| `\([a-z0-9_]\+\)` .*/--\1/p' <<<"$_longhaul_help" &&
      grep "^  ${COMP_WORDS[1]} " <<<"$_longhaul_help" | grep -o -e '--[a-z_]\+')
  fi
  mapfile -t COMPREPLY < <(compgen -W "${names:-}" -- "$word")
}
complete -o default -F _longhaul longhaul
