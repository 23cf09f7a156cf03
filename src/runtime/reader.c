#include "runtime/reader.h"

#include "platform/stream.h"

#include <ctype.h>
#include <locale.h>

/* As in Lua's own file:read. */
#define LONGEST_NUMERAL 200
#define BLOCK_SIZE 4096

typedef struct {
  CommandWait wait;
  FILE *stream;
} Reader;

static bool is_shared(const Reader *reader) { return !reader->wait.command; }

/* With the stream locked, except meanwhile. Reading stdin shows a prompt, as stdio would. */
static void wait_for_input(Reader *reader) {
  stream_unlock(reader->stream);
  if (is_shared(reader)) fflush(stdout);
  Nanos limit = command_wait_limit(&reader->wait);
  if (limit) stream_wait(reader->stream, FOR_READING, limit);
  stream_lock(reader->stream);
}

/* With the stream locked. An interrupt counts as the end. */
static ReadStop fill_reading(Reader *reader, Reading *reading, bool is_one_item) {
  while (!reader->wait.is_interrupted) {
    ReadStop stop = stream_read(reader->stream, reading);
    if (stop != READ_WOULD_BLOCK) return stop;
    bool may_block = is_one_item && reading->count > 0 && is_shared(reader);
    if (!may_block || reading->may_block) wait_for_input(reader);
    reading->may_block = may_block;
  }
  return READ_END;
}

/* Adds at most `size` bytes to the buffer. Input that never pauses must not keep interrupts out. */
static ReadStop add_bytes(Reader *reader, luaL_Buffer *buffer, Reading reading, bool is_one_item) {
  reading.into = luaL_prepbuffsize(buffer, reading.size);
  if (luaL_bufflen(buffer) > 0) command_wait_limit(&reader->wait);
  stream_lock(reader->stream);
  ReadStop stop = fill_reading(reader, &reading, is_one_item);
  stream_unlock(reader->stream);
  luaL_addsize(buffer, reading.count);
  return stop;
}

/* Each of these pushes one value, and returns false if it is to be replaced by a failure. */

static bool read_line(Reader *reader, bool keeps_newline) {
  luaL_Buffer line;
  luaL_buffinit(reader->wait.L, &line);
  ReadStop stop = READ_FULL;
  while (stop == READ_FULL)
    stop = add_bytes(reader, &line, (Reading){.size = LUAL_BUFFERSIZE, .delimiter = '\n'}, true);
  bool has_any = luaL_bufflen(&line) > 0;
  luaL_buffsub(&line, stop == READ_DELIMITER && !keeps_newline);
  luaL_pushresult(&line);
  return has_any;
}

static bool read_all(Reader *reader) {
  luaL_Buffer all;
  luaL_buffinit(reader->wait.L, &all);
  Reading block = {.size = BLOCK_SIZE, .delimiter = EOF};
  while (add_bytes(reader, &all, block, false) == READ_FULL) continue;
  luaL_pushresult(&all);
  return true;
}

static bool read_count(Reader *reader, size_t count) {
  luaL_Buffer bytes;
  luaL_buffinit(reader->wait.L, &bytes);
  luaL_prepbuffsize(&bytes, count); /* as in Lua's own, a count that cannot fit raises at once */
  for (ReadStop stop = READ_FULL; stop == READ_FULL && luaL_bufflen(&bytes) < count;) {
    size_t left = count - luaL_bufflen(&bytes);
    Reading block = {.size = left < BLOCK_SIZE ? left : BLOCK_SIZE, .delimiter = EOF};
    stop = add_bytes(reader, &bytes, block, true);
  }
  bool has_any = luaL_bufflen(&bytes) > 0;
  luaL_pushresult(&bytes);
  return has_any;
}

/* With the stream locked. */
static int next_byte(Reader *reader, bool is_inside_item) {
  char byte;
  Reading reading = {&byte, 1, 0, EOF, is_inside_item && is_shared(reader)};
  return fill_reading(reader, &reading, false) == READ_FULL ? (unsigned char)byte : EOF;
}

