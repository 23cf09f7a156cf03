#include "worker/files.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <string.h>

#include "platform/stream.h"
#include "values/modules.h"
#include "values/overlay.h"
#include "worker/commands.h"
#include "worker/job.h"

/* ---- Pipe ---- */

/*
 * The file that a worker's io.popen returns. It is a standard file, but what is written to it waits
 * in a buffer of its own, since stdio loses data when a write is interrupted.
 */

typedef enum { BUFFER_FULLY, BUFFER_LINES, BUFFER_NOTHING } Buffering;

typedef struct {
  luaL_Stream stream;
  Command *command;
  Direction direction;
  bool is_text; /* each line ends with "\r\n" in the pipe */
  Buffering buffering;
  size_t pending;
  char buffer[STREAM_WRITE_SIZE];
} Pipe;

static CommandWait wait_for_pipe(lua_State *L, const Pipe *pipe) {
  return (CommandWait){.L = L, .state = state_of(L), .command = pipe->command};
}

/* Empties the buffer, and returns 0 or an errno value. */
static int drain_pipe(Pipe *pipe, CommandWait *wait) {
  size_t size = pipe->pending;
  pipe->pending = 0;
  for (size_t done = 0; done < size;) {
    Nanos limit = command_wait_limit(wait);
    long count = limit ? stream_write(pipe->stream.f, pipe->buffer + done, size - done) : -EINTR;
    if (count < 0) return (int)-count;
    if (count == 0) stream_wait(pipe->stream.f, FOR_WRITING, limit);
    done += (size_t)count;
  }
  return 0;
}

/*
 * An interrupt has ended the job's commands already, so no command mistakes half of its input for
 * all of it.
 */
static int close_pipe(lua_State *L) {
  Pipe *pipe = lua_touserdata(L, 1);
  CommandWait wait = wait_for_pipe(L, pipe);
  drain_pipe(pipe, &wait);
  fclose(pipe->stream.f);
  return command_finish(&wait);
}

/* Starts the command, and returns as io.popen does. */
static int pipe_open(lua_State *L, const char *command, Direction direction, bool is_text) {
  Pipe *pipe = lua_newuserdatauv(L, sizeof *pipe, 0);
  *pipe = (Pipe){.direction = direction, .is_text = is_text};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  CommandWait wait = wait_for_pipe(L, pipe);
  if (!command_wait_limit(&wait)) return command_wait_fail(&wait);
  ChildPipe kind = direction == FOR_READING ? PIPE_FROM_CHILD : PIPE_TO_CHILD;
  pipe->command = command_start(wait.state, command, kind, &pipe->stream.f);
  if (!pipe->command) return luaL_fileresult(L, false, command);
  if (!is_text) stream_make_binary(pipe->stream.f);
  pipe->stream.closef = close_pipe;
  return 1;
}

/* The value at the index, if it is an open pipe of that direction; else NULL. */
static Pipe *pipe_test(lua_State *L, int index, Direction direction) {
  Pipe *pipe = lua_touserdata(L, index);
  bool is_pipe = pipe && lua_rawlen(L, index) == sizeof *pipe && pipe->stream.closef == close_pipe;
  return is_pipe && pipe->direction == direction ? pipe : NULL;
}

static int append_bytes(Pipe *pipe, CommandWait *wait, const char *bytes, size_t size) {
  int error = 0;
  for (size_t part; size > 0 && !error; bytes += part, size -= part) {
    size_t room = sizeof pipe->buffer - pipe->pending;
    part = size < room ? size : room;
    memcpy(pipe->buffer + pipe->pending, bytes, part);
    pipe->pending += part;
    if (part == room) error = drain_pipe(pipe, wait);
  }
  return error;
}

static int append_text(Pipe *pipe, CommandWait *wait, const char *text, size_t size) {
  const char *end = text + size;
  int error = 0;
  for (const char *newline;
       pipe->is_text && !error && (newline = memchr(text, '\n', (size_t)(end - text)));
       text = newline + 1) {
    error = append_bytes(pipe, wait, text, (size_t)(newline - text));
    if (!error) error = append_bytes(pipe, wait, "\r\n", 2);
  }
  return error ? error : append_bytes(pipe, wait, text, (size_t)(end - text));
}

