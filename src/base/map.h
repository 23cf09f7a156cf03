/* From addresses or hashes, never zero, to numbers. The first few need no allocation. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "platform/compiler.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

static inline MapEntry *map_probe(const Map *map, uint64_t key) {
  size_t mask = (size_t)(UINT64_MAX >> map->shift);
  size_t at = (size_t)(key * 0x9E3779B97F4A7C15U >> map->shift);
  while (map->table[at].key != key && map->table[at].key != 0) at = (at + 1) & mask;
  return &map->table[at];
}

/* Zero if there is none, so values must not be. */
static inline uint64_t map_get(const Map *map, uint64_t key) {
  if (map->table) return map_probe(map, key)->value;
  for (size_t i = 0; i < map->size; i++)
    if (map->few[i].key == key) return map->few[i].value;
  return 0;
}

INTERNAL bool map_add_to_table(Map *map, uint64_t key, uint64_t value);

/* For a key that is not in it. False when out of memory. */
static inline bool map_add(Map *map, uint64_t key, uint64_t value) {
  if (map->table || map->size >= MAP_FEW) return map_add_to_table(map, key, value);
  map->few[map->size++] = (MapEntry){key, value};
  return true;
}

/* Does nothing if the key is absent. */
INTERNAL void map_remove(Map *map, uint64_t key);

/* For a map of counts, in which a key that is absent has 0. The first is false when out of memory.
 */
INTERNAL bool map_count_up(Map *map, uint64_t key);
INTERNAL void map_count_down(Map *map, uint64_t key);

/* `visit` must not change the map. */
INTERNAL void map_each(const Map *map, void (*visit)(MapEntry entry));

INTERNAL void map_clear(Map *map);

#endif
