#include "transfer/chunk.h"

#include <string.h>

#define MOST_UPVALUES 255
#define OPERAND_CONSTANTS 256 /* those that an 8-bit operand can name */

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };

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
  OP_MMBIN = 46,
  OP_MMBINK = 48,
  OP_LEN = 52,
  OP_JMP = 56,
  OP_TEST = 66,
  OP_EXTRAARG = 82
};

typedef const unsigned char *Cursor;

typedef struct {
  unsigned op, a, b, c, bx;
} Instruction;

/* The parts of one dumped function that come before its nested functions. */
typedef struct {
  Cursor code, constants, upvalues;
  size_t code_count, constant_count, upvalue_count;
} Prototype;

typedef struct {
  UseVisitor visit;
  void *argument;
} Scan;

static size_t read_size(Cursor *at) {
  size_t size = 0;
  unsigned char digit;
  do {
    digit = *(*at)++;
    size = size << 7 | (digit & (CHUNK_LAST_DIGIT - 1));
  } while (!(digit & CHUNK_LAST_DIGIT));
  return size;
}

static void skip_string(Cursor *at) {
  size_t size = read_size(at);
  if (size) *at += size - 1;
}

static void skip_constant(Cursor *at) {
  int type = *(*at)++;
  if (type == CONSTANT_INTEGER) *at += sizeof(lua_Integer);
  if (type == CONSTANT_FLOAT) *at += sizeof(lua_Number);
  if (type == CONSTANT_SHORT || type == CONSTANT_LONG) skip_string(at);
}

static Prototype read_prototype(Cursor *at) {
  Prototype prototype;
  skip_string(at); /* the source */
  read_size(at);   /* the first and last lines */
  read_size(at);
  *at += 3; /* parameters, varargs, stack size */
  prototype.code_count = read_size(at);
  prototype.code = *at;
  *at += prototype.code_count * sizeof(uint32_t);
  prototype.constant_count = read_size(at);
  prototype.constants = *at;
  for (size_t i = 0; i < prototype.constant_count; i++) skip_constant(at);
  prototype.upvalue_count = read_size(at);
  prototype.upvalues = *at;
  *at += 3 * prototype.upvalue_count;
  return prototype;
}

static void skip_debug_information(Cursor *at) {
  size_t line_steps = read_size(at);
  *at += line_steps;
  for (size_t sizes = 2 * read_size(at); sizes > 0; sizes--) read_size(at);
  for (size_t locals = read_size(at); locals > 0; locals--) {
    skip_string(at);
    read_size(at);
    read_size(at);
  }
  for (size_t names = read_size(at); names > 0; names--) skip_string(at);
}

size_t chunk_upvalues_offset(const unsigned char *function) {
  Cursor at = function;
  return (size_t)(read_prototype(&at).upvalues - function);
}

static Instruction instruction_at(const Prototype *prototype, size_t position) {
  uint32_t word;
  memcpy(&word, prototype->code + position * sizeof word, sizeof word);
  return (Instruction){word & 0x7f, word >> 7 & 0xff, word >> 16 & 0xff, word >> 24, word >> 15};
}

/* Where the first constants lie, so that the common ones are found without a search. */
typedef struct {
  Cursor starts[OPERAND_CONSTANTS];
} Constants;

static void set_key(UpvalueUse *use, const Constants *constants, size_t number) {
  size_t listed = number < OPERAND_CONSTANTS ? number : OPERAND_CONSTANTS - 1;
  Cursor at = constants->starts[listed];
  if (!at) return;
  for (; listed < number; listed++) skip_constant(&at);
  int type = *at++;
  if (type != CONSTANT_SHORT && type != CONSTANT_LONG) return;
  use->key_length = read_size(&at) - 1;
  use->key = (const char *)at;
}

