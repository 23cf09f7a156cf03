#include "context/code_cache.h"

#include "platform/memory.h"

void code_cache_release_entries(CodeCache *cache) {
  for (size_t i = 0; i < cache->count; i++) credit_replace(&cache->entries[i].code, NULL);
  cache->count = cache->bytes = 0;
  map_clear(&cache->by_prototype);
  map_clear(&cache->by_address);
  map_clear(&cache->by_hash);
}

void code_cache_free(CodeCache *cache) {
  code_cache_release_entries(cache);
  memory_free(cache->entries);
  memory_free(cache->dump);
  *cache = (CodeCache){0};
}
