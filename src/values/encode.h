/*
 * Lua values into a message; encoder.c has these entry points. The encoder's own files call
 * encode_message, encode_boxed and encode_or_excuse too, and that recursion is inherent: a class's
 * definition, a codec's output and a supplier are each a message within a message.
 */
#ifndef VALUES_ENCODE_H
#define VALUES_ENCODE_H

#include "values/format.h"
#include "values/transfer.h"

/* Whether the changes (place.h) that the values reach go along, and for how long (overlay.h). */
typedef enum { CHANGES_STAY, CHANGES_FOLLOW, CHANGES_LAST } Changes;

typedef struct {
  uint64_t digest;   /* with Base.may_change: the value's digest_contents */
  bool lacks_origin; /* the value has crossed as a copy that cannot come home; see classes.h */
} BaseSlot;

/*
 * What a sender keeps of a message that later messages extend (format.h). The sender must also keep
 * the table of the message's slots, so that no other value takes one of those addresses.
 */
typedef struct {
  /* The caller sets these two beforehand. */
  bool may_change; /* the values may have changed by the time that a later message mentions them */
  bool is_whole;   /* the base has all the values that later messages will have */

  bool lacks_entries; /* a weak table's entries were left out, which a later value may keep alive */
  Map seen;           /* the encoder's */
  uint32_t slot_count;
  BaseSlot *slots;
} Base;

INTERNAL void base_free(Base *base);

/* The errors, as integers, with which an encoder declines values that can cross in another way. */
enum {
  DECLINED_FOR_SIZE, /* see Roots.most_bytes */
  DECLINED_FOR_BASE  /* the values would arrive wrongly apart from their base's values */
};

/* What the values are called in the path of a "transfer" error, and how they are to cross. */
typedef struct Roots {
  const char *noun;          /* "argument" gives "argument #1" */
  const char *const *names;  /* if set, a name for each value; with a noun, for each called value */
  const void *defined;       /* a registration, in whose definition classes go whole, or NULL */
  const void *holder;        /* the object that will hold the message, and outlive it; or NULL */
  const Future *promised;    /* a promise's future that will hold the message, or NULL */
  const struct Roots *outer; /* of the message that needs the definition or supplier */
  const Pool *pool;          /* whose workers will receive the values, if that is known */
  Object *attachment;        /* for the message to retain, or NULL */
  const Base *base;          /* that the message extends, or NULL */
  Base *new_base;            /* if set, the message is to be a base, and its slots are pushed */
  size_t most_bytes;         /* if set, the encoder declines soon after passing this size */
  uint64_t comparison; /* if set, messages with the same number compare each module only once */
  Changes changes;
  int called;          /* how many of the first values are functions that the receiver will call */
  bool after_function; /* the first value is the task's function, and has no number */
  bool takes_search;   /* the receiver is to find modules as this state does (search.h) */
  bool has_module_spares; /* the values may be what makes a module, so modules have spares too */
  bool has_boxes;         /* the values hold boxed messages, which cross as handles */
  bool is_kept_for_loads; /* see prelude.h; whatever must be released in time is refused */
  bool is_explained;      /* see explain_push */
  bool is_uncharged; /* the message counts against no account; the code of a codec still does */
} Roots;

INTERNAL const Roots TASK_ROOTS, RESULT_ROOTS;

typedef enum {
  NODE_LEAF,
  NODE_SPECIAL_KEY, /* a string that starts with two underscores */
  NODE_NAMED,       /* the receiver's own, with no spare in this message */
  NODE_CANDIDATE,   /* the receiver's own, or else a spare that is yet to be written */
  NODE_DEFERRED,    /* only spares reach the value, whose part is yet to be written */
  NODE_TABLE,
  NODE_FUNCTION,
  NODE_PARTIAL,   /* a table of which only some entries cross; see encode_walk.c */
  NODE_PROJECTION /* stands for the __index function of such a table */
} NodeKind;

#define NO_PARENT UINT32_MAX

/* What the encoder knows of a value that has a slot. */
typedef struct {
  const void *address; /* its key in `seen` */
  uint32_t position;   /* where a table's sizes go, or which object is a function's code */
  uint32_t parent;     /* the slot that first mentioned the value */
  unsigned char kind;
  bool is_class;     /* the value is a class, or reached by a class; see classes.h */
  bool is_candidate; /* the kind is, or was, NODE_CANDIDATE */
  bool is_registry;  /* a module's weak table, which gets entries; see encode_walk.c */
} Node;

