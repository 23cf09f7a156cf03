/* Percentiles of the latest frames' times. */
#include "game.h"

#include <stdio.h>
#include <stdlib.h>

#define KEPT 4096

static double frames[KEPT], pools[KEPT];
static size_t recorded;

void timing_record(double frame, double pool) {
  frames[recorded % KEPT] = frame;
  pools[recorded++ % KEPT] = pool;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* By nearest rank. */
static double percentile(const double *sorted, size_t count, size_t percent) {
  return sorted[(count * percent + 99) / 100 - 1];
}

static void print_row(const char *label, double *times, size_t count) {
  qsort(times, count, sizeof *times, compare);
  printf("%-12s p50 %6.3f ms   p99 %6.3f ms   max %6.3f ms\n", label,
         1e3 * percentile(times, count, 50), 1e3 * percentile(times, count, 99),
         1e3 * percentile(times, count, 100));
}

void timing_report(void) {
  size_t count = SDL_min(recorded, KEPT);
  if (count == 0) return;
  printf("%zu frames, without the wait for the next one:\n", count);
  print_row("whole frame", frames, count);
  print_row("pool's share", pools, count);
  printf("the pool's p99 is %s its budget of %g ms\n",
         percentile(pools, count, 99) <= BUDGET ? "within" : "OVER", 1e3 * BUDGET);
}
