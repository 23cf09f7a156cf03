#!/bin/bash
# Shows that the stress test can fail: plants a bug in a copy of the source, and expects it caught.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r Makefile src lua spec "$copy"

plant() {
  local name=$1 file=$2 edit=$3 symptom=$4
  sed "$edit" "$file" > "$copy/$file"
  if cmp -s "$file" "$copy/$file"; then
    echo "$name: the edit no longer applies to $file"
    exit 1
  fi
  local output
  output=$(make -s -C "$copy" stress STRESS_SECONDS=120 2>&1) || true
  grep -E "FAILED.*($symptom)" <<<"$output" || { echo "$name was NOT caught: $output"; exit 1; }
  echo "$name was caught"
  cp "$file" "$copy/$file"
}

# A thread goes to sleep without looking whether it has just been signalled.
plant "the lost wake-up" src/platform/sync.c \
  's/if (atomic_compare_exchange_strong(&parker->word, &expected, PARKER_PARKED))/if (atomic_exchange(\&parker->word, PARKER_PARKED) >= expected)/' \
  "never settled"

# A task that was scheduled once is taken for a periodic one.
plant "the double run" src/runtime/job.h \
  's/future_options(job->task)->period/job->task->flags \& TASK_SCHEDULED/' "ran twice"
