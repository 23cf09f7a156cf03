#include "transfer/chunk_uses.h"

#include "transfer/chunk_format.h"

#define MOST_UPVALUES 255
#define OPERAND_CONSTANTS 256 /* those that an 8-bit operand can name */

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
  OP_EXTRAARG = LUA_HAS_COMPACT_CHUNKS ? 84 : 82
};

typedef struct {
  unsigned op, a, b, c, bx;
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
  /* Where the first constants lie, so that the common ones are found without a search. */
  size_t constants[OPERAND_CONSTANTS];
} ScannedCode;

static Instruction instruction_at(const ScannedCode *code, size_t position) {
  uint32_t word = chunk_instruction(code->reader, &code->prototype, position);
  return (Instruction){word & 0x7f, word >> 7 & 0xff, word >> 16 & 0xff, word >> 24, word >> 15};
}

static void set_key(UpvalueUse *use, const ScannedCode *code, size_t number) {
  if (number >= code->prototype.constant_count) return;
  size_t listed = number < OPERAND_CONSTANTS ? number : OPERAND_CONSTANTS - 1;
  size_t offset = code->constants[listed];
  for (; listed < number; listed++) chunk_constant_at(code->reader, &offset);
  ChunkString key = chunk_constant_at(code->reader, &offset);
  use->key = key.bytes;
  use->key_length = key.length;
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
static void follow_register(const ScannedCode *code, size_t position, UpvalueUse *use) {
  unsigned target = instruction_at(code, position).a;
  size_t end = position + 1; /* every function ends in a return, whose operand may be higher */
  while (end < code->prototype.code_count - 1 &&
         is_inside_expression(instruction_at(code, end), target))
    end++;
  Instruction next = instruction_at(code, position + 1);
  Instruction consumer = instruction_at(code, end);
  bool has_constant_key = next.op == OP_LOADK && next.a == target + 1;
  if (consumer.a != target) return;
  if (consumer.op == OP_SETTABLE && consumer.b == target + 1 && has_constant_key) {
    set_key(use, code, next.bx);
    if (use->key) use->kind = USE_WRITE;
  } else if (consumer.b == target && (consumer.op == OP_GETTABLE || consumer.op == OP_GETI ||
                                      consumer.op == OP_GETFIELD || consumer.op == OP_LEN)) {
    use->kind = USE_READ;
    if (consumer.op == OP_GETTABLE && has_constant_key && end == position + 2)
      set_key(use, code, next.bx);
  }
}

/* `outer` maps the prototype's upvalues to those of the outermost function, or to 0. */
static NOINLINE void scan_code(const Scan *scan, const Prototype *prototype,
                               const unsigned char *outer) {
  ScannedCode scanned = {&scan->reader, *prototype, {0}}, *code = &scanned;
  size_t offset = prototype->constants;
  for (size_t i = 0; i < prototype->constant_count && i < OPERAND_CONSTANTS; i++) {
    code->constants[i] = offset;
    chunk_constant_at(code->reader, &offset);
  }
  for (size_t position = 0; position < prototype->code_count; position++) {
    Instruction instruction = instruction_at(code, position);
    bool is_write = instruction.op == OP_SETTABUP;
    if (!is_write && (instruction.op < OP_GETUPVAL || instruction.op > OP_GETTABUP)) continue;
    UpvalueUse use = {outer[is_write ? instruction.a : instruction.b], USE_OTHER, NULL, 0};
    if (!use.upvalue) continue;
    if (instruction.op == OP_GETUPVAL) {
      follow_register(code, position, &use);
    } else if (instruction.op == OP_SETUPVAL) {
      use.kind = USE_ASSIGN;
    } else {
      use.kind = is_write ? USE_WRITE : USE_READ;
      set_key(&use, code, is_write ? instruction.b : instruction.c);
    }
    scan->visit(scan->argument, &use);
  }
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
  scan_code(scan, &prototype, outer);
  for (size_t nested = chunk_read_count(reader); nested > 0 && !reader->has_failed; nested--)
    scan_function(scan, outer);
  chunk_skip_trailer(reader);
}

bool chunk_scan_uses(lua_State *L, const char *dump, size_t size, UseVisitor visit,
                     void *argument) {
  Scan scan = {chunk_reader(dump, size), visit, argument};
  size_t room = chunk_strings_bytes(&scan.reader);
  if (room) scan.reader.strings = lua_newuserdatauv(L, room, 0);
  scan_function(&scan, NULL);
  if (room) lua_pop(L, 1);
  return !scan.reader.has_failed && scan.reader.at == size;
}