/* The tables that an encoder makes on demand. */
typedef enum {
  WORK_WEAK_TABLES = 1,
  WORK_MERGED_TABLES,
  WORK_VERDICTS,
  WORK_REGISTRIES,
  WORK_PROJECTED,
  WORK_DOUBTS,
  WORK_PARTS, /* a list of each spare part's key, offset and object */
  WORK_SIZES,
  WORK_NAMES,
  WORK_REFUSALS,
  WORK_PENDING,   /* see encode_changes.c */
  WORK_SUPPLIED,  /* a name -> what the metatable of the globals has given for that name */
  WORK_FALLBACKS, /* the set of the names for which an environment falls back on the globals */
  WORK_CHANGES    /* a list of the changes that have been written */
} Work;

/* Lives on the caller's stack, uninitialised. Only the encoder's own files look inside. */
typedef struct {
  lua_State *L;
  Context *context;
  const Roots *roots;
  int first, count;
  bool is_protected, names_are_current, has_slot_room, gave_up;
  bool must_restart; /* a decision has come too late for this pass */
  bool may_require;  /* the receiver may have to load a module */
  /* Each of these flags calls for one more step after the records. */
  bool has_classes, has_candidates, has_partials, has_weak_tables, has_returning, has_doubts;

  bool is_at_called_root;         /* the root that is being written is among Roots.called */
  bool is_in_spares, is_defining; /* `is_defining`: at the first value of a part */
  unsigned char header, harmless_weakness; /* the weakness is that of harmless_metatable */
  unsigned char *bytes, *at, *end;
  Object **objects;
  size_t object_count, object_capacity, weight;
  Slots slots;
  Node *nodes;
  size_t node_capacity;
  uint32_t parent, kept_keys, first_spare_slot, named_count, refusals;
  /* See encode_changes.c. */
  uint32_t function; /* the slot whose upvalues are being written */
  uint32_t found_changes, sent_changes;
  unsigned reached, unchanged; /* each has a bit for a Standard table */
  uint64_t comparison;
  int verdicts; /* see encoder_push_verdicts */
  const void *harmless_metatable, *bare_function;
  Map seen;
  Map decisions;       /* the set of a table's address plus a Decision; outlasts a restart */
  uint32_t shape_size; /* the places beyond this are yet to be set */
  const void *shape[SHAPE_KEYS]; /* NULL for a key that starts with two underscores */
  Object *few_objects[8];
  Node few_nodes[STACK_SLOTS];
  unsigned char few_bytes[256];
} Encoder;

/*
 * Encodes `count` values from the absolute index `first`, or raises and holds nothing. The caller
 * must pass the draft on and then call encoder_free, with no Lua call that can raise in between.
 * Pushes nothing, unless Roots.is_explained or Roots.new_base says so.
 */
INTERNAL Draft encode(Encoder *encoder, lua_State *L, Context *context, int first, int count,
                      const Roots *roots);
INTERNAL void encoder_free(Encoder *encoder);

/* Like `encode`, but returns the status of an error, with the error on top, instead of raising. */
INTERNAL int encode_try(Encoder *encoder, lua_State *L, Context *context, int first, int count,
                        const Roots *roots, Draft *draft);

/* Like `encode`, but returns a boxed message. */
INTERNAL Message *encode_message(lua_State *L, Context *context, int first, int count,
                                 const Roots *roots);

/* Like encode_message, and pushes an opaque handle that owns the box. */
INTERNAL BoxedMessage *encode_boxed(lua_State *L, Context *context, int first, int count,
                                    const Roots *roots);

/*
 * Replaces the top `count` values with encode_boxed's handle. If the values cannot cross, the box
 * holds nil and the reason instead, for a receiver to raise if the values turn out to be needed.
 */
INTERNAL BoxedMessage *encode_or_excuse(lua_State *L, Context *context, int count,
                                        const Roots *roots);

/* A message of one string, made without Lua. NULL when out of memory. */
INTERNAL Message *encode_text(const char *text);

/* Fills in a draft that decodes as a list of the futures' first results. Retains the futures. */
INTERNAL Draft encode_first_results(const FutureList *futures);

/*
 * Pushes a report on a task's function and arguments, which start at the index and end at the top.
 * The report has `bytes`, and five lists: `parts`, of { path, bytes, value } with the largest
 * first; `named`, of { path, name }; `refused` and `staying`, of { path, reason }; and `settings`,
 * of { path, value }. Spares are not counted.
 */
INTERNAL void explain_push(lua_State *L, Context *context, int first);

#endif
