/* Says where a value is in a message. A path is searched for only for an error or a report. */
#ifndef TRANSFER_PATH_H
#define TRANSFER_PATH_H

#include "transfer/encode.h"

/* A graph of Lua values, whose numbered nodes each know the node that first mentioned them. */
typedef struct {
  const void *graph;
  uint32_t (*parent_of)(const void *graph, uint32_t node); /* NO_PARENT for a root */
  void (*push)(const void *graph, uint32_t node);
} Ancestry;

/* Replaces the value on top, which `parent` holds, with its root, and pushes the steps from there.
 */
INTERNAL void path_push_steps(lua_State *L, const Ancestry *ancestry, uint32_t parent);

/* Replaces the value on top, which the slot `parent` holds, with the value's path. */
INTERNAL void encoder_push_path(const Encoder *encoder, uint32_t parent);

#endif
