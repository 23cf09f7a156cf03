#include "transfer/chunk_uses.h"

#include <string.h>

#define MOST_UPVALUES 255
#define OPERAND_CONSTANTS 256 /* those that an 8-bit operand can name */
#define JUMP_BIAS 16777215

enum {
  OP_MOVE = 0,
  OP_LOADK = 3,
  OP_GETUPVAL = 9,
  OP_SETUPVAL = 10,
  OP_GETTABUP = 11,
  OP_GETTABLE = 12,
  OP_GETI = 13,
  OP_GETFIELD = 14,
  OP_SETTABUP = 15,
  OP_SETTABLE = 16,
  OP_SETFIELD = 18,
  OP_SELF = 20,
  OP_MODK = 25,
  OP_MOD = 37,
  OP_MMBIN = 46,
  OP_MMBINK = 48,
  OP_LEN = 52,
  OP_JMP = 56,
  OP_TEST = 66,
  OP_CALL = 68,
  OP_TAILCALL = 69,
  OP_RETURN = 70,
  OP_RETURN0 = 71,
  OP_RETURN1 = 72,
  OP_EXTRAARG = LUA_HAS_COMPACT_CHUNKS ? 84 : 82
};

typedef struct {
  unsigned op, a, b, c, bx;
  bool k;
  int jump;
} Instruction;

typedef struct {
  ChunkReader reader;
  UseVisitor visit;
  void *argument;
} Scan;

/* A function that is being scanned. */
typedef struct {
  const ChunkReader *reader;
  Prototype prototype;
  size_t locals;
  /* Where the first constants lie, so that the common ones are found without a search. */
  size_t constants[OPERAND_CONSTANTS];
} ScannedCode;

static Instruction decode_instruction(uint32_t word) {
  return (Instruction){word & 0x7f, word >> 7 & 0xff, word >> 16 & 0xff,           word >> 24,
                       word >> 15,  word >> 15 & 1,   (int)(word >> 7) - JUMP_BIAS};
}

static Instruction instruction_at(const ScannedCode *code, size_t position) {
  return decode_instruction(chunk_instruction(code->reader, &code->prototype, position));
}

static ChunkString string_constant(const ScannedCode *code, size_t number) {
  if (number >= code->prototype.constant_count) return (ChunkString){0};
  size_t listed = number < OPERAND_CONSTANTS ? number : OPERAND_CONSTANTS - 1;
  size_t offset = code->constants[listed];
  for (; listed < number; listed++) chunk_constant_at(code->reader, &offset);
  return chunk_constant_at(code->reader, &offset);
}

/* These instructions' operand A is an input, or is no register, so they end no expression. */
static bool is_inside_expression(Instruction instruction, unsigned target) {
  if (instruction.op == OP_JMP || instruction.op == OP_EXTRAARG) return true;
  bool only_reads_a = (instruction.op >= OP_MMBIN && instruction.op <= OP_MMBINK) ||
                      (instruction.op > OP_JMP && instruction.op <= OP_TEST);
  if (only_reads_a) return instruction.a != target;
  return instruction.a > target && !(instruction.op == OP_MOVE && instruction.b == target);
}

/* What becomes of a value that an instruction has loaded into a register. */
typedef struct {
  enum { FATE_UNKNOWN, FATE_READ, FATE_WRITTEN, FATE_CALLED } kind;
  ChunkString string; /* the constant key, or the constant that follows the value in the call */
  size_t consumer;
} Fate;

/* The string that is loaded just above the value, if nothing changes it before the consumer. */
static ChunkString string_above(const ScannedCode *code, size_t position, size_t consumer) {
  unsigned above = instruction_at(code, position).a + 1;
  Instruction next = instruction_at(code, position + 1);
  if (next.op != OP_LOADK || next.a != above) return (ChunkString){0};
  for (size_t later = position + 2; later < consumer; later++) {
    Instruction instruction = instruction_at(code, later);
    if (instruction.a == above && instruction.op != OP_JMP) return (ChunkString){0};
  }
  return string_constant(code, next.bx);
}

/*
 * Registers are used like a stack, so the first later instruction that works at or below the
 * register is the consumer of a temporary value. A local variable may have further consumers.
 */
static Fate fate_of(const ScannedCode *code, size_t position) {
  unsigned target = instruction_at(code, position).a;
  size_t end = position + 1; /* every function ends in a return, whose operand may be higher */
  while (end < code->prototype.code_count - 1 &&
         is_inside_expression(instruction_at(code, end), target))
    end++;
  Instruction consumer = instruction_at(code, end);
  ChunkString above = string_above(code, position, end);
  Fate fate = {FATE_UNKNOWN, {0}, end};
  if (consumer.op == OP_CALL || consumer.op == OP_TAILCALL) {
    fate = (Fate){FATE_CALLED, above, end};
  } else if (consumer.a != target) {
    return fate;
  } else if (consumer.op == OP_SETFIELD) {
    fate = (Fate){FATE_WRITTEN, string_constant(code, consumer.b), end};
  } else if (consumer.op == OP_SETTABLE && consumer.b == target + 1 && above.bytes) {
    fate = (Fate){FATE_WRITTEN, above, end};
  } else if (consumer.b == target && consumer.op == OP_GETFIELD) {
    fate = (Fate){FATE_READ, string_constant(code, consumer.c), end};
  } else if (consumer.b == target && consumer.op == OP_GETTABLE) {
    fate = (Fate){FATE_READ, consumer.c == target + 1 ? above : (ChunkString){0}, end};
  } else if (consumer.b == target && (consumer.op == OP_GETI || consumer.op == OP_LEN)) {
    fate.kind = FATE_READ;
  }
  bool is_temporary =
      fate.kind != FATE_UNKNOWN && target >= chunk_active_locals(code->reader, code->locals, end);
  return is_temporary ? fate : (Fate){FATE_UNKNOWN, {0}, end};
}