static const char *check_text(lua_State *L, int index, char numeral[NUMERAL_SIZE], size_t *size) {
  if (lua_type(L, index) != LUA_TNUMBER || lua_isinteger(L, index))
    return luaL_checklstring(L, index, size);
  *size = compat_format_float(L, index, numeral);
  return numeral;
}

static int push_failure(const CommandWait *wait, int error) {
  if (wait->is_interrupted) return command_wait_fail(wait);
  errno = error;
  return luaL_fileresult(wait->L, false, NULL);
}

/* Writes the values from `first` up to the file on top, and returns as file:write does. */
static int pipe_write(lua_State *L, Pipe *pipe, int first) {
  CommandWait wait = wait_for_pipe(L, pipe);
  bool must_drain = pipe->buffering == BUFFER_NOTHING;
  int error = 0;
  for (int i = first; i < lua_gettop(L) && !error; i++) {
    char numeral[NUMERAL_SIZE];
    size_t size;
    const char *text = check_text(L, i, numeral, &size);
    if (!pipe->stream.closef) return luaL_error(L, "attempt to use a closed file"); /* by a __gc */
    must_drain |= pipe->buffering == BUFFER_LINES && memchr(text, '\n', size);
    error = append_text(pipe, &wait, text, size);
  }
  if (must_drain && !error) error = drain_pipe(pipe, &wait);
  return error ? push_failure(&wait, error) : 1;
}

/* Returns as file:flush does. */
static int pipe_flush(lua_State *L, Pipe *pipe) {
  CommandWait wait = wait_for_pipe(L, pipe);
  int error = drain_pipe(pipe, &wait);
  return error ? push_failure(&wait, error) : luaL_fileresult(L, true, NULL);
}

/* ---- Reader ---- */

/*
 * file:read for a stream whose input may be long in coming: a command's pipe, or stdin. It waits
 * with the stream unlocked, and an interrupt ends the wait. Threads share stdin, so once a line, a
 * numeral or a counted block of stdin has begun, the rest of it is waited for under the lock.
 */

/* As in Lua's own file:read. */
#define LONGEST_NUMERAL 200
#define BLOCK_SIZE 4096

typedef struct {
  CommandWait wait;
  FILE *stream;
} Reader;

static bool is_shared(const Reader *reader) { return !reader->wait.command; }

/*
 * With the stream locked, which this unlocks while it waits. Reading stdin shows a prompt, as stdio
 * would.
 */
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

