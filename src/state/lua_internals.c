#include "state/lua_internals.h"

#include "base/map.h"
#include "platform/memory.h"

#include <stdatomic.h>
#include <string.h>

/* ---- Coroutines and stack frames ---- */

/* Every Lua 5 has at least this much in a coroutine, and in a stack frame. */
#define COROUTINE_BYTES 16
#define FRAME_WORDS 4

typedef struct {
  unsigned char in_hook[COROUTINE_BYTES];
  Layout layout;
} Experiment;

static void *word_at(const void *base, ptrdiff_t offset) {
  void *word;
  memcpy(&word, (const char *)base + offset, sizeof word);
  return word;
}

static void copy_coroutine(lua_State *L, lua_Debug *call) {
  if (!lua_getlocal(L, call, 1)) return;
  memcpy(((Experiment *)lua_touserdata(L, -1))->in_hook, L, COROUTINE_BYTES);
  lua_pop(L, 1);
}

/* The flag is the only byte that is 0 inside a hook and 1 outside. */
static size_t find_allow_hooks(const lua_State *L, const unsigned char *in_hook) {
  size_t found = 0, count = 0;
  for (size_t i = 1; i < COROUTINE_BYTES; i++) {
    if (in_hook[i] != 0 || ((const unsigned char *)L)[i] != 1) continue;
    found = i;
    count++;
  }
  return count == 1 ? found : 0;
}

static size_t find_outer_frame(lua_State *L) {
  lua_Debug inner, outer;
  if (!lua_getstack(L, 0, &inner) || !lua_getstack(L, 1, &outer)) return 0;
  for (size_t offset = sizeof(void *); offset < FRAME_WORDS * sizeof(void *);
       offset += sizeof(void *))
    if (word_at(inner.i_ci, (ptrdiff_t)offset) == outer.i_ci) return offset;
  return 0;
}

static int run_experiment(lua_State *L) {
  Experiment *experiment = lua_touserdata(L, 1);
  lua_sethook(L, NULL, 0, 0);
  experiment->layout = (Layout){find_allow_hooks(L, experiment->in_hook), find_outer_frame(L)};
  return 0;
}

Layout layout_probe(lua_State *L) {
  Experiment experiment;
  memset(&experiment, 0xff, sizeof experiment);
  lua_pushcfunction(L, run_experiment);
  lua_pushlightuserdata(L, &experiment);
  lua_sethook(L, copy_coroutine, LUA_MASKCALL, 0);
  lua_call(L, 1, 0);
  return experiment.layout;
}

/* The outermost frame, which has no caller, is no level. */
bool layout_step_outwards(const Layout *layout, lua_State *L, lua_Debug *frame, int level) {
  if (!layout->outer_frame) return lua_getstack(L, level, frame);
  frame->i_ci = word_at(frame->i_ci, (ptrdiff_t)layout->outer_frame);
  return word_at(frame->i_ci, (ptrdiff_t)layout->outer_frame) != NULL;
}

/* ---- Tables ---- */

/* The start of a table, and an entry of its hash part, in Lua 5.4 and 5.5 on 64-bit systems. */
typedef struct {
  void *next;
  unsigned char type, marked, flags, log_of_size;
  unsigned list_size;
  const void *list;
  const unsigned char *entries;
} TableHead;

typedef struct {
  uint64_t value;
  unsigned char value_tag, key_tag;
  int next;
  uint64_t key;
} TableEntry;

static atomic_bool knows_tables;

/* A boolean is only its tag. */
static uint64_t bits_of_tagged(uint64_t bits, unsigned tag) {
  return ((tag & 0xf) == LUA_TBOOLEAN ? 0 : bits) + tag * 0x9E3779B97F4A7C15U;
}

static uint64_t digest_entry(uint64_t key, uint64_t value) {
  return digest_mix(key * 0xD6E8FEB86659FD93U, value);
}

