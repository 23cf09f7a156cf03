#include "base/object.h"

#include "platform/memory.h"

/* ---- Object ---- */

/*
 * Objects can hold each other in chains of any length. Beyond this depth, an object is put on a
 * list and destroyed later, so that the stack stays small.
 */
#define DEEPEST_DESTRUCTION 32

static THREAD_LOCAL struct {
  int depth;
  Object *postponed;
} dying;

void *object_new(const ObjectType *type, size_t size) {
  Object *object = memory_zeroed(size);
  if (object) object_init(object, type, 1);
  return object;
}

void object_destroy(Object *object) {
  if (object_is_stale(object)) return;
  /* `next_dead` overwrites the count of references, which a weak reference may still read. */
  if (dying.depth >= DEEPEST_DESTRUCTION && !object->type->has_weak_references) {
    object->next_dead = dying.postponed;
    dying.postponed = object;
    return;
  }
  dying.depth++;
  while (object) {
    const ObjectType *type = object->type;
    if (type->clear) type->clear(object);
    if (!type->frees_itself) memory_free(object);
    object = dying.depth <= DEEPEST_DESTRUCTION ? dying.postponed : NULL;
    if (object) dying.postponed = object->next_dead;
  }
  dying.depth--;
}

/* ---- The host's callbacks ---- */

static THREAD_LOCAL void (*watcher)(void);

void host_call_release(void (*release)(void *), void *argument) {
  ASSERT_UNLOCKED();
  if (!release) return;
  if (watcher) watcher();
  release(argument);
}

void host_call_watch(void (*before)(void)) { watcher = before; }

Lifetime *lifetime_new(void) {
  static const ObjectType LIFETIME = {KIND_OPAQUE, .survives_fork = true, .clear = NULL};
  return object_new(&LIFETIME, sizeof(Lifetime));
}

void lifetime_end(Lifetime *lifetime) {
  if (lifetime) lifetime->is_over = true;
  object_release(lifetime);
}
