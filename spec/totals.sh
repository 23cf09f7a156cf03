#!/bin/bash
# Usage: totals.sh COMMAND...   Runs the suites, JOBS at a time, and ends with the sum of their totals.
run_suite() {
  local output
  output=$($1 2>&1)
  flock "$0" printf '== %s\n%s\nexit status %d\n' "$1" "$output" $?
}
export -f run_suite

printf '%s\n' "$@" | xargs -d '\n' -n1 -P"${JOBS:-2}" bash -c 'run_suite "$1"' "$0" | awk '
  { sub(/\r$/, "") }
  /^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failures = $3; print "ok " $1 ", not ok " $3; next }
  /^exit status [1-9]/ && !failures { print "FAILED with " $0 }
  /^exit status [0-9]+$/ { failed += failures ? failures : $3 != 0; failures = 0; next }
  { print; fflush() }
  END { printf "%d passed, %d failed\n", passed, failed; exit failed > 0 }'
