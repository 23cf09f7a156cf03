/*
 * Registered metatables. A message names the class and refers to its definition: a message of its
 * own, made when the class is first sent, that only a state which lacks the class decodes.
 */
#ifndef TRANSFER_CLASS_H
#define TRANSFER_CLASS_H

#include "context/context.h"

/* The fields of a registration. */
enum {
  CLASS_NAME = 1,
  CLASS_METATABLE,
  CLASS_ENCODE,
  CLASS_DECODE,
  CLASS_FOREIGN,          /* a ForeignType */
  CLASS_DEFINITION,       /* boxed: the metatable */
  CLASS_CODEC_DEFINITION, /* boxed: the two functions */
  CLASS_REACH,            /* see reach_survey_class */
  CLASS_FIELDS = CLASS_REACH
};

/* How a C host's userdata crosses. With no `pack`, its bytes are copied. */
typedef struct {
  void *(*pack)(lua_State *L, int index);
  void (*unpack)(lua_State *L, void *packed);
  void (*release)(void *packed);
} ForeignType;

/* A host's userdata on its way. */
typedef struct {
  Object object;
  ForeignType type;
  void *packed;
  Blob *bytes;
} Foreign;

/* Replaces a name, and a metatable or nil above the name, with a new registration. */
INTERNAL void class_register(lua_State *L, Context *context);

/*
 * After a class has changed, since the definitions of other classes may hold copies of the class.
 * The registrations that have a definition are the keys of TABLE_DEFINITIONS.
 */
INTERNAL void class_forget_definitions(lua_State *L, Context *context);

/* Pushes a field of the named class's registration and returns true, or pushes nothing. */
INTERNAL bool class_push_field(lua_State *L, const Context *context, const char *name, int field);

/* Pushes this state's metatable for the named class and returns true, or pushes nothing. */
INTERNAL bool class_push_own(lua_State *L, const Context *context, const char *name);

/* Replaces the name or metatable on top with its registration, or with nil and returns false. */
INTERNAL bool class_find(lua_State *L, const Context *context);

/* Whether the metatable on top is registered. */
static inline bool class_is_registered(lua_State *L, const Context *context) {
  bool found = context_get(L, context, TABLE_CLASSES, -1) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

#endif
