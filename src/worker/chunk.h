/*
 * A chunk is the task of `map`, `imap` and `parallelFor`: some consecutive calls of one function.
 * The caller's side is lua_api/bulk.c, and lua/executors/builtin/bulk.lua decides the sizes.
 *
 * What the function captures crosses once, as a base (values/format.h) that the chunks' items
 * extend. A worker keeps its copy of the captures from one chunk to the next.
 */
#ifndef WORKER_CHUNK_H
#define WORKER_CHUNK_H

#include "values/encode.h"
#include "worker/job.h"

/* How a bulk call's calls are made. */
typedef struct {
  /*
   * Each item and each result is a message, so that a table may be used again for the next call,
   * and a failure loses no other call's result. Otherwise a chunk has one message each way.
   */
  bool is_itemized;
  bool continues_on_error; /* only with `is_itemized` */
  bool reduces;            /* never with `is_itemized` */
  bool has_seed;
  lua_Integer seed;
  /* For parallelFor, whose calls get the bounds of ranges in place of items. Else `width` is 0. */
  lua_Integer first, last, width;
  size_t most_bytes; /* a chunk whose messages weigh more takes no more calls; 0 for no limit */
} CallRules;

/* Immutable once shared. Each pointer is retained. */
typedef struct {
  Object object;
  CallRules rules;
  Message *values; /* the function, the function `reduce` or nil, and perhaps some items */
  Lifetime *lifetime;
  TaskSet *batch;
  /* The caller's own. */
  Base base;
  Roots item_roots;
} Captures;

/* One attempt at a chunk. */
typedef struct {
  Object object;
  /* Twice the number of calls that have begun, and 1 more once no other call may begin. */
  atomic_size_t progress;
  Spool results; /* a failed future stands for a call that has failed */
  /* The worker writes these two before the task succeeds. */
  Nanos arrival; /* how long the captures took to arrive */
  Nanos work;    /* how long the rest took */
} ChunkAttempt;

typedef struct Chunk {
  Object object;
  /* Immutable once shared. The pointers are retained. */
  Captures *captures;
  struct Chunk *source; /* whose `items` it uses in place of its own; or NULL */
  SpoolCursor start;    /* of its first item there */
  lua_Integer index;    /* of its first call, from 1 */
  size_t most;          /* calls; an itemized chunk has only as many as it has items */
  Nanos budget;         /* no call begins after this much work */
  int64_t tag;          /* in the batch */
  double priority;

  Spool items; /* the caller may append to it while the chunk runs */

  Mutex lock;            /* guards these two */
  ChunkAttempt *attempt; /* retained: the last in which a call has begun, or NULL */
  bool is_watched;       /* the first call is to post the negated tag in the batch */

  /* The caller's own. */
  ChunkAttempt *seen; /* retained, or NULL: the attempt whose results the caller reads */
  SpoolCursor next_result;
} Chunk;

static inline Spool *chunk_items(Chunk *chunk) {
  return chunk->source ? &chunk->source->items : &chunk->items;
}

/* Lets the chunk take no more items, and returns how many calls it has. */
INTERNAL size_t chunk_seal(Chunk *chunk);

/* The body of the job, for a C function to return at once. The job's task keeps the chunk alive. */
INTERNAL int chunk_run(lua_State *L, Job *job, Chunk *chunk);

/* Before a task: frees the kept captures that are of no more use. `next` is its chunk, or NULL. */
INTERNAL void chunk_drop_kept_captures(lua_State *L, State *state, const Chunk *next);

#endif
