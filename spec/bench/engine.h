/*
 * What the job systems' benchmarks share, in C and C++: the work, its checks and the command line.
 * Each contestant has two threads: the caller, and one worker.
 */
#ifndef BENCH_ENGINE_H
#define BENCH_ENGINE_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FRAME_ITEMS 10000
#define FRAME_NANOS 16666667
#define ROUNDS_OF_ITEM 70 /* which makes a frame about 1 ms of work */
#define MOST_SAMPLES 1000

static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void require(int condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "%s\n", what);
  exit(EXIT_FAILURE);
}

static uint64_t items[FRAME_ITEMS];

/* Not inlined, so that every contestant runs the same instructions. */
__attribute__((noinline)) static void update_items(size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++) {
    uint64_t bits = items[i] + i;
    for (int round = 0; round < ROUNDS_OF_ITEM; round++) bits = (bits ^ bits >> 29) * 0x9E3779B1U;
    items[i] = bits;
  }
}

/* A graph's node `i` comes after these two, and node 0 after none. */
static inline size_t first_input(size_t i) { return i / 2; }
static inline size_t second_input(size_t i) { return i - 1 - (i - 1) % 100; }

/* A node is the address of its depth, which shows whether its inputs had run. */
static size_t *depths;

static inline void visit_node(size_t *depth) {
  size_t i = (size_t)(depth - depths);
  *depth = i == 0 ? 1 : depths[first_input(i)] + depths[second_input(i)] % 7 + 1;
}

static int compare_samples(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median time of `run(size)`, with a frame's pause before each call. */
static inline double median_time(void (*run)(size_t size), size_t size, size_t calls) {
  static double samples[MOST_SAMPLES];
  struct timespec pause = {0, FRAME_NANOS};
  for (size_t call = 0; call < calls; call++) {
    nanosleep(&pause, NULL);
    double began = seconds_now();
    run(size);
    samples[call] = seconds_now() - began;
  }
  qsort(samples, calls, sizeof *samples, compare_samples);
  return samples[calls / 2];
}

static inline void update_serially(size_t size) { update_items(0, size); }

/* Prints the microseconds of a frame in parallel, and of a frame on one thread. */
static inline void measure_frames(void (*run)(size_t size), size_t frames) {
  static uint64_t parallel[FRAME_ITEMS];
  double time = median_time(run, FRAME_ITEMS, frames);
  memcpy(parallel, items, sizeof items);
  memset(items, 0, sizeof items);
  double serial_time = median_time(update_serially, FRAME_ITEMS, frames);
  require(memcmp(parallel, items, sizeof items) == 0, "the frames differ from the serial ones");
  printf("%f %f\n", 1e6 * time, 1e6 * serial_time);
}

/* Prints the nodes built and run each second. */
static inline void measure_graph(void (*run)(size_t size), size_t size) {
  depths = (size_t *)calloc(size, sizeof *depths);
  require(depths != NULL, "not enough memory");
  run(size);
  for (size_t i = 0; i < size; i++) {
    size_t depth = depths[i];
    visit_node(&depths[i]);
    require(depth == depths[i], "a node ran before its inputs");
  }
  printf("%f\n", (double)size / median_time(run, size, 21));
}

typedef struct {
  void (*frame)(size_t size), (*empty)(size_t size), (*graph)(size_t size);
} Contestant;

/* WORKLOAD SIZE */
static inline void run_workload(Contestant contestant, int argc, char **argv) {
  size_t size = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
  require(size > 0, "give a workload and its size");
  if (strcmp(argv[1], "frames") == 0 && size <= MOST_SAMPLES)
    measure_frames(contestant.frame, size);
  else if (strcmp(argv[1], "empty") == 0)
    printf("%f\n", (double)size / median_time(contestant.empty, size, 21));
  else if (strcmp(argv[1], "graph") == 0)
    measure_graph(contestant.graph, size);
  else
    require(0, "no such workload");
}

#endif
