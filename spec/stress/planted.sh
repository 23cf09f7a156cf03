#!/bin/bash
# Shows that the explorer and the stress test can fail: plants each bug in a copy of the source, and
# expects it to be caught.
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r Makefile src lua spec "$copy"

plant() {
  local name=$1 file=$2 edit=$3 target=${4:-explore}
  sed "$edit" "$file" > "$copy/$file"
  if cmp -s "$file" "$copy/$file"; then
    echo "$name: the edit no longer applies to $file"
    exit 1
  fi
  local output
  output=$(make -s -C "$copy" "$target" CFLAGS=-O0 WERROR= SEED=1 SCENARIOS=200000 \
    STRESS_SECONDS=120 2>&1) || true
  output=$(grep FAILED <<<"$output") || { echo "$name was NOT caught"; exit 1; }
  echo "caught $name: $output"
  cp "$file" "$copy/$file"
}

plant "a thread that sleeps although it has just been signalled" src/platform/sync.c \
  's/!atomic_compare_exchange_strong(&parker->word, &expected, PARKER_PARKED)/atomic_exchange(\&parker->word, PARKER_PARKED) < expected/'

plant "a fork that wakes no worker" src/scheduler/submit.c '/if (self->wants_forks)/d'

plant "a worker that leaves a posted task behind" src/scheduler/steps.c '/^  inbox_close(self);/d'

plant "a fork that shutdownNow misses" src/scheduler/stealing.c \
  's/pool_state(record->worker.pool) >= POOL_STOP/false/'

plant "a task that is lost with its worker's thread" src/scheduler/steps.c \
  's/run_end(&run->run, (Outcome){.status = status});/;/'

plant "a termination that does not wait for a continuation" src/scheduler/lock.c \
  's/ || self->reservation_count > 0//'

plant "a deadlock that forms while every waiter sleeps" src/scheduler/lock.c \
  '/if (has_changed) event_signal/d'

plant "a deadlock that is reported although a worker is idle" src/scheduler/deadlock.c \
  's/self->workers.idle_count > 0 || //; s/^      expansion->is_possible = true;/      ;/'

plant "a task scheduled once that is taken for a periodic task" src/worker/job.h \
  's/task_options(job->task)->period/job->task->flags \& TASK_SCHEDULED/' stress
