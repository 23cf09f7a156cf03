/* Hash functions, and a hash map of numbers. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "platform/compiler.h"

/* ---- Digest ---- */

/* 64-bit hashes, which differ between systems and so are never stored. */

static inline uint64_t digest_mix(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15U;
  digest = (digest ^ digest >> 32) * 0xD6E8FEB86659FD93U;
  return digest ^ digest >> 29;
}

/* Packs at most 8 bytes into a word. The reads overlap, so that their sizes are constant. */
static inline uint64_t digest_tail(const unsigned char *at, size_t size) {
  uint32_t low, high;
  if (size < sizeof low)
    return size ? (uint64_t)at[0] << 16 | (uint64_t)at[size / 2] << 8 | at[size - 1] : 0;
  memcpy(&low, at, sizeof low);
  memcpy(&high, at + size - sizeof high, sizeof high);
  return (uint64_t)high << 32 | low;
}

static inline uint64_t digest_bytes(uint64_t seed, const void *bytes, size_t size) {
  uint64_t digest = digest_mix(seed, size), word;
  const unsigned char *at = bytes;
  for (; size > sizeof word; size -= sizeof word, at += sizeof word) {
    memcpy(&word, at, sizeof word);
    digest = digest_mix(digest, word);
  }
  return digest_mix(digest + 1, digest_tail(at, size));
}

/* ---- Map ---- */

/*
 * A map from addresses or hashes, never zero, to numbers. The first few entries need no allocation.
 */

#define MAP_FEW 8

typedef struct {
  uint64_t key, value;
} MapEntry;

/* Empty when `size` and `table` are zero. */
typedef struct {
  size_t size;
  MapEntry *table;
  int shift; /* 64 less the log of the table's length */
  MapEntry few[MAP_FEW];
} Map;

static inline size_t map_home(const Map *map, uint64_t key) {
  return (size_t)(key * 0x9E3779B97F4A7C15U >> map->shift);
}

/* For a key that will soon be looked up. */
static inline void map_prefetch(const Map *map, uint64_t key) {
  if (map->table) PREFETCH(&map->table[map_home(map, key)]);
}

static inline MapEntry *map_probe(const Map *map, uint64_t key) {
  size_t mask = (size_t)(UINT64_MAX >> map->shift), at = map_home(map, key);
  while (map->table[at].key != key && map->table[at].key != 0) at = (at + 1) & mask;
  return &map->table[at];
}

/* Zero if the key is absent, so no value may be zero. */
static inline uint64_t map_get(const Map *map, uint64_t key) {
  if (map->table) return map_probe(map, key)->value;
  for (size_t i = 0; i < map->size; i++)
    if (map->few[i].key == key) return map->few[i].value;
  return 0;
}

INTERNAL bool map_add_to_table(Map *map, uint64_t key, uint64_t value);

/* For a key that is not in the map. False when out of memory. */
static inline bool map_add(Map *map, uint64_t key, uint64_t value) {
  if (map->table || map->size >= MAP_FEW) return map_add_to_table(map, key, value);
  map->few[map->size++] = (MapEntry){key, value};
  return true;
}

/* Does nothing if the key is absent. */
INTERNAL void map_remove(Map *map, uint64_t key);

/* For a map of counts, in which an absent key has 0. map_count_up is false when out of memory. */
INTERNAL bool map_count_up(Map *map, uint64_t key);
INTERNAL void map_count_down(Map *map, uint64_t key);

/* `visit` must not change the map. */
INTERNAL void map_each(const Map *map, void (*visit)(MapEntry entry));

INTERNAL void map_clear(Map *map);

#endif
