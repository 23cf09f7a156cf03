#include "values/transfer.h"

#include "state/handle.h"

void code_cache_release_entries(CodeCache *cache) {
  for (size_t i = 0; i < cache->count; i++) credit_replace(&cache->entries[i].code, NULL);
  cache->count = cache->bytes = 0;
  map_clear(&cache->by_prototype);
  map_clear(&cache->by_address);
  map_clear(&cache->by_hash);
}

Context *transfer_new_context(lua_State *L, const Library *library, bool is_host) {
  Context *context = context_new(L, library, is_host);
  context_make_tables(L, context,
                      (const ContextTable[]){TABLE_KNOWN, TABLE_CLASSES, TABLE_PROTOTYPES}, 3);
  context_install(L);
  return context;
}

void transfer_close(Context *context) {
  Transfer *transfer = transfer_of(context);
  code_cache_release_entries(&transfer->codes);
  memory_free(transfer->codes.entries);
  memory_free(transfer->codes.dump);
  transfer->codes = (CodeCache){0};
  object_release(transfer->claims);
  transfer->claims = NULL;
  map_clear(&transfer->named_addresses);
  credit_replace(&transfer->prelude, NULL);
  credit_replace(&transfer->search, NULL);
  credit_replace(&transfer->adopted_search, NULL);
}

void transfer_note_name(lua_State *L, Context *context, int index) {
  const void *address = lua_topointer(L, index);
  if (context->is_closed || transfer_may_name(context, address)) return;
  if (!map_add(&transfer_of(context)->named_addresses, (uintptr_t)address, 1)) raise_no_memory(L);
}

void local_pin(lua_State *L, Context *context) {
  ThreadLocal *local = ((Handle *)lua_touserdata(L, -1))->object;
  if (!local->is_unpinned) return;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_getiuservalue(L, -1, LOCAL_ENTRY);
  context_file_at(L, context, TABLE_LOCALS, local->lifetime);
  lua_pop(L, 1);
  local->is_unpinned = false;
}
