#!/bin/sh
# Usage: totals.sh COMMAND...   Runs each suite, and ends with the sum of their closing lines.
for suite in "$@"; do
  echo "== $suite"
  $suite 2>&1
  echo "exit status $?"
done | awk '
  /^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failures = $3; print "ok " $1 ", not ok " $3; next }
  /^exit status [0-9]+$/ { failed += failures ? failures : $3 != 0; failures = 0; next }
  { print; fflush() }
  END { printf "%d passed, %d failed\n", passed, failed; exit failed > 0 }'