static bool has_more(Reader *reader) {
  stream_lock(reader->stream);
  int byte = next_byte(reader, false);
  ungetc(byte, reader->stream);
  stream_unlock(reader->stream);
  lua_pushliteral(reader->wait.L, "");
  return byte != EOF;
}

typedef struct {
  char text[LONGEST_NUMERAL + 1];
  size_t length, digits, exponent; /* the last is where the exponent begins, or 0 */
  bool is_hex, has_point;
} Numeral;

/* Whether the byte may follow the text so far. Notes what kind of byte it is. */
static bool continues(Numeral *numeral, int byte) {
  if (byte == '+' || byte == '-') return numeral->length == numeral->exponent;
  if (numeral->exponent) return isdigit(byte);
  if (numeral->is_hex ? isxdigit(byte) : isdigit(byte)) return ++numeral->digits;
  if (byte == '.' || byte == lua_getlocaledecpoint()) {
    bool is_first = !numeral->has_point;
    numeral->has_point = true;
    return is_first;
  }
  if (tolower(byte) == (numeral->is_hex ? 'p' : 'e') && numeral->digits > 0)
    return (numeral->exponent = numeral->length + 1);
  bool is_lone_zero = numeral->digits == 1 && numeral->text[numeral->length - 1] == '0';
  if (tolower(byte) != 'x' || !is_lone_zero || numeral->is_hex || numeral->has_point) return false;
  numeral->digits = 0;
  return numeral->is_hex = true;
}

/* With the stream locked, except now and then to look for an interrupt. Returns the next byte. */
static int skip_spaces(Reader *reader) {
  for (size_t count = 1;; count++) {
    int byte = next_byte(reader, false);
    if (!isspace(byte)) return byte;
    if (count % BLOCK_SIZE != 0) continue;
    stream_unlock(reader->stream);
    command_wait_limit(&reader->wait);
    stream_lock(reader->stream);
  }
}

static bool read_number(Reader *reader) {
  Numeral numeral = {0};
  stream_lock(reader->stream);
  int byte = skip_spaces(reader);
  bool fits = true;
  while (continues(&numeral, byte) && (fits = numeral.length < LONGEST_NUMERAL)) {
    numeral.text[numeral.length++] = (char)byte;
    byte = next_byte(reader, true);
  }
  ungetc(byte, reader->stream);
  stream_unlock(reader->stream);
  if (fits && lua_stringtonumber(reader->wait.L, numeral.text)) return true;
  lua_pushnil(reader->wait.L);
  return false;
}

static bool read_format(Reader *reader, int index) {
  lua_State *L = reader->wait.L;
  if (lua_type(L, index) == LUA_TNUMBER) {
    size_t count = (size_t)luaL_checkinteger(L, index);
    return count ? read_count(reader, count) : has_more(reader);
  }
  const char *format = luaL_checkstring(L, index);
  char letter = format[format[0] == '*'];
  if (letter == 'l' || letter == 'L') return read_line(reader, letter == 'L');
  luaL_argcheck(L, letter == 'n' || letter == 'a', index, "invalid format");
  return letter == 'n' ? read_number(reader) : read_all(reader);
}

int reader_read(lua_State *L, FILE *stream, Command *command, int first) {
  Reader reader = {{.L = L, .state = state_of(L), .command = command}, stream};
  int last = lua_gettop(L);
  luaL_checkstack(L, last + LUA_MINSTACK, "too many arguments");
  clearerr(stream);
  bool has_value = last >= first || read_line(&reader, false);
  for (int i = first; i <= last && has_value; i++) has_value = read_format(&reader, i);
  if (reader.wait.is_interrupted) return command_wait_fail(&reader.wait);
  if (ferror(stream)) return luaL_fileresult(L, false, NULL);
  if (!has_value) {
    lua_pop(L, 1);
    luaL_pushfail(L);
  }
  return lua_gettop(L) - last;
}
