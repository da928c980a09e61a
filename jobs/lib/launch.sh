# shellcheck shell=bash disable=SC2034,SC2154 # the files of this folder share their variables
# One launch: passing signals on to the ranks, and finding the node on which they failed.

error_log=/proc/$$/fd/2

# TERM or INT makes srun and mpirun kill the ranks at once, but both pass USR1 on.
ask_ranks_to_stop() {
  signals=$((signals + 1))
  [[ -z $launcher_pid ]] || kill -USR1 "$launcher_pid" 2>/dev/null
  say "signalled, so the ranks are to save and stop"
}

# A job that reaches its time limit cannot requeue itself, so ranks that hang are given up just before. The end of a
# grace time is Slurm's to enforce, and may be too near to spare these seconds.
await_stop() {
  local polls=0
  while kill -0 "$launcher_pid" 2>/dev/null; do
    if ((++polls % 5 == 0)) && [[ $(job_field TimeLeft) =~ ^0:(0.|1[0-5])$ ]] && ! is_preempted; then
      say "the time is up and the ranks have not stopped"
      kill "$launcher_pid"
      return 1
    fi
    sleep 1
  done
  wait "$launcher_pid"
}

# launch COMMAND...   Returns its exit code, however many signals come in between.
launch() {
  log_start=0
  [[ ! -f $error_log ]] || log_start=$(stat --dereference --format=%s "$error_log")
  setsid "$@" & # a signal to this shell's process group must not reach the launcher
  launcher_pid=$!
  ((signals == 0)) || ask_ranks_to_stop
  local code
  if ((signals == 0)); then
    wait "$launcher_pid" # a signal ends the wait, not the launcher
    code=$?
  fi
  if ((signals > 0)); then
    await_stop
    code=$?
  fi
  launcher_pid=
  return "$code"
}

# first_logged REGEX   Prints the first line of that form that the launch has written to the job's log.
first_logged() { [[ -f $error_log ]] && tail --bytes="+$((log_start + 1))" "$error_log" | grep -a -m 1 -E "$1"; }

# Prints the node on which the launch failed, if longhaul, srun or mpirun named one.
failed_node() {
  local line form forms=(
    'Never arrived: ranks? [-0-9, ]+ on ([-_[:alnum:]]+)'
    '^error: rank [0-9]+ on ([-_[:alnum:]]+)'
    '^srun: error: ([-_[:alnum:]]+)[^ ]*: tasks? [-0-9,]+: (Segm|Bus|Illegal|Abort|Killed|Exited with exit code (2|12[67])$)'
    'process rank [0-9]+ with PID [0-9]+ on node ([-_[:alnum:]]+)[^ ]* exited on'
  )
  line=$(IFS='|' && first_logged "${forms[*]}")
  [[ $line != *" stalled "* ]] || forms=("${forms[0]}") # the rank that reports a stall is only a witness
  for form in "${forms[@]}"; do
    if [[ $line =~ $form ]]; then
      node_of "${BASH_REMATCH[1]}"
      return
    fi
  done
}