/* Reads by the formats from `first` up, and returns as file:read does. For stdin, no command. */
static int reader_read(lua_State *L, FILE *stream, Command *command, int first) {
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

/* ---- Files ---- */

/* As in Lua's own file:lines. */
#define MOST_FORMATS 250

/* What reader_read needs. `stream` is NULL for a file that the standard functions are to read. */
typedef struct {
  FILE *stream;
  Command *command;
} Source;

static const luaL_Stream *open_file_at(lua_State *L, int index) {
  const luaL_Stream *file = luaL_testudata(L, index, LUA_FILEHANDLE);
  return file && file->closef ? file : NULL;
}

static Source source_at(lua_State *L, int index) {
  const Pipe *pipe = pipe_test(L, index, FOR_READING);
  if (pipe) return (Source){pipe->stream.f, pipe->command};
  const luaL_Stream *file = lua_touserdata(L, index);
  bool may_be_stdin = file && lua_rawlen(L, index) >= sizeof *file && file->f == stdin;
  return (Source){may_be_stdin && open_file_at(L, index) ? stdin : NULL, NULL};
}

/* Raises if the script has redirected that default file. */
static void push_default_file(lua_State *L, const char *key) {
  lua_getfield(L, LUA_REGISTRYINDEX, key);
  overlay_check_file(L, -1);
}

static Source default_source(lua_State *L) {
  push_default_file(L, DEFAULT_INPUT);
  Source source = source_at(L, -1);
  lua_pop(L, 1);
  return source;
}

static int file_read(lua_State *L) {
  Source source = source_at(L, 1);
  if (!source.stream) return stand_in_call_stock(L, STOCK_FILE_READ);
  return reader_read(L, source.stream, source.command, 2);
}

static int io_read(lua_State *L) {
  Source source = default_source(L);
  if (!source.stream) return stand_in_call_stock(L, STOCK_IO_READ);
  return reader_read(L, source.stream, source.command, 1);
}

/* Its upvalues are the file and the formats. */
static int next_lines(lua_State *L) {
  lua_settop(L, 0);
  for (int i = 1; !lua_isnone(L, lua_upvalueindex(i)); i++) {
    luaL_checkstack(L, 1, "too many arguments");
    lua_pushvalue(L, lua_upvalueindex(i));
  }
  Source source = source_at(L, 1);
  if (!source.stream) return luaL_error(L, "file is already closed");
  int count = reader_read(L, source.stream, source.command, 2);
  if (lua_toboolean(L, -count)) return count;
  return count == 1 ? 0 : luaL_error(L, "%s", lua_tostring(L, 1 - count));
}

static int push_iterator(lua_State *L) {
  luaL_argcheck(L, lua_gettop(L) - 1 <= MOST_FORMATS, MOST_FORMATS + 2, "too many arguments");
  lua_pushcclosure(L, next_lines, lua_gettop(L));
  return 1;
}

static int file_lines(lua_State *L) {
  return source_at(L, 1).stream ? push_iterator(L) : stand_in_call_stock(L, STOCK_FILE_LINES);
}

static int io_lines(lua_State *L) {
  if (!lua_isnoneornil(L, 1) || !default_source(L).stream)
    return stand_in_call_stock(L, STOCK_IO_LINES);
  if (lua_isnone(L, 1)) lua_pushnil(L);
  lua_getfield(L, LUA_REGISTRYINDEX, DEFAULT_INPUT);
  lua_replace(L, 1);
  return push_iterator(L);
}

/* Writes the values from `first` up to what is on top, which may not be a file at all. */
static int write_to_top(lua_State *L, int first, Stock stock) {
  if (lua_type(L, -1) == LUA_TUSERDATA) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, state_of(L)->written_files);
    lua_pushvalue(L, -2);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
    lua_pop(L, 1);
  }
  Pipe *pipe = pipe_test(L, -1, FOR_WRITING);
  if (pipe) return pipe_write(L, pipe, first);
  lua_pop(L, 1);
  return stand_in_call_stock(L, stock);
}

static int file_write(lua_State *L) {
  if (lua_isnone(L, 1)) return stand_in_call_stock(L, STOCK_FILE_WRITE);
  lua_pushvalue(L, 1);
  return write_to_top(L, 2, STOCK_FILE_WRITE);
}

static int io_write(lua_State *L) {
  push_default_file(L, DEFAULT_OUTPUT);
  return write_to_top(L, 1, STOCK_IO_WRITE);
}

static int file_flush(lua_State *L) {
  Pipe *pipe = pipe_test(L, 1, FOR_WRITING);
  return pipe ? pipe_flush(L, pipe) : stand_in_call_stock(L, STOCK_FILE_FLUSH);
}

static int io_flush(lua_State *L) {
  push_default_file(L, DEFAULT_OUTPUT);
  Pipe *pipe = pipe_test(L, -1, FOR_WRITING);
  return pipe ? pipe_flush(L, pipe) : stand_in_call_stock(L, STOCK_IO_FLUSH);
}

static int file_setvbuf(lua_State *L) {
  static const char *const MODES[] = {
      [BUFFER_FULLY] = "full", [BUFFER_LINES] = "line", [BUFFER_NOTHING] = "no", NULL};
  Pipe *pipe = pipe_test(L, 1, FOR_WRITING);
  if (!pipe) return stand_in_call_stock(L, STOCK_FILE_SETVBUF);
  Buffering buffering = (Buffering)luaL_checkoption(L, 2, NULL, MODES);
  luaL_optinteger(L, 3, 0);
  pipe->buffering = buffering;
  return pipe_flush(L, pipe);
}

/*
 * The standard io.popen flushes every stream of the process, and waits for any that another thread
 * is reading. This flushes stdout, and the files that this state has written to.
 */
static void flush_written_files(lua_State *L) {
  int top = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state_of(L)->written_files);
  for (; lua_pushnil(L), lua_next(L, top + 1); lua_settop(L, top + 1)) {
    const luaL_Stream *file = open_file_at(L, top + 2);
    Pipe *pipe = pipe_test(L, top + 2, FOR_WRITING);
    lua_pushvalue(L, top + 2);
    lua_pushnil(L);
    lua_rawset(L, top + 1);
    if (pipe)
      pipe_flush(L, pipe);
    else if (file)
      fflush(file->f);
  }
  lua_settop(L, top);
  fflush(stdout);
}

