#!/bin/bash
# Usage: totals.sh COMMAND...   Runs the suites, JOBS at a time, and ends with the sum of their totals.
# Suites that fail are shown again just before the sum, so that the end of a log names each of them.
# Many specs drop futures that have failed, so a suite's stderr is shown only if the suite fails.
run_suite() {
  local output errors status
  errors=$(mktemp)
  output=$($1 2>"$errors")
  status=$?
  ((status == 0)) || output=$(cat "$errors" && echo "$output")
  rm "$errors"
  printf '== %s\n%s\nexit status %d\n' "$1" "$output" $status | flock "$0" cat
}
export -f run_suite

printf '%s\n' "$@" | xargs -d '\n' -n1 -P"${JOBS:-2}" bash -c 'run_suite "$1"' "$0" | awk '
  function show(line) { print line; fflush(); shown = shown line "\n" }
  { sub(/\r$/, "") }
  !suite { suite = substr($0, 4) }
  /^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failures = $3; show("ok " $1 ", not ok " $3); next }
  /^exit status [0-9]+$/ {
    if ($3 && !failures) { failures = 1; show("FAILED " suite ", with " $0) }
    if (failures) again = again shown
    failed += failures; failures = 0; suite = shown = ""
    next
  }
  { show($0) }
  END {
    if (failed) printf "\nThe suites that failed:\n%s", again
    printf "%d passed, %d failed\n", passed, failed
    exit failed > 0
  }'
