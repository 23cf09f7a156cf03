/* Objects that threads share, and their reference counts. */
#ifndef BASE_OBJECT_H
#define BASE_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "platform/assertion.h"
#include "platform/clock.h"
#include "platform/compiler.h"
#include "platform/process.h"

/* ---- Object ---- */

/*
 * Reference counting for whatever threads share. Releasing may destroy, and destroying may take
 * any lock, so never release a reference while holding a lock.
 */

typedef struct Object Object;

/* The kinds that a script can hold a handle to. */
typedef enum {
  KIND_OPAQUE,
  KIND_POOL,
  KIND_VIEW,
  KIND_FUTURE,
  KIND_TASK_SET,
  KIND_ATOMIC,
  KIND_LATCH,
  KIND_CHANNEL,
  KIND_BUFFER,
  KIND_UNIT,
  KIND_LOCAL,
  KIND_PROMISE,
  KIND_SEMAPHORE,
  KIND_FROZEN, /* no object has this kind: see state/proxy.h */
  KIND_COUNT
} Kind;

typedef struct {
  Kind kind;
  bool survives_fork;            /* it has no lock and no thread */
  void (*clear)(Object *object); /* releases what it holds; may be NULL */
  bool frees_itself;             /* `clear` frees the object's memory too */
  bool has_weak_references;      /* others may call object_try_retain until `clear` stops them */
  size_t (*weigh)(const Object *object); /* the bytes that it keeps alive, if many; may be NULL */
} ObjectType;

#define GENERATION_BITS 10
#define SYSTEM_BITS 22

struct Object {
  union {
    struct {
      atomic_uint references;
      uint32_t generation : GENERATION_BITS; /* immutable: the process that made the object */
      uint32_t system : SYSTEM_BITS; /* immutable: the virtual_id of the thread that made it */
    };
    Object *next_dead;
  };
  const ObjectType *type; /* immutable */
};

/* A zeroed block of `size` bytes that begins with an Object holding one reference, or NULL. */
INTERNAL void *object_new(const ObjectType *type, size_t size);

static inline void object_init(Object *object, const ObjectType *type, unsigned references) {
  /* Setting one bit-field at a time would first read the new block, and miss the cache. */
  *object =
      (Object){{{references, process_generation % (1U << GENERATION_BITS), virtual_id()}}, type};
}

static inline void object_retain_many(void *object, unsigned count) {
  atomic_fetch_add_explicit(&((Object *)object)->references, count, memory_order_relaxed);
}

static inline void *object_retain(void *object) {
  if (object) object_retain_many(object, 1);
  return object;
}

/* For the holder of a weak reference. False if the object is being destroyed. */
static inline bool object_try_retain(void *pointer) {
  Object *object = pointer;
  unsigned count = object->references;
  while (count > 0 && !atomic_compare_exchange_weak(&object->references, &count, count + 1))
    continue;
  return count > 0;
}

INTERNAL void object_destroy(Object *object);

static inline void object_release_many(void *object, unsigned count) {
  ASSERT_UNLOCKED();
  if (atomic_fetch_sub(&((Object *)object)->references, count) == count) object_destroy(object);
}

static inline void object_release(void *object) {
  if (object) object_release_many(object, 1);
}

/* True in a forked child for its parent's objects, which it may only release. */
static inline bool object_is_stale(const void *pointer) {
  const Object *object = pointer;
  return object->generation != process_generation % (1U << GENERATION_BITS) &&
         !object->type->survives_fork;
}

/* True for a pool, a view or a future that keeps another clock than the calling thread does. */
static inline bool object_is_across_simulation(const void *pointer) {
  const Object *object = pointer;
  return object->system != virtual_id() &&
         (object->type->kind == KIND_POOL || object->type->kind == KIND_VIEW ||
          object->type->kind == KIND_FUTURE || object->type->kind == KIND_PROMISE);
}

/* ---- Lifetimes ---- */

/* Tells its holders when an object has gone, without keeping that object alive. */
typedef struct {
  Object object;
  atomic_bool is_over;
} Lifetime;

/* NULL when out of memory. */
INTERNAL Lifetime *lifetime_new(void);

/* For the object that is going: also releases that object's reference. Accepts NULL. */
INTERNAL void lifetime_end(Lifetime *lifetime);

/* ---- References in bulk ---- */

/*
 * References to a shared object that one thread takes and returns in bulk, so that a submitter and
 * its workers do not write to the same count for every task. For that thread only.
 */

typedef struct {
  void *object;   /* may be NULL */
  unsigned count; /* else at least one */
} Credit;

#define CREDIT_BATCH 256

/* The object, with one of the references. */
static inline void *credit_take(Credit *credit) {
  if (credit->count == 1) {
    object_retain_many(credit->object, CREDIT_BATCH);
    credit->count += CREDIT_BATCH;
  }
  credit->count--;
  return credit->object;
}

static inline void credit_return(Credit *credit) {
  if (++credit->count <= 2 * CREDIT_BATCH) return;
  credit->count -= CREDIT_BATCH;
  object_release_many(credit->object, CREDIT_BATCH);
}

/* Releases the references, and takes over one to another object, or NULL. */
static inline void credit_replace(Credit *credit, void *object) {
  Credit old = *credit;
  *credit = (Credit){object, object != NULL};
  if (old.object) object_release_many(old.object, old.count);
}

/* ---- The host's callbacks ---- */

/*
 * With no lock held: calls a host's `release(argument)`, unless `release` is NULL. Such a callback
 * may take long, and can run on any thread.
 */
INTERNAL void host_call_release(void (*release)(void *), void *argument);

/* Makes the calling thread call `before`, which may be NULL, ahead of each such callback. */
INTERNAL void host_call_watch(void (*before)(void));

#endif
