#include "values/bytecode.h"

#include <string.h>

#include "state/proxy.h"

/* ---- The format ---- */

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };

/* Returns where the items begin. */
static size_t skip_items(ChunkReader *reader, size_t count, size_t width) {
  size_t start = reader->at;
  reader->has_failed |= count > (reader->size - start) / width;
  reader->at = reader->has_failed ? reader->size : start + count * width;
  return start;
}

static unsigned read_chunk_byte(ChunkReader *reader) {
  size_t offset = skip_items(reader, 1, 1);
  return reader->has_failed ? CHUNK_LAST_DIGIT : reader->dump[offset];
}

static size_t skip_words(ChunkReader *reader, size_t count) {
  if (LUA_HAS_COMPACT_CHUNKS && count > 0) skip_items(reader, (0 - reader->at) % 4, 1);
  return skip_items(reader, count, 4);
}

/* A reader at the start of the dump's outermost function. */
static ChunkReader chunk_reader(const void *dump, size_t size) {
  ChunkReader reader = {.dump = dump, .size = size};
  skip_items(&reader, CHUNK_HEADER_SIZE + 1, 1);
  return reader;
}

/* The room that the reader's `strings` needs. A string takes at least two bytes. */
static size_t chunk_strings_bytes(const ChunkReader *reader) {
  return LUA_HAS_COMPACT_CHUNKS ? reader->size / 2 * sizeof *reader->strings : 0;
}

static size_t chunk_read_count(ChunkReader *reader) {
  size_t count = 0;
  unsigned digit;
  do {
    digit = read_chunk_byte(reader);
    count = count << 7 | (digit & 0x7f);
  } while ((digit & 0x80) != CHUNK_LAST_DIGIT);
  return reader->has_failed ? 0 : count;
}

/* `size` is one more than the length. A compact chunk has the zero after the bytes too. */
static ChunkString read_string_bytes(ChunkReader *reader, size_t size) {
  size_t offset = skip_items(reader, size - !LUA_HAS_COMPACT_CHUNKS, 1);
  return (ChunkString){reader->has_failed ? NULL : (const char *)reader->dump + offset, size - 1};
}

/* In a compact chunk, a size of zero is followed by the number of an earlier string, or by zero. */
static ChunkString read_chunk_string(ChunkReader *reader, bool is_first_reading) {
  size_t start = reader->at, size = chunk_read_count(reader);
  if (size > 0) {
    ChunkString string = read_string_bytes(reader, size);
    if (reader->strings && is_first_reading && string.bytes)
      reader->strings[reader->string_count++] = (uint32_t)start;
    return string;
  }
  size_t number = LUA_HAS_COMPACT_CHUNKS ? chunk_read_count(reader) : 0;
  if (number == 0 || !reader->strings) return (ChunkString){0};
  if (number > reader->string_count) {
    skip_items(reader, SIZE_MAX, 1);
    return (ChunkString){0};
  }
  ChunkReader earlier = *reader;
  earlier.at = reader->strings[number - 1];
  return read_string_bytes(&earlier, chunk_read_count(&earlier));
}

static ChunkString read_constant(ChunkReader *reader, bool is_first_reading) {
  unsigned type = read_chunk_byte(reader);
  if (type == CONSTANT_SHORT || type == CONSTANT_LONG)
    return read_chunk_string(reader, is_first_reading);
  if (type == CONSTANT_FLOAT) skip_items(reader, 1, sizeof(lua_Number));
  if (type == CONSTANT_INTEGER && LUA_HAS_COMPACT_CHUNKS) chunk_read_count(reader);
  if (type == CONSTANT_INTEGER && !LUA_HAS_COMPACT_CHUNKS)
    skip_items(reader, 1, sizeof(lua_Integer));
  return (ChunkString){0};
}

