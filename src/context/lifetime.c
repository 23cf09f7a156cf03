#include "context/lifetime.h"

#include "context/lingering.h"

static atomic_int open_contexts;

bool context_any_is_open(void) { return open_contexts > 0; }

static int close_context(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  context->library->abandon_calls(context, NULL);
  context->is_closed = true;
  if (context->globals) handles_finalize_late(L, context);
  if (context->globals) lingering_release_all(L, context);
  if (context->completions) completions_close(context->completions);
  if (context->is_host && context->group && !object_is_stale(context->group))
    context->library->close_pools(context);
  code_cache_free(&context->codes);
  object_release(context->claims);
  object_release(context->externals);
  context->claims = context->externals = NULL;
  map_clear(&context->named_addresses);
  map_clear(&context->harmless_calls);
  credit_replace(&context->prelude, NULL);
  credit_replace(&context->search, NULL);
  credit_replace(&context->adopted_search, NULL);
  object_release(context->completions);
  object_release(context->group);
  object_release(context->embedding);
  context->completions = NULL;
  context->group = NULL;
  context->embedding = NULL;
  open_contexts--;
  if (context->is_host) process_leave();
  return 0;
}

Context *context_new(lua_State *L, const Library *library, bool is_host) {
  Context *context = lua_newuserdatauv(L, sizeof *context, 0);
  *context = (Context){.library = library, .is_host = is_host, .pacing = pacing_new()};
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_context);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  open_contexts++;
  if (is_host) process_enter();
  context_install(L, context);
  return context;
}