static bool loads_global(const ScannedCode *code, size_t position, const char *name) {
  Instruction instruction = instruction_at(code, position);
  ChunkString key =
      instruction.op == OP_GETTABUP ? string_constant(code, instruction.c) : (ChunkString){0};
  return key.bytes && key.length == strlen(name) && memcmp(key.bytes, name, key.length) == 0;
}

/* For the value `upvalue[key]`, which the instruction at `position` has loaded. */
static void describe_entry(const ScannedCode *code, size_t position, UpvalueUse *use) {
  Fate fate = fate_of(code, position);
  bool is_called = fate.kind == FATE_CALLED;
  bool is_set_raw = is_called && loads_global(code, position - 1, "rawset");
  bool is_raw = is_set_raw || (is_called && loads_global(code, position - 1, "rawget"));
  if (is_called && !is_raw)
    use->argument = fate.string;
  else
    use->field = fate.string;
  use->indexes_value = !use->field.bytes && (fate.kind == FATE_READ || (is_raw && !is_set_raw));
  use->writes_field = fate.kind == FATE_WRITTEN || is_set_raw;
}

static void describe_upvalue(const ScannedCode *code, size_t position, UpvalueUse *use) {
  Fate fate = fate_of(code, position);
  if (fate.kind == FATE_CALLED) use->argument = fate.string;
  if (fate.kind != FATE_READ && fate.kind != FATE_WRITTEN) return;
  use->kind = fate.kind == FATE_READ ? USE_READ : USE_WRITE;
  use->key = fate.string;
  if (fate.kind == FATE_READ) describe_entry(code, fate.consumer, use);
}

/* False if the instruction uses nothing from outside. */
static bool describe_instruction(const ScannedCode *code, size_t position,
                                 const unsigned char *outer, UpvalueUse *use) {
  Instruction instruction = instruction_at(code, position);
  bool has_constant = LUA_HAS_COMPACT_CHUNKS || instruction.k;
  switch (instruction.op) {
  case OP_SELF:
    *use = (UpvalueUse){.kind = USE_METHOD};
    if (has_constant) use->key = string_constant(code, instruction.c);
    return true;
  case OP_MOD:
  case OP_MODK: *use = (UpvalueUse){.kind = USE_METAMETHOD, .key = {"__mod", 5}}; return true;
  case OP_GETI:
  case OP_GETTABLE: *use = (UpvalueUse){.kind = USE_METAMETHOD, .key = {"__index", 7}}; return true;
  case OP_SETUPVAL: *use = (UpvalueUse){outer[instruction.b], .kind = USE_ASSIGN}; break;
  case OP_SETTABUP:
    *use = (UpvalueUse){
        outer[instruction.a], USE_WRITE, .key = string_constant(code, instruction.b),
        .writes_parameter = !instruction.k && instruction.c < code->prototype.parameters};
    break;
  case OP_GETTABUP:
    *use =
        (UpvalueUse){outer[instruction.b], USE_READ, .key = string_constant(code, instruction.c)};
    if (use->upvalue) describe_entry(code, position, use);
    break;
  case OP_GETUPVAL:
    *use = (UpvalueUse){outer[instruction.b], .kind = USE_OTHER};
    if (use->upvalue) describe_upvalue(code, position, use);
    break;
  default: return false;
  }
  return use->upvalue != 0;
}

/* `outer` maps the prototype's upvalues to those of the outermost function, or to 0. */
static NOINLINE void scan_code(const Scan *scan, const Prototype *prototype, size_t locals,
                               const unsigned char *outer) {
  ScannedCode code = {&scan->reader, *prototype, locals, {0}};
  size_t offset = prototype->constants;
  for (size_t i = 0; i < prototype->constant_count && i < OPERAND_CONSTANTS; i++) {
    code.constants[i] = offset;
    chunk_constant_at(code.reader, &offset);
  }
  UpvalueUse use;
  for (size_t position = 0; position < prototype->code_count; position++)
    if (describe_instruction(&code, position, outer, &use)) scan->visit(scan->argument, &use);
}