static bool is_pipe_mode(const char *mode) {
  if (mode[0] != 'r' && mode[0] != 'w') return false;
  bool has_kind = STREAM_HAS_TEXT_MODE && (mode[1] == 'b' || mode[1] == 't');
  return mode[1 + has_kind] == '\0';
}

static int io_popen(lua_State *L) {
  const char *command = luaL_checkstring(L, 1);
  const char *mode = luaL_optstring(L, 2, "r");
  luaL_argcheck(L, is_pipe_mode(mode), 2, "invalid mode");
  flush_written_files(L);
  return pipe_open(L, command, mode[0] == 'r' ? FOR_READING : FOR_WRITING,
                   STREAM_HAS_TEXT_MODE && mode[1] != 'b');
}

/*
 * Keeps the file from child programs. A script that another worker's command held open could not be
 * run: "Text file busy".
 */
static int open_privately(lua_State *L, Stock stock) {
  bool opens = lua_type(L, 1) == LUA_TSTRING;
  int count = stand_in_call_stock(L, stock);
  const luaL_Stream *file = opens && count == 1 ? open_file_at(L, -1) : NULL;
  if (file) stream_keep_from_children(file->f);
  return count;
}

/* Whether the caller belongs to a module of which the script has an instance in use. */
static bool is_called_by_staying_module(lua_State *L, const Context *context) {
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame)) return false;
  lua_getinfo(L, "f", &frame);
  bool stays = overlay_module_stays(L, context, lua_gettop(L));
  lua_pop(L, 1);
  return stays;
}

/*
 * A worker's instance of a module would empty the file that the script's instance has opened,
 * either while loading or on first use. A file that this state has created is its own to empty.
 */
static void check_emptying(lua_State *L) {
  static const char CREATED_KEY[] = "executors.created";
  const Context *context = state_of(L)->context;
  const char *path = lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : NULL;
  bool is_loading = path && modules_task_is_loading(L, context);
  if (!path || (!is_loading && !is_called_by_staying_module(L, context))) return;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, CREATED_KEY);
  if (lua_getfield(L, -1, path) == LUA_TNIL && stream_file_is_in_use(path, is_loading))
    luaL_error(L,
               "each worker has its own instance of this module, which would empty '%s' while the "
               "program is writing that file. Open the file with mode \"a\", or let the script "
               "alone write it",
               path);
  lua_pushboolean(L, true);
  lua_setfield(L, -3, path);
  lua_pop(L, 2);
}

static int io_open(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING && lua_tostring(L, 2)[0] == 'w') check_emptying(L);
  return open_privately(L, STOCK_IO_OPEN);
}

static int io_output(lua_State *L) {
  if (lua_isnoneornil(L, 1)) return push_default_file(L, DEFAULT_OUTPUT), 1;
  check_emptying(L);
  return open_privately(L, STOCK_IO_OUTPUT);
}

void files_adjust_library(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {
      {"popen", io_popen, STOCK_UNUSED},      {"read", io_read, STOCK_IO_READ},
      {"lines", io_lines, STOCK_IO_LINES},    {"write", io_write, STOCK_IO_WRITE},
      {"flush", io_flush, STOCK_IO_FLUSH},    {"open", io_open, STOCK_IO_OPEN},
      {"output", io_output, STOCK_IO_OUTPUT}, {0}};
  static const Replacement METHODS[] = {
      {"read", file_read, STOCK_FILE_READ},          {"lines", file_lines, STOCK_FILE_LINES},
      {"write", file_write, STOCK_FILE_WRITE},       {"flush", file_flush, STOCK_FILE_FLUSH},
      {"setvbuf", file_setvbuf, STOCK_FILE_SETVBUF}, {0}};
  stand_in_install(L, state, LUA_IOLIBNAME, FUNCTIONS);
  luaL_getmetatable(L, LUA_FILEHANDLE);
  lua_getfield(L, -1, "__index");
  stand_in_install(L, state, NULL, METHODS);
  lua_pop(L, 2);
  state->written_files = context_new_weak_table(L);
}
