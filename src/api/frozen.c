/* Reading frozen tables from C. */
#include "api/api.h"
#include "binding/binding.h"
#include "context/proxy.h"

static const FrozenTable *table_of(const executors_frozen *frozen) {
  return (const FrozenTable *)frozen;
}

executors_frozen *executors_frozen_retain(executors_frozen *frozen) {
  if (frozen) object_retain(table_of(frozen)->snapshot);
  return frozen;
}

void executors_frozen_release(executors_frozen *frozen) {
  if (frozen) object_release(table_of(frozen)->snapshot);
}

executors_frozen *executors_to_frozen(lua_State *L, int index) {
  const Context *context = lua_checkstack(L, 1) ? context_find(L) : NULL;
  if (!context || handle_kind(L, context, index) != KIND_FROZEN) return NULL;
  return executors_frozen_retain((executors_frozen *)proxy_peek(L, index));
}

static int push_frozen(lua_State *L) {
  proxy_push(L, module_context(L), lua_touserdata(L, 1));
  return 1;
}

executors_status executors_push_frozen(lua_State *L, executors_frozen *frozen) {
  if (!frozen && !api_refuse_handle(NULL)) return EXECUTORS_INVALID;
  return api_call(L, push_frozen, frozen, 0, EXECUTORS_INVALID);
}

static executors_value public_value(FrozenValue value) {
  executors_value result = {.type = (executors_type)value.type};
  if (value.type == FROZEN_BOOLEAN || value.type == FROZEN_INTEGER)
    result.integer = value.as.integer;
  if (value.type == FROZEN_INTEGER) result.number = (double)value.as.integer;
  if (value.type == FROZEN_FLOAT) result.number = value.as.number;
  if (value.type == FROZEN_TABLE) result.table = (executors_frozen *)value.as.table;
  if (value.type == FROZEN_STRING) {
    result.string = value.as.string->bytes;
    result.length = value.as.string->size;
  }
  return result;
}

static FrozenValue number_key(double number) {
  bool is_integer = number >= -0x1p63 && number < 0x1p63 && (double)(int64_t)number == number;
  return is_integer ? (FrozenValue){{(int64_t)number}, FROZEN_INTEGER}
                    : (FrozenValue){{.number = number}, FROZEN_FLOAT};
}

static FrozenValue private_key(executors_value key, const FrozenString *string) {
  switch (key.type) {
  case EXECUTORS_BOOLEAN: return (FrozenValue){{key.integer != 0}, FROZEN_BOOLEAN};
  case EXECUTORS_INTEGER: return (FrozenValue){{key.integer}, FROZEN_INTEGER};
  case EXECUTORS_FLOAT: return number_key(key.number);
  case EXECUTORS_STRING: return (FrozenValue){{.string = string}, FROZEN_STRING};
  case EXECUTORS_TABLE: return frozen_table_value(table_of(key.table));
  default: return (FrozenValue){{0}, FROZEN_NIL};
  }
}

executors_value executors_frozen_get(executors_frozen *frozen, executors_value key) {
  if (!frozen || (key.type == EXECUTORS_STRING && !key.string))
    return (executors_value){.type = EXECUTORS_NIL};
  const FrozenTable *table = table_of(frozen);
  FrozenString string = {key.length, key.string};
  return public_value(frozen_value_at(table, frozen_find(table, private_key(key, &string))));
}

executors_value executors_frozen_field(executors_frozen *frozen, const char *name) {
  return executors_frozen_get(frozen, (executors_value){EXECUTORS_STRING, .string = name,
                                                        .length = name ? strlen(name) : 0});
}

executors_value executors_frozen_at(executors_frozen *frozen, int64_t index) {
  return executors_frozen_get(frozen, (executors_value){EXECUTORS_INTEGER, .integer = index});
}

int64_t executors_frozen_length(executors_frozen *frozen) {
  return frozen ? table_of(frozen)->length : 0;
}

int executors_frozen_next(executors_frozen *frozen, size_t *cursor, executors_value *key,
                          executors_value *value) {
  FrozenEntry entry;
  if (!frozen || !cursor || !frozen_next(table_of(frozen), cursor, &entry)) return 0;
  if (key) *key = public_value(entry.key);
  if (value) *value = public_value(entry.value);
  return 1;
}