/* Moves `*offset` past a constant that the reader has passed, and returns it if it is a string. */
static ChunkString chunk_constant_at(const ChunkReader *reader, size_t *offset) {
  ChunkReader again = *reader;
  again.at = *offset;
  ChunkString string = read_constant(&again, false);
  *offset = again.at;
  return string;
}

/* A function is a prototype, a count of nested functions, those functions, and a trailer. */
static Prototype chunk_read_prototype(ChunkReader *reader) {
  Prototype prototype;
  if (!LUA_HAS_COMPACT_CHUNKS) read_chunk_string(reader, true); /* the source */
  chunk_read_count(reader);                                     /* the first and last lines */
  chunk_read_count(reader);
  prototype.parameters = read_chunk_byte(reader);
  read_chunk_byte(reader); /* flags */
  prototype.registers = read_chunk_byte(reader);
  prototype.code_count = chunk_read_count(reader);
  prototype.code = skip_words(reader, prototype.code_count);
  prototype.constant_count = chunk_read_count(reader);
  prototype.constants = reader->at;
  for (size_t i = 0; i < prototype.constant_count && !reader->has_failed; i++)
    read_constant(reader, true);
  prototype.upvalue_count = chunk_read_count(reader);
  prototype.upvalues = skip_items(reader, prototype.upvalue_count, 3);
  return reader->has_failed ? (Prototype){0} : prototype;
}

static void skip_counts(ChunkReader *reader, size_t count) {
  for (; count > 0 && !reader->has_failed; count--) chunk_read_count(reader);
}

static size_t chunk_skip_trailer(ChunkReader *reader) {
  if (LUA_HAS_COMPACT_CHUNKS) read_chunk_string(reader, true); /* the source */
  skip_items(reader, chunk_read_count(reader), 1);             /* the steps from line to line */
  size_t absolute_lines = chunk_read_count(reader);
  if (LUA_HAS_COMPACT_CHUNKS)
    skip_words(reader, 2 * absolute_lines);
  else
    skip_counts(reader, 2 * absolute_lines);
  size_t first_local = reader->at;
  for (size_t locals = chunk_read_count(reader); locals > 0 && !reader->has_failed; locals--) {
    read_chunk_string(reader, true);
    skip_counts(reader, 2);
  }
  for (size_t names = chunk_read_count(reader); names > 0 && !reader->has_failed; names--)
    read_chunk_string(reader, true);
  return first_local;
}

/*
 * How many of a function's registers hold local variables at that instruction. The locals are in
 * the order of their first instructions.
 */
static unsigned chunk_active_locals(const ChunkReader *reader, size_t locals, size_t position) {
  ChunkReader again = *reader;
  unsigned active = 0;
  again.at = locals;
  for (size_t count = chunk_read_count(&again); count > 0 && !again.has_failed; count--) {
    read_chunk_string(&again, false);
    if (chunk_read_count(&again) > position) break;
    active += chunk_read_count(&again) > position;
  }
  return active;
}

static uint32_t chunk_instruction(const ChunkReader *reader, const Prototype *prototype,
                                  size_t position) {
  uint32_t word = 0;
  if (position < prototype->code_count)
    memcpy(&word, reader->dump + prototype->code + position * sizeof word, sizeof word);
  return word;
}

/* ---- What the instructions use ---- */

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

/*
 * Visits each use, in the nested functions too. The visitor must leave the stack as it finds it.
 * False if the dump does not have the layout of bytecode.h. May raise.
 */