/* The recursion is as deep as functions nest, which Lua's parser limits to 200. */
static void scan_function(Scan *scan, const unsigned char *enclosing) {
  ChunkReader *reader = &scan->reader;
  Prototype prototype = chunk_read_prototype(reader);
  unsigned char outer[MOST_UPVALUES + 1] = {0};
  for (size_t i = 0; i < prototype.upvalue_count && i < MOST_UPVALUES; i++) {
    const unsigned char *descriptor = reader->dump + prototype.upvalues + 3 * i;
    bool is_enclosing_local = descriptor[0];
    if (!enclosing)
      outer[i] = (unsigned char)(i + 1);
    else if (!is_enclosing_local)
      outer[i] = enclosing[descriptor[1]];
  }
  for (size_t nested = chunk_read_count(reader); nested > 0 && !reader->has_failed; nested--)
    scan_function(scan, outer);
  scan_code(scan, &prototype, chunk_skip_trailer(reader), outer);
}

/* Pushes the room that the reader needs for its strings. */
static ChunkReader push_reader(lua_State *L, const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  size_t room = chunk_strings_bytes(&reader);
  room ? (void)(reader.strings = lua_newuserdatauv(L, room, 0)) : lua_pushnil(L);
  return reader;
}

bool chunk_scan_uses(lua_State *L, const char *dump, size_t size, UseVisitor visit,
                     void *argument) {
  Scan scan = {push_reader(L, dump, size), visit, argument};
  scan_function(&scan, NULL);
  lua_pop(L, 1);
  return !scan.reader.has_failed && scan.reader.at == size;
}

/* Lua ends each function with an empty return, which is dead if it follows another return. */
static unsigned traits_of_code(const ChunkReader *reader, const Prototype *prototype) {
  unsigned traits = 0;
  bool has_returned = false;
  for (size_t position = 0; position < prototype->code_count; position++) {
    Instruction instruction = decode_instruction(chunk_instruction(reader, prototype, position));
    unsigned op = instruction.op;
    size_t last = prototype->code_count - 1;
    bool is_empty = op == OP_RETURN0 || (op == OP_RETURN && instruction.b == 1);
    if ((is_empty && !(has_returned && position == last)) ||
        (op == OP_JMP && position + 1 + (size_t)instruction.jump == last))
      traits |= TRAIT_RETURNS_NOTHING;
    if (op == OP_TAILCALL) traits |= TRAIT_CALLS_TAIL;
    if (op == OP_SETUPVAL) traits |= TRAIT_ASSIGNS;
    if (op >= OP_SETTABUP && op <= OP_SETFIELD) traits |= TRAIT_STORES;
    has_returned = op >= OP_RETURN && op <= OP_RETURN1;
  }
  return traits;
}

static unsigned traits_of_function(ChunkReader *reader) {
  Prototype prototype = chunk_read_prototype(reader);
  unsigned traits = traits_of_code(reader, &prototype);
  for (size_t nested = chunk_read_count(reader); nested > 0 && !reader->has_failed; nested--)
    traits |= traits_of_function(reader) & (TRAIT_ASSIGNS | TRAIT_STORES);
  chunk_skip_trailer(reader);
  return traits;
}

unsigned chunk_scan_traits(const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  return traits_of_function(&reader);
}

static void add_parts(lua_State *L, const ChunkReader *reader, const Prototype *prototype) {
  lua_createtable(L, (int)prototype->code_count, 0);
  for (size_t i = 0; i < prototype->code_count; i++) {
    lua_pushinteger(L, chunk_instruction(reader, prototype, i));
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_setfield(L, -2, "code");
  lua_newtable(L);
  for (size_t i = 0, offset = prototype->constants; i < prototype->constant_count; i++) {
    ChunkString string = chunk_constant_at(reader, &offset);
    if (!string.bytes) continue;
    lua_pushlstring(L, string.bytes, string.length);
    lua_rawseti(L, -2, (lua_Integer)i);
  }
  lua_setfield(L, -2, "strings");
  lua_newtable(L);
  for (size_t i = 0; i < prototype->upvalue_count; i++) {
    const unsigned char *descriptor = reader->dump + prototype->upvalues + 3 * i;
    lua_pushinteger(L, descriptor[0] ? descriptor[1] : ~(lua_Integer)descriptor[1]);
    lua_rawseti(L, -2, (lua_Integer)i);
  }
  lua_setfield(L, -2, "upvalues");
}

static void push_function_parts(lua_State *L, ChunkReader *reader) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Prototype prototype = chunk_read_prototype(reader);
  lua_createtable(L, 0, 6);
  lua_pushinteger(L, prototype.parameters);
  lua_setfield(L, -2, "parameters");
  lua_pushinteger(L, prototype.registers);
  lua_setfield(L, -2, "registers");
  add_parts(L, reader, &prototype);
  lua_newtable(L);
  for (size_t i = 0, count = chunk_read_count(reader); i < count; i++) {
    push_function_parts(L, reader);
    lua_rawseti(L, -2, (lua_Integer)i);
  }
  lua_setfield(L, -2, "nested");
  chunk_skip_trailer(reader);
}

void chunk_push_prototype(lua_State *L, const char *dump, size_t size) {
  ChunkReader reader = push_reader(L, dump, size);
  push_function_parts(L, &reader);
  lua_replace(L, -2);
}