static bool read_entries(lua_State *L, int table, size_t most, uint64_t *digest) {
  TableHead head;
  memcpy(&head, lua_topointer(L, table), sizeof head);
  size_t size = (size_t)1 << (head.log_of_size & 31);
  if (head.list || size > most) return false;
  for (size_t i = 0; i < size; i++) {
    TableEntry entry;
    memcpy(&entry, head.entries + i * sizeof entry, sizeof entry);
    if ((entry.value_tag & 0xf) == LUA_TNIL) continue;
    *digest += digest_entry(bits_of_tagged(entry.key, entry.key_tag),
                            bits_of_tagged(entry.value, entry.value_tag));
  }
  return true;
}

bool layout_digest_entries(lua_State *L, int table, size_t most, uint64_t *digest) {
  return knows_tables && read_entries(L, table, most, digest);
}

void layout_prefetch_entries(const void *table) {
  TableHead head;
  if (!knows_tables) return;
  memcpy(&head, table, sizeof head);
  PREFETCH(head.list);
  PREFETCH(head.entries);
  PREFETCH(head.entries + 2 * sizeof(TableEntry));
}

const void *layout_prefetch_next(const void *table, size_t *place) {
  TableHead head;
  TableEntry entry = {0};
  if (!knows_tables) return NULL;
  memcpy(&head, table, sizeof head);
  while ((entry.value_tag & 0xf) == LUA_TNIL && *place < (size_t)1 << (head.log_of_size & 31))
    memcpy(&entry, head.entries + (*place)++ * sizeof entry, sizeof entry);
  const void *value = word_at(&entry.value, 0);
  PREFETCH(word_at(&entry.key, 0));
  if ((entry.value_tag & 0xf) >= LUA_TSTRING) PREFETCH(value);
  return (entry.value_tag & 0xf) == LUA_TTABLE ? value : NULL;
}

/* Pushes a table with that room, and returns its head. */
static TableHead push_sample_table(lua_State *L, int list_size, int hash_size) {
  TableHead head;
  lua_createtable(L, list_size, hash_size);
  memcpy(&head, lua_topointer(L, -1), sizeof head);
  return head;
}

/* No pointer of a head is followed until two samples have shown where the pointers are. */
void layout_probe_tables(lua_State *L) {
  enum { LOG_OF_SIZE = 3, SIZE = 1 << LOG_OF_SIZE };
  static const char KEYS[SIZE] = {0};
  if (knows_tables || sizeof(void *) != sizeof(uint64_t) || IS_UNKNOWN_LUA) return;
  TableHead list = push_sample_table(L, SIZE, 0), empty = push_sample_table(L, 0, 0);
  TableHead hash = push_sample_table(L, 0, SIZE);
  uint64_t expected = 0, found = 0;
  for (int i = 0; i < SIZE - 1; i++) {
    i ? lua_pushinteger(L, i) : lua_pushboolean(L, false);
    lua_rawsetp(L, -2, &KEYS[i]);
    expected += digest_entry(bits_of_tagged((uintptr_t)&KEYS[i], LUA_TLIGHTUSERDATA),
                             bits_of_tagged((uint64_t)i, i ? LUA_TNUMBER : LUA_TBOOLEAN));
  }
  knows_tables = list.list && list.list_size == SIZE && !hash.list &&
                 list.entries == empty.entries && hash.entries != empty.entries &&
                 hash.log_of_size == LOG_OF_SIZE && read_entries(L, -1, SIZE, &found) &&
                 found == expected;
  lua_pop(L, 3);
}

/* ---- What all coroutines of a state have in common ---- */

/* A state's first block holds its main thread, and all that its coroutines have in common. */
typedef struct {
  char *start;
  size_t size;
} FirstBlock;

static void *note_first_block(void *argument, void *block, size_t old_size, size_t size) {
  FirstBlock *first = argument;
  block = memory_resize_for_lua(NULL, block, old_size, size);
  if (!first->start && block) *first = (FirstBlock){memset(block, 0, size), size};
  return block;
}

static void ignore_warning(void *unused, const char *text, int is_continued) {
  (void)unused, (void)text, (void)is_continued;
}

static lua_WarnFunction warn_function_at(const void *base, ptrdiff_t offset) {
  lua_WarnFunction function;
  memcpy(&function, (const char *)base + offset, sizeof function);
  return function;
}