static bool chunk_scan_uses(lua_State *L, const char *dump, size_t size, UseVisitor visit,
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

unsigned bytecode_scan_traits(const char *dump, size_t size) {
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

void bytecode_push_prototype(lua_State *L, const char *dump, size_t size) {
  ChunkReader reader = push_reader(L, dump, size);
  push_function_parts(L, &reader);
  lua_replace(L, -2);
}

/* ---- Closure factories ---- */

/*
 * Lua's API makes a new closure only by loading its code again, which costs microseconds, and a
 * closure that is reused shares its upvalues with whatever an earlier task left behind. So a dumped
 * function is loaded once, nested in a two-instruction function that makes closures of it.
 */

#define CLOSURE_TO_REGISTER_0 0x0000004FU
#define RETURN_REGISTER_0_AND_CLOSE 0x00028046U
#define NEXT_REGISTER 0x80U
/* More than all that the factory adds to the dump. */
#define FACTORY_BYTES 48
/* A state loads any further code by copying it. */
#define MOST_KEPT_BYTES ((size_t)8 << 20)

/*
 * Whether Lua's compiler wrote those two instructions for `return function() ... end`, at the end
 * of a dumped function whose one parameter the inner function uses.
 */
static bool factory_matches(const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  Prototype prototype = chunk_read_prototype(&reader);
  size_t closure = prototype.code_count - 3; /* Lua adds a return that is never reached */
  return chunk_instruction(&reader, &prototype, closure) == CLOSURE_TO_REGISTER_0 + NEXT_REGISTER &&
         chunk_instruction(&reader, &prototype, closure + 1) ==
             RETURN_REGISTER_0_AND_CLOSE + NEXT_REGISTER;
}

typedef struct {
  unsigned char *bytes;
  size_t size;
} ChunkWriter;

static void write_to_chunk(ChunkWriter *writer, const void *bytes, size_t size) {
  memcpy(writer->bytes + writer->size, bytes, size);
  writer->size += size;
}

static void write_small_counts(ChunkWriter *writer, unsigned value, size_t times) {
  while (times-- > 0) writer->bytes[writer->size++] = (unsigned char)(value | CHUNK_LAST_DIGIT);
}

static void write_no_source(ChunkWriter *writer) {
  write_small_counts(writer, 0, LUA_HAS_COMPACT_CHUNKS ? 2 : 1);
}

/* A parameter for each cell, two instructions, and one nested function. */
static void write_opening(ChunkWriter *writer, unsigned char cells) {
  static const uint32_t CODE[] = {CLOSURE_TO_REGISTER_0, RETURN_REGISTER_0_AND_CLOSE};
  const unsigned char no_upvalues = 0, frame[] = {cells, 0, cells < 2 ? 2 : cells};
  write_to_chunk(writer, &no_upvalues, 1);
  if (!LUA_HAS_COMPACT_CHUNKS) write_no_source(writer);
  write_small_counts(writer, 0, 2); /* the first and last lines */
  write_to_chunk(writer, frame, sizeof frame);
  write_small_counts(writer, 2, 1);
  if (LUA_HAS_COMPACT_CHUNKS) write_small_counts(writer, 0, (0 - writer->size) % 4);
  write_to_chunk(writer, CODE, sizeof CODE);
  write_small_counts(writer, 0, 2); /* constants and upvalues */
  /* The nested function's words must stay aligned, so this count gets leading zeros as padding. */
  while (LUA_HAS_COMPACT_CHUNKS && writer->size % 4 != CHUNK_HEADER_SIZE % 4)
    write_to_chunk(writer, &(unsigned char){0x80}, 1);
  write_small_counts(writer, 1, 1);
}

/* Makes upvalue i of the function capture register i of the factory. */
static void rebind_upvalues(unsigned char *descriptor, unsigned char count) {
  for (unsigned char i = 0; i < count; i++, descriptor += 3) {
    descriptor[0] = true;
    descriptor[1] = i;
  }
}

/* Writes the factory's chunk, and returns its size. */
static size_t write_factory(unsigned char *bytes, const char *dump, size_t size) {
  ChunkReader reader = chunk_reader(dump, size);
  size_t function = reader.at;
  Prototype prototype = chunk_read_prototype(&reader);
  unsigned char cells = (unsigned char)prototype.upvalue_count;
  ChunkWriter writer = {bytes, 0};
  write_to_chunk(&writer, dump, CHUNK_HEADER_SIZE);
  write_opening(&writer, cells);
  unsigned char *nested = writer.bytes + writer.size;
  write_to_chunk(&writer, dump + function, size - function);
  rebind_upvalues(nested + (prototype.upvalues - function), cells);
  if (LUA_HAS_COMPACT_CHUNKS) write_no_source(&writer);
  write_small_counts(&writer, 0, 4); /* no debug information */
  ASSERT(writer.size <= size + FACTORY_BYTES);
  return writer.size;
}

/* The first state to need the chunk writes it for all. Lua ignores the zeros after its end. */
static Blob *factory_chunk(lua_State *L, Blob *code) {
  if (code->derived) return (Blob *)code->derived;
  Blob *chunk = blob_new(NULL, code->size + FACTORY_BYTES);
  if (!chunk) raise_no_memory(L);
  size_t size = write_factory((unsigned char *)chunk->bytes, code->bytes, code->size - 1);
  memset(chunk->bytes + size, 0, chunk->size - size);
  Object *none = NULL;
  if (!atomic_compare_exchange_strong(&code->derived, &none, &chunk->object)) object_release(chunk);
  return (Blob *)code->derived;
}

/*
 * Whether Lua may use the chunk in place. Nothing tells when the last closure of such code has
 * gone, so the state then keeps the chunk until it closes.
 */
static bool keeps_chunk(lua_State *L, Context *context, Blob *chunk) {
  if (!LUA_HAS_EXTERNAL_STRINGS || chunk->size < BLOB_LENGTH || context->pacing.limit ||
      transfer_of(context)->codes.kept_bytes + chunk->size > MOST_KEPT_BYTES)
    return false;
  transfer_of(context)->codes.kept_bytes += chunk->size;
  text_push_external(L, context, chunk);
  lua_rawsetp(L, LUA_REGISTRYINDEX, chunk);
  return true;
}

/*
 * Pushes a function that returns a new closure of the code (bytecode.h), whose upvalues the caller
 * must set.
 */
static void factory_push(lua_State *L, Context *context, Blob *code) {
  Blob *chunk = factory_chunk(L, code);
  const char *mode = keeps_chunk(L, context, chunk) ? "B" : "b";
  if (luaL_loadbufferx(L, chunk->bytes, chunk->size, "=factory", mode) != LUA_OK) lua_error(L);
}

/* ---- Dumping and loading ---- */

enum { LAYOUT_UNTRIED, LAYOUT_KNOWN, LAYOUT_UNKNOWN };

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

void bytecode_probe(lua_State *L) {
  if (chunk_layout != LAYOUT_UNTRIED) return;
  if (luaL_loadbufferx(L, SAMPLE, strlen(SAMPLE), "=sample", "t") != LUA_OK) lua_error(L);
  lua_call(L, 0, 1);
  bool is_known = reads_sample(L);
  if (is_known) layout_probe_prototypes(L);
  chunk_layout = is_known ? LAYOUT_KNOWN : LAYOUT_UNKNOWN;
  lua_pop(L, 1);
}

void bytecode_visit_uses(lua_State *L, const char *code, size_t size, UseVisitor visit,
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

bool bytecode_is_readable(void) { return chunk_layout == LAYOUT_KNOWN; }

/* Its upvalue is the dump. */
static int load_again(lua_State *L) {
  size_t size;
  const char *dump = lua_tolstring(L, lua_upvalueindex(1), &size);
  return luaL_loadbufferx(L, dump, size, "=factory", "b") == LUA_OK ? 1 : lua_error(L);
}

void bytecode_push_factory(lua_State *L, Context *context, Blob *code) {
  if (chunk_layout == LAYOUT_KNOWN) {
    factory_push(L, context, code);
  } else {
    lua_pushlstring(L, code->bytes, code->size - 1);
    lua_pushcclosure(L, load_again, 1);
  }
}
