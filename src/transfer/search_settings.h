/* What search.c, which copies a state's settings, shares with search_adopt.c. */
#ifndef TRANSFER_SEARCH_SETTINGS_H
#define TRANSFER_SEARCH_SETTINGS_H

#include "base/message.h"
#include "lua_compat.h"

/* In TABLE_SEARCH. */
enum {
  WATCH_LIST = 1, /* for the settings that this state has copied; see watch.h */
  PATH_HISTORY    /* see search_paths_adopt */
};

/* A searcher or a loader. If it could not be copied, the message holds nil and the reason. */
typedef struct {
  Message *function;
  Message *makers; /* of a searcher: a list of the modules to load before it is decoded */
  Blob *module;    /* of a loader; NULL for a searcher */
  int place;       /* of a searcher: how many C searchers come before it */
} Finder;

/* Immutable once it has been filled. */
typedef struct {
  Object object;
  Message *paths;
  bool has_own_searchers; /* which may have changed inside whenever a module has been loaded */
  unsigned modules_epoch;
  size_t count;
  Finder finders[];
} Search;

/* The finder from another state that the function on top stands for, or NULL. */
INTERNAL const Finder *search_proxied_finder(lua_State *L);

#endif