/* Where the warning function is, from the main thread; or 0. */
static ptrdiff_t find_warn_function(void) {
  FirstBlock first = {0};
  lua_State *L = compat_new_state(note_first_block, &first);
  if (!L) return 0;
  lua_setwarnf(L, ignore_warning, NULL);
  ptrdiff_t found = 0;
  for (size_t i = 0; i + sizeof(lua_WarnFunction) <= first.size; i += sizeof(lua_WarnFunction))
    if (warn_function_at(first.start, (ptrdiff_t)i) == ignore_warning)
      found = first.start + i - (char *)L;
  lua_close(L);
  return found;
}

/*
 * Lua's auxiliary library has one warning function for on, and another for off. They are called
 * directly, since through lua_warning they would take a host's lua_lock twice.
 */
static lua_WarnFunction find_function_for_on(ptrdiff_t offset) {
  lua_State *L = luaL_newstate();
  if (!L) return NULL;
  warn_function_at(L, offset)(L, "@off", false);
  lua_WarnFunction off = warn_function_at(L, offset);
  off(L, "@on", false);
  lua_WarnFunction on = warn_function_at(L, offset);
  lua_close(L);
  return on == off ? NULL : on;
}

bool layout_shows_warnings(const lua_State *main_thread) {
  /* Atomic. Threads that race to find them store the same values, the offset first. */
  static _Atomic ptrdiff_t offset;
  static _Atomic(lua_WarnFunction) for_on;
  if (!for_on) {
    ptrdiff_t found = find_warn_function();
    lua_WarnFunction function = found ? find_function_for_on(found) : NULL;
    if (!function) return false;
    offset = found;
    for_on = function;
  }
  return warn_function_at(main_thread, offset) == for_on;
}

static unsigned seed_at(const void *base, ptrdiff_t offset) {
  unsigned seed;
  memcpy(&seed, (const char *)base + offset, sizeof seed);
  return seed;
}

/* Where the seed is, from the main thread; or 0. */
static ptrdiff_t find_seed(void) {
  enum { SAMPLE = 0x5EED1234 };
  FirstBlock first = {0};
  lua_State *L = compat_new_seeded_state(note_first_block, &first, SAMPLE);
  ptrdiff_t found = 0;
  for (size_t i = 0; L && i + sizeof(unsigned) <= first.size; i += sizeof(unsigned))
    if (seed_at(first.start, (ptrdiff_t)i) == SAMPLE) found = first.start + i - (char *)L;
  if (L) lua_close(L);
  return found;
}

unsigned layout_seed_of(const lua_State *main_thread) {
  static _Atomic ptrdiff_t offset; /* threads that race to find it store the same value */
  if (LUA_TAKES_SEED && !offset) offset = find_seed();
  return offset ? seed_at(main_thread, offset) : compat_make_seed();
}

/* ---- Closures ---- */

/* Atomic: whether the word at PROTOTYPE_OFFSET in a Lua closure is known to be its prototype. */
static atomic_bool knows_prototypes;
#define PROTOTYPE_OFFSET (3 * sizeof(void *))

static const void *prototype_word(lua_State *L, int index) {
  const void *word;
  memcpy((void *)&word, (const char *)lua_topointer(L, index) + PROTOTYPE_OFFSET, sizeof word);
  return word;
}

/*
 * The sample has two closures of each of two functions, which share one upvalue and differ in the
 * other. The word that is tried lies within any such closure. To be the prototype, it must be equal
 * within each pair, and differ between the pairs.
 */
static bool finds_prototypes(lua_State *L) {
  static const char PAIRS[] = "local shared local function make(own)"
                              "  return function() return shared, own end,"
                              "    function() return shared, own end "
                              "end local a, b = make() return a, b, make()";
  if (luaL_loadbufferx(L, PAIRS, strlen(PAIRS), "=sample", "t") != LUA_OK) lua_error(L);
  lua_call(L, 0, 4);
  const void *first = prototype_word(L, -4), *second = prototype_word(L, -3);
  bool is_found = first && second && first != second && first == prototype_word(L, -2) &&
                  second == prototype_word(L, -1);
  lua_pop(L, 4);
  return is_found;
}

void layout_probe_prototypes(lua_State *L) { knows_prototypes = finds_prototypes(L); }

const void *layout_prototype_of(lua_State *L, int index) {
  return knows_prototypes ? prototype_word(L, index) : NULL;
}
