#include "scheduler/limits.h"

#include <string.h>

static void limiter_clear(Object *object) {
  const Limiter *limiter = (Limiter *)object;
  ASSERT(limiter->holders == 0 && list_is_empty(&limiter->waiting));
  object_release(limiter->outer);
}

static void limits_clear(Object *object) {
  const Limits *limits = (Limits *)object;
  object_release(limits->key);
  object_release(limits->limiter);
  object_release(limits->retry.when);
}

Limits *limits_new(const Limits *like) {
  static const ObjectType LIMITS = {KIND_OPAQUE, false, .clear = limits_clear};
  Limits *limits = object_new(&LIMITS, sizeof *limits);
  if (!limits || !like) return limits;
  limits->key = object_retain(like->key);
  limits->key_hash = like->key_hash;
  limits->limiter = object_retain(like->limiter);
  limits->retry = like->retry;
  object_retain(limits->retry.when);
  return limits;
}

bool limits_add_limiter(Limits *limits, size_t most, Nanos interval) {
  static _Atomic uint64_t last_id;
  static const ObjectType LIMITER = {KIND_OPAQUE, false, .clear = limiter_clear};
  Limiter *limiter = object_new(&LIMITER, sizeof *limiter);
  if (!limiter) return false;
  limiter->outer = limits->limiter;
  limiter->id = ++last_id;
  limiter->most = most;
  limiter->interval = interval;
  list_init(&limiter->waiting);
  limits->limiter = limiter;
  return true;
}

bool limits_have_other_key(const Limits *limits, const void *bytes, size_t size) {
  const Blob *key = limits->key;
  return key && (key->size != size || memcmp(key->bytes, bytes, size) != 0);
}

/* The hash is FNV-1a, with its upper half folded into the bits that choose a bucket. */
void limits_set_key(Limits *limits, Blob *key) {
  uint64_t hash = 0xCBF29CE484222325U;
  for (size_t i = 0; i < key->size; i++)
    hash = (hash ^ (unsigned char)key->bytes[i]) * 0x100000001B3U;
  object_release(limits->key);
  limits->key = key;
  limits->key_hash = hash ^ hash >> 32;
}
