#!/bin/bash
# Usage: watchdog.sh SECONDS, with a line "PASSED FAILED NAME" on stdin as each spec starts and a
# line without a name at the end. Kills its parent, the spec runner, when a spec takes too long.
# It is a process of its own because a hung library cannot be trusted to time itself out.

limit=$1
while read -r -t "$limit" line; status=$?; ((status == 0)); do
  read -r passed failed name <<<"$line"
done
[[ -z $name ]] && exit 0

if ((status > 128)); then
  printf 'FAILED %s\ntimed out after %s s\n\n' "$name" "$limit"
else
  printf 'FAILED %s\nthe process died\n\n' "$name"
fi
echo "$passed passed, $((failed + 1)) failed"
if ((status > 128)); then kill -KILL "$PPID"; fi
