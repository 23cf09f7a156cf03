/*
 * Modules, and the functions and classes directly in them, cross by name. A name is the module's,
 * and for a member then a zero byte and the field. TABLE_KNOWN leads from a value to its name.
 */
#ifndef TRANSFER_NAMES_H
#define TRANSFER_NAMES_H

#include "transfer/context.h"

/* Whether package.loaded is as it was when the names were last gathered. Never raises. */
bool names_are_fresh(lua_State *L, const Context *context);
void names_gather(lua_State *L, Context *context);

/* Pushes this state's value of that name, which ends in a zero byte; or raises "transfer". */
void names_resolve(lua_State *L, Context *context, const char *name, size_t length);

static inline unsigned names_filter_bit(const void *table) {
  return (unsigned)((uintptr_t)table * 0x9E3779B97F4A7C15U >> (64 - 10));
}

/* False for almost every table that has no name, at less cost than looking it up. */
static inline bool names_may_have_table(const Context *context, const void *table) {
  unsigned bit = names_filter_bit(table);
  return context->named_tables[bit / 64] >> bit % 64 & 1;
}

#endif
