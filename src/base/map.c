#include "base/map.h"

#include "platform/memory.h"

#define FIRST_SHIFT (64 - 6)

static size_t table_length(int shift) { return (size_t)1 << (64 - shift); }

static bool grow_map(Map *map) {
  MapEntry *old = map->table ? map->table : map->few;
  size_t old_length = map->table ? table_length(map->shift) : MAP_FEW;
  int shift = map->table ? map->shift - 2 : FIRST_SHIFT;
  MapEntry *table = memory_zeroed(table_length(shift) * sizeof *table);
  if (!table) return false;
  map->table = table;
  map->shift = shift;
  for (size_t i = 0; i < old_length; i++)
    if (old[i].key) *map_probe(map, old[i].key) = old[i];
  if (old != map->few) memory_free(old);
  return true;
}

bool map_add_to_table(Map *map, uint64_t key, uint64_t value) {
  if ((!map->table || 2 * map->size >= table_length(map->shift)) && !grow_map(map)) return false;
  *map_probe(map, key) = (MapEntry){key, value};
  map->size++;
  return true;
}

/* For a key that is in the map. */
static MapEntry *map_entry(Map *map, uint64_t key) {
  MapEntry *entry = map->table ? map_probe(map, key) : map->few;
  while (entry->key != key) entry++;
  return entry;
}

bool map_count_up(Map *map, uint64_t key) {
  if (!map_get(map, key)) return map_add(map, key, 1);
  map_entry(map, key)->value++;
  return true;
}

void map_count_down(Map *map, uint64_t key) {
  if (map_get(map, key) > 1)
    map_entry(map, key)->value--;
  else
    map_remove(map, key);
}

/* The entries that follow a removed entry are put in again, since a probe ends at a gap. */
void map_remove(Map *map, uint64_t key) {
  if (!map_get(map, key)) return;
  MapEntry *entry = map_entry(map, key);
  map->size--;
  *entry = map->table ? (MapEntry){0} : map->few[map->size];
  if (!map->table) return;
  size_t mask = table_length(map->shift) - 1;
  for (size_t at = (size_t)(entry - map->table); map->table[at = (at + 1) & mask].key;) {
    MapEntry moved = map->table[at];
    map->table[at] = (MapEntry){0};
    *map_probe(map, moved.key) = moved;
  }
}

void map_each(const Map *map, void (*visit)(MapEntry entry)) {
  const MapEntry *entries = map->table ? map->table : map->few;
  size_t length = map->table ? table_length(map->shift) : map->size;
  for (size_t i = 0; i < length; i++)
    if (entries[i].key) visit(entries[i]);
}

void map_clear(Map *map) {
  memory_free(map->table);
  map->table = NULL;
  map->size = 0;
}
