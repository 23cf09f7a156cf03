#include "transfer/chunk.h"

#include "transfer/factory.h"

#include <string.h>

enum { LAYOUT_UNTRIED, LAYOUT_KNOWN, LAYOUT_UNKNOWN };

/* Atomic: whether the word at PROTOTYPE_OFFSET in a Lua closure has been seen to be its prototype.
 */
static atomic_bool knows_prototypes;
#define PROTOTYPE_OFFSET (3 * sizeof(void *))

static atomic_int chunk_layout = IS_UNKNOWN_LUA ? LAYOUT_UNKNOWN : LAYOUT_UNTRIED;

#define FOUR_TIMES(text) text text text text
#define LONG_KEY "a key that is too long to be a short string"

/* It has each kind of constant, of line and of use, and the instructions that the scan passes. */
static const char SAMPLE[] = "local a, b return function(p)"
                             "  p(a.read) a.write = 0.5 b = 100000000"
                             "  p(b) p(#b) p(b[1]) p(b[p + 1 < 2 and p or -p])"
                             "  a['" LONG_KEY "'] = p" FOUR_TIMES(FOUR_TIMES(
                                 FOUR_TIMES("\n\n\n"))) "  return function() return a.read, p end "
                                                        "end";
static const char SAMPLE_USES[] = "1r:read 1r:read 1w:write 2a: 2o: 2r: 2r: 2o: 1w:" LONG_KEY " ";

typedef struct {
  char bytes[2048];
  size_t size;
} SampleText;

static int add_to_sample(lua_State *L, const void *bytes, size_t size, void *argument) {
  SampleText *text = argument;
  (void)L;
  if (size > sizeof text->bytes - text->size) return 1;
  if (size) memcpy(text->bytes + text->size, bytes, size);
  text->size += size;
  return 0;
}

static void describe_use(void *text, const UpvalueUse *use) {
  if (!use->upvalue) return;
  const char opening[] = {(char)('0' + use->upvalue), "rwao"[use->kind], ':'};
  add_to_sample(NULL, opening, sizeof opening, text);
  if (use->key.bytes) add_to_sample(NULL, use->key.bytes, use->key.length, text);
  add_to_sample(NULL, " ", 1, text);
}

static bool reads_sample(lua_State *L) {
  SampleText dump = {.size = 0}, uses = {.size = 0};
  return lua_dump(L, add_to_sample, &dump, false) == 0 &&
         chunk_scan_uses(L, dump.bytes, dump.size, describe_use, &uses) &&
         uses.size == strlen(SAMPLE_USES) && memcmp(uses.bytes, SAMPLE_USES, uses.size) == 0 &&
         factory_matches(dump.bytes, dump.size);
}

static const void *prototype_word(lua_State *L, int index) {
  const void *word;
  memcpy((void *)&word, (const char *)lua_topointer(L, index) + PROTOTYPE_OFFSET, sizeof word);
  return word;
}

/*
 * Two closures of each of two functions, which share one upvalue and differ in the other. The word
 * that is tried lies within any such closure. It must be alike in each pair, and in no other way.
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

const void *chunk_prototype_of(lua_State *L, int index) {
  return knows_prototypes ? prototype_word(L, index) : NULL;
}

void chunk_probe(lua_State *L) {
  if (chunk_layout != LAYOUT_UNTRIED) return;
  if (luaL_loadbufferx(L, SAMPLE, strlen(SAMPLE), "=sample", "t") != LUA_OK) lua_error(L);
  lua_call(L, 0, 1);
  bool is_known = reads_sample(L);
  knows_prototypes = is_known && finds_prototypes(L);
  chunk_layout = is_known ? LAYOUT_KNOWN : LAYOUT_UNKNOWN;
  lua_pop(L, 1);
}

void chunk_visit_uses(lua_State *L, const char *code, size_t size, UseVisitor visit,
                      void *argument) {
  if (chunk_layout == LAYOUT_KNOWN) {
    bool is_read = chunk_scan_uses(L, code, size - 1, visit, argument);
    ASSERT(is_read);
    return;
  }
  for (int upvalue = 1; upvalue <= (unsigned char)code[size - 1]; upvalue++)
    visit(argument, &(UpvalueUse){.upvalue = upvalue, .kind = USE_READ});
  visit(argument, &(UpvalueUse){.kind = USE_METHOD});
}

bool chunk_is_readable(void) { return chunk_layout == LAYOUT_KNOWN; }

/* Its upvalue is the dump. */
static int load_again(lua_State *L) {
  size_t size;
  const char *dump = lua_tolstring(L, lua_upvalueindex(1), &size);
  return luaL_loadbufferx(L, dump, size, "=factory", "b") == LUA_OK ? 1 : lua_error(L);
}

void chunk_push_factory(lua_State *L, Context *context, Blob *code) {
  if (chunk_layout == LAYOUT_KNOWN) {
    factory_push(L, context, code);
  } else {
    lua_pushlstring(L, code->bytes, code->size - 1);
    lua_pushcclosure(L, load_again, 1);
  }
}