/* These instructions' operand A is an input, or is no register, so they end no expression. */
static bool is_inside_expression(Instruction instruction, unsigned target) {
  if (instruction.op == OP_JMP || instruction.op == OP_EXTRAARG) return true;
  bool only_reads_a = (instruction.op >= OP_MMBIN && instruction.op <= OP_MMBINK) ||
                      (instruction.op > OP_JMP && instruction.op <= OP_TEST);
  if (only_reads_a) return instruction.a != target;
  return instruction.a > target && !(instruction.op == OP_MOVE && instruction.b == target);
}

/*
 * An upvalue was loaded into a register. Registers are used like a stack, so the first later
 * instruction that works at or below that register is the consumer of the value.
 */
static void follow_register(const Prototype *prototype, const Constants *constants, size_t position,
                            UpvalueUse *use) {
  unsigned target = instruction_at(prototype, position).a;
  size_t end = position + 1; /* every function ends in a return, whose operand may be higher */
  while (end < prototype->code_count - 1 &&
         is_inside_expression(instruction_at(prototype, end), target))
    end++;
  Instruction next = instruction_at(prototype, position + 1);
  Instruction consumer = instruction_at(prototype, end);
  bool has_constant_key = next.op == OP_LOADK && next.a == target + 1;
  if (consumer.a != target) return;
  if (consumer.op == OP_SETTABLE && consumer.b == target + 1 && has_constant_key) {
    set_key(use, constants, next.bx);
    if (use->key) use->kind = USE_WRITE;
  } else if (consumer.b == target && (consumer.op == OP_GETTABLE || consumer.op == OP_GETI ||
                                      consumer.op == OP_GETFIELD || consumer.op == OP_LEN)) {
    use->kind = USE_READ;
    if (consumer.op == OP_GETTABLE && has_constant_key && end == position + 2)
      set_key(use, constants, next.bx);
  }
}

/* `outer` maps the prototype's upvalues to those of the outermost function, or to 0. */
static void scan_code(const Scan *scan, const Prototype *prototype, const unsigned char *outer) {
  Constants constants = {0};
  Cursor at = prototype->constants;
  for (size_t i = 0; i < prototype->constant_count && i < OPERAND_CONSTANTS; i++) {
    constants.starts[i] = at;
    skip_constant(&at);
  }
  for (size_t position = 0; position < prototype->code_count; position++) {
    Instruction instruction = instruction_at(prototype, position);
    bool is_write = instruction.op == OP_SETTABUP;
    if (!is_write && (instruction.op < OP_GETUPVAL || instruction.op > OP_GETTABUP)) continue;
    UpvalueUse use = {outer[is_write ? instruction.a : instruction.b], USE_OTHER, NULL, 0};
    if (!use.upvalue) continue;
    if (instruction.op == OP_GETUPVAL) {
      follow_register(prototype, &constants, position, &use);
    } else if (instruction.op == OP_SETUPVAL) {
      use.kind = USE_ASSIGN;
    } else {
      use.kind = is_write ? USE_WRITE : USE_READ;
      set_key(&use, &constants, is_write ? instruction.b : instruction.c);
    }
    scan->visit(scan->argument, &use);
  }
}

/* The recursion is as deep as functions nest, which Lua's parser limits to 200. */
static void scan_function(const Scan *scan, Cursor *at, const unsigned char *enclosing) {
  Prototype prototype = read_prototype(at);
  unsigned char outer[MOST_UPVALUES + 1] = {0};
  for (size_t i = 0; i < prototype.upvalue_count; i++) {
    bool is_enclosing_local = prototype.upvalues[3 * i];
    if (!enclosing)
      outer[i] = (unsigned char)(i + 1);
    else if (!is_enclosing_local)
      outer[i] = enclosing[prototype.upvalues[3 * i + 1]];
  }
  scan_code(scan, &prototype, outer);
  for (size_t nested = read_size(at); nested > 0; nested--) scan_function(scan, at, outer);
  skip_debug_information(at);
}

void chunk_visit_uses(const char *dump, UseVisitor visit, void *argument) {
  Cursor at = (Cursor)dump + CHUNK_HEADER_SIZE + 1;
  scan_function(&(Scan){visit, argument}, &at, NULL);
}
