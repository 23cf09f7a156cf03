#include "transfer/loading.h"

#include "transfer/baseline.h"
#include "transfer/modules.h"
#include "transfer/overlay.h"
#include "transfer/prelude.h"

void loading_begin(lua_State *L, Context *context, int name) {
  standard_begin_load(L, context);
  prelude_begin_load(L, context, name);
  baseline_note_altered(L, context);
  if (context->arriving) context->arriving->loader = L;
}

/* What `init` loads is its own. */
void loading_end(lua_State *L, Context *context) {
  if (context->arriving) context->arriving->loader = NULL;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  modules_index(L, context);
  if (!context->is_setting_up) standard_end_load(L, context);
  baseline_accept_additions(L, context);
  prelude_end_load(L, context);
  baseline_end_load(L, context);
  overlay_end_load(L, context);
}

void loading_end_if_failed(lua_State *L, Context *context, const lua_State *coroutine) {
  if (context->arriving && context->arriving->loader == coroutine &&
      (coroutine != L || !modules_task_is_loading(L, context)))
    loading_end(L, context);
}
